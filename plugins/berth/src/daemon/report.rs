//! What the dispatcher tells the operator, in the log, in events and in metrics.

use std::time::{Duration, Instant};

use berth_cluster::Event;
use berth_managers::{CgroupPath, PodUid};
use tracing::{debug, info, warn};

use super::dispatch::Dispatcher;

/// The kubelet sets a pod's quota at every resize. Lifting it again within this time is no repair.
const RESIZE_WAKE: Duration = Duration::from_secs(10);

impl Dispatcher {
    /// Passes on what has happened since the last call.
    pub(super) fn report(&mut self) {
        self.enforcer.take_repairs().iter().for_each(|cgroup| self.report_repair(cgroup));
        self.metrics.missed.inc_by(self.engine.take_missed());
        for notice in self.engine.take_notices() {
            self.measuring.note_change();
            self.metrics.count(&notice, self.engine.allocator().machine());
            self.events.notice(&notice);
            match (self.waiting.on_notice(&notice), notice.is_warning()) {
                (false, _) => debug!("{notice}"),
                (true, true) => warn!("{notice}"),
                (true, false) => info!("{notice}"),
            }
        }
    }

    /// Brings the gauges up to date.
    pub(super) fn publish_metrics(&mut self) {
        let engine = &self.engine;
        self.waiting.prune(|uid, name| {
            engine.running().any(|(pod, container)| pod.uid == *uid && container.name == *name)
        });
        self.metrics.gauges.publish(engine, &self.waiting, self.health.is_synchronized());
    }

    pub(super) fn note_resize(&mut self, pod: PodUid) {
        self.resizes.retain(|(uid, time)| *uid != pod && time.elapsed() < RESIZE_WAKE);
        self.resizes.push((pod, Instant::now()));
    }

    fn report_repair(&self, cgroup: &CgroupPath) {
        let mut running = self.engine.running();
        let owner = running
            .find(|(pod, container)| pod.cgroup == *cgroup || container.cgroup.as_ref() == Some(cgroup));
        let was_resized =
            |pod: &PodUid| self.resizes.iter().any(|(uid, time)| uid == pod && time.elapsed() < RESIZE_WAKE);
        if owner.is_some_and(|(pod, _)| pod.cgroup == *cgroup && was_resized(&pod.uid)) {
            return;
        }
        let message =
            format!("someone else had changed the cpuset or quota of {cgroup}; it is set right again");
        warn!("{message}");
        self.metrics.repairs.inc();
        let pod = owner.map(|(pod, _)| (pod.name.clone(), pod.uid.clone()));
        self.events.send(Event { pod, is_warning: true, reason: "PlacementRepaired", message });
    }
}
