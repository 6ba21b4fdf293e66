//! Telling the operator what has happened, in the log, in events and in metrics.

use std::time::{Duration, Instant};

use berth_cluster::Event;
use berth_engine::{NodeView, Notice, PodNotice};
use berth_managers::{CgroupPath, PodUid};
use itertools::Itertools;
use tracing::{debug, info, warn};

use super::events::Events;
use super::metrics::Metrics;
use crate::api::InClass;

/// The kubelet sets a pod's quota at every resize. Clearing it again within this time is no repair.
const RESIZE_WAKE: Duration = Duration::from_secs(10);

/// An event names this many devices, and counts the rest.
const DEVICES_NAMED: usize = 4;

pub(super) struct Reporter {
    events: Events,
    pub(super) metrics: Metrics,
    /// The pods that were resized just now, and when.
    resizes: Vec<(PodUid, Instant)>,
}

impl Reporter {
    pub(super) fn new(events: Events, metrics: Metrics) -> Self {
        Self { events, metrics, resizes: Vec::new() }
    }

    pub(super) fn notice(&self, notice: &Notice, is_repeat: bool, node: NodeView<'_>) {
        self.metrics.count(notice, node.allocator().machine());
        let beside = class(notice, node) + &claimed_devices(notice, node);
        self.events.notice(notice, &beside);
        match (is_repeat, notice.is_warning()) {
            (true, _) => debug!("{notice}"),
            _ if node.is_released() && matches!(notice, Notice::ModeChanged(_)) => {
                warn!("released: berth places nothing more on this node until it is restarted");
            }
            (false, true) => warn!("{notice}{beside}"),
            (false, false) => info!("{notice}{beside}"),
        }
    }

    pub(super) fn note_resize(&mut self, pod: &PodUid) {
        self.resizes.retain(|(uid, time)| uid != pod && time.elapsed() < RESIZE_WAKE);
        self.resizes.push((pod.clone(), Instant::now()));
    }

    pub(super) fn repair(&self, cgroup: &CgroupPath, node: NodeView<'_>) {
        let owner = node
            .running()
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

/// For a notice of a place: a clause on the container's class, if it has one.
fn class(notice: &Notice, node: NodeView<'_>) -> String {
    use PodNotice::{Adopted, Moved, Placed, Resized};
    let Notice::Pod(_, uid, Placed(grant) | Moved(grant) | Adopted(grant) | Resized(grant)) = notice else {
        return String::new();
    };
    let class = node.place(uid, &grant.container).and_then(|place| InClass::new(&place).describe());
    class.map(|class| format!("; {class}")).unwrap_or_default()
}

/// For a notice of a new place: a clause on the container's DRA devices, if it has any.
fn claimed_devices(notice: &Notice, node: NodeView<'_>) -> String {
    let Notice::Pod(_, uid, PodNotice::Placed(grant) | PodNotice::Moved(grant)) = notice else {
        return String::new();
    };
    let mut own = node
        .claimed()
        .filter(|(pod, device, _)| pod.uid == *uid && device.serves(&grant.container, grant.role));
    let mut named = own.by_ref().take(DEVICES_NAMED).map(|(_, device, nodes)| {
        let place =
            if nodes.is_empty() { "of unknown locality".into() } else { format!("on NUMA node {nodes}") };
        format!("{} {} {place}", device.driver.escape_debug(), device.id())
    });
    match (named.join(", "), own.count()) {
        (named, _) if named.is_empty() => named,
        (named, 0) => format!("; it has {named}"),
        (named, more) => format!("; it has {named}, and {more} more"),
    }
}
