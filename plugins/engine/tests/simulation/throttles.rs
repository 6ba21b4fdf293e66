//! Throttles on noisy neighbours: none is imposed before it is on disk, and none outlasts its time or a restart.

use std::time::Duration;

use berth_engine::{Event, Mode, Quotas};
use berth_managers::{Bandwidth, CgroupPath, MilliCpu};

use crate::node::Part;
use crate::promises::{Breach, Promise, ensure};
use crate::requests::Request;
use crate::runtime::Phase;
use crate::world::World;

/// A quota that could not be put back is tried again at the next upkeep.
const RETRY: Duration = Duration::from_secs(5);

impl Quotas for World {
    fn bandwidth(&self, cgroup: &CgroupPath) -> Result<Option<Bandwidth>, String> {
        Ok(self.node.cgroups.bandwidth(cgroup))
    }

    fn set_bandwidth(&mut self, cgroup: &CgroupPath, bandwidth: Bandwidth) -> Result<(), String> {
        if self.node.fails(Part::Cgroups) {
            let retry = self.node.now + RETRY;
            self.node.throttled_until.entry(cgroup.clone()).and_modify(|until| *until = retry.max(*until));
            return Err("the write failed".into());
        }
        self.story.tell(format_args!("    {cgroup} gets a quota of {:?}", bandwidth.quota));
        self.node.cgroups.set_bandwidth(cgroup, bandwidth).ok_or("it has ended")?;
        if self.node.cgroups.throttled().any(|throttled| throttled == cgroup) {
            self.check(|world| world.throttle_is_on_disk(cgroup, bandwidth));
        }
        Ok(())
    }
}

impl World {
    pub(crate) fn ask_throttle(&mut self) -> Option<()> {
        let suspects = self.runs().filter(|(_, run)| run.phase == Phase::Running && run.place.cpus.is_none());
        let suspects: Vec<CgroupPath> = suspects.map(|(_, run)| run.cgroup().clone()).collect();
        let cgroup = self.rng.choice(suspects)?;
        self.open(Request::Throttle)?;
        let time = Duration::from_secs(self.rng.choice([1, 7, 60])?);
        self.story.tell(format_args!("{cgroup} is to be throttled for {time:?}"));
        if self.view()?.throttles().iter().all(|throttle| throttle.cgroup != cgroup) {
            self.node.throttled_until.insert(cgroup.clone(), self.node.now + time);
        }
        self.notify(Event::Throttle(cgroup, MilliCpu(100), time))
    }

    pub(crate) fn on_throttled(&mut self, answer: &Result<bool, String>) {
        self.story.tell(format_args!("    the throttle: {answer:?}"));
        self.story.count("throttles imposed", *answer == Ok(true));
        self.story.count("throttles refused", answer.is_err());
        self.close(Request::Throttle);
        self.check(|world| {
            let is_observer = world.view().unwrap().mode() == Mode::Observe;
            ensure!(!is_observer || *answer != Ok(true), OneManager, "an observer imposes a throttle");
            Ok(())
        });
    }

    /// The daemon starts or stops, and no throttle may outlast that.
    pub(crate) fn expire_throttles(&mut self) {
        self.story
            .count("throttles met by a start or a stop", self.node.cgroups.throttled().next().is_some());
        self.node.throttled_until.values_mut().for_each(|until| *until = self.node.now);
    }

    /// For just after `run_pending`, or a stop.
    pub(crate) fn throttles_end(&self) -> Result<(), Breach> {
        for cgroup in self.node.cgroups.throttled() {
            let until = self.node.throttled_until[cgroup];
            let is_watched = self.node.now < until && self.process.wake_at <= until;
            ensure!(is_watched, ThrottlesEnd, "{cgroup} is left throttled");
        }
        Ok(())
    }

    fn throttle_is_on_disk(&self, cgroup: &CgroupPath, imposed: Bandwidth) -> Result<(), Breach> {
        for saved in self.states_after_power_cut() {
            let mut throttles = saved.throttles().iter();
            let is_saved =
                throttles.any(|throttle| throttle.cgroup == *cgroup && throttle.imposed == imposed);
            ensure!(is_saved, ThrottlesEnd, "a crash now would leave {cgroup} with {imposed:?}");
        }
        Ok(())
    }
}
