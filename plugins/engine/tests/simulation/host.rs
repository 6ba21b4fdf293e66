//! The controller's way into the models. A wait moves the clock on, and ends the jobs that are due meanwhile.

use std::future;
use std::time::Instant;

use berth_engine::{Applied, CgroupChanges, Event, Host, Job, Source};
use berth_managers::{CgroupPath, FreeHugepages, Occupancy};

use crate::node::Part;
use crate::world::World;

impl Host for World {
    fn now(&self) -> Instant {
        self.node.now
    }

    fn occupancy(&self, cgroup: &CgroupPath) -> Option<Occupancy> {
        (!self.node.fails(Part::Occupancy)).then(|| self.node.cgroups.occupancy(cgroup))
    }

    fn free_hugepages(&self) -> FreeHugepages {
        FreeHugepages::new()
    }

    fn is_reconfiguring(&mut self) -> bool {
        if self.process.loaded.0 != self.node.cgroups.online {
            self.start_reload();
        }
        self.process.is_reloading
    }

    fn apply(&mut self, changes: CgroupChanges) {
        self.process.enforcer.submit(changes);
        self.start_pass();
    }

    fn start(&mut self, job: Job) {
        self.process.work.jobs_in_a_row += 1;
        self.start_job(job);
    }

    async fn wait(&mut self, source: Source, by: Instant) -> Option<Event> {
        let began = self.node.now;
        if by > began {
            self.freeze_in_call();
        }
        let event = self.next_event(source, by);
        if self.node.disk.state().crash.is_some() {
            future::pending::<()>().await;
        }
        self.process.is_reloading &= !matches!(event, Some(Event::Reconfigured(_)));
        let call = &mut self.process.call;
        call.has_waited_for_disk |= source == Source::Disk && self.node.now > began;
        if source == Source::Cgroups {
            call.has_left_cgroups |= event.is_none();
            call.have_cgroups_failed |= matches!(event, Some(Event::Applied(Applied::No)));
        }
        event
    }
}

impl World {
    fn next_event(&mut self, source: Source, by: Instant) -> Option<Event> {
        if source == Source::Watch
            && self.process.call.is_watch_prompt
            && let Some(event) = self.next_watch_event()
        {
            return Some(event);
        }
        while self.node.disk.state().crash.is_none() {
            if let Some(event) = self.process.inbox.pop_from(source) {
                return Some(event);
            }
            if !self.finish_job(by) {
                self.node.now = self.node.now.max(by);
                break;
            }
        }
        None
    }
}
