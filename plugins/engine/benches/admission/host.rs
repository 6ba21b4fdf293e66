//! A controller with a real state file, on a node where nothing else takes time.

use std::time::Instant;

use berth_checkpoint::Store;
use berth_engine::{Applied, CgroupChanges, Controller, Event, FORMAT_VERSION, Host, Job, Quotas, Source};
use berth_managers::{Bandwidth, CgroupPath, FreeHugepages, Occupancy, describe};

use crate::common::Inbox;

pub(crate) struct Disk {
    store: Store,
    now: Instant,
    inbox: Inbox,
}

impl Disk {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, now: Instant::now(), inbox: Inbox::default() }
    }

    /// Gives the controller an event, and all that follows from it.
    pub(crate) fn send(&mut self, controller: &mut Controller, event: Event) {
        self.inbox.push(event);
        while let Some(event) = self.inbox.pop() {
            controller.handle(event, self);
            controller.run_pending(self);
            controller.take_outputs();
        }
    }

    /// Goes on to the controller's next timer.
    pub(crate) fn sleep(&mut self, controller: &mut Controller) {
        self.now = controller.run_pending(self);
        self.send(controller, Event::Reconfigured(None));
    }
}

impl Quotas for Disk {
    fn bandwidth(&self, _: &CgroupPath) -> Result<Option<Bandwidth>, String> {
        Ok(None)
    }

    fn set_bandwidth(&mut self, cgroup: &CgroupPath, _: Bandwidth) -> Result<(), String> {
        Err(format!("{cgroup} does not exist"))
    }
}

impl Host for Disk {
    fn now(&self) -> Instant {
        self.now
    }

    fn occupancy(&self, _: &CgroupPath) -> Option<Occupancy> {
        Some(Occupancy::Gone)
    }

    fn free_hugepages(&self) -> FreeHugepages {
        FreeHugepages::new()
    }

    fn is_reconfiguring(&mut self) -> bool {
        false
    }

    fn apply(&mut self, _: CgroupChanges) {}

    fn start(&mut self, job: Job) {
        match job {
            Job::Save(state) => {
                let outcome = self.store.save(FORMAT_VERSION, &state);
                self.inbox.push(Event::Saved(outcome.map_err(|error| describe(&error))));
            }
            Job::Settle(_) => self.inbox.push(Event::Applied(Applied::Yes)),
            _ => {}
        }
    }

    async fn wait(&mut self, source: Source, _: Instant) -> Option<Event> {
        self.inbox.pop_from(source)
    }
}
