//! Telling the operator what has happened, in the log, in events and in metrics.

use std::time::{Duration, Instant};

use berth_cluster::Event;
use berth_engine::{Container, NodeView, Notice, PodNotice, Sandbox, Update};
use berth_managers::{CgroupPath, ContainerId, PodUid};
use itertools::Itertools;
use tracing::{debug, info, warn};

use super::events::Events;
use super::metrics::Metrics;
use crate::api::InClass;

/// The kubelet sets a pod's quota at every resize, and crun may set a container's at any update. Clearing it again
/// within this time is no repair.
const RESIZE_WAKE: Duration = Duration::from_secs(10);

/// An event names this many devices, and counts the rest.
const DEVICES_NAMED: usize = 4;

pub(super) struct Reporter {
    events: Events,
    pub(super) metrics: Metrics,
    /// The pods that were resized just now, and when.
    resizes: Vec<(PodUid, Instant)>,
    /// The same for the containers that were sent an update.
    updates: Vec<(ContainerId, Instant)>,
}

impl Reporter {
    pub(super) fn new(events: Events, metrics: Metrics) -> Self {
        Self { events, metrics, resizes: Vec::new(), updates: Vec::new() }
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

    pub(super) fn note_updates(&mut self, updates: &[Update]) {
        self.updates.retain(|(_, time)| time.elapsed() < RESIZE_WAKE);
        let lifted = updates.iter().filter(|update| update.settings.no_quota);
        self.updates.extend(lifted.map(|update| (update.id.clone(), Instant::now())));
    }

    pub(super) fn repair(&self, cgroup: &CgroupPath, node: NodeView<'_>) {
        let owner = node
            .running()
            .find(|(pod, container)| pod.cgroup == *cgroup || container.cgroup.as_ref() == Some(cgroup));
        let was_resized =
            |pod: &PodUid| self.resizes.iter().any(|(uid, time)| uid == pod && time.elapsed() < RESIZE_WAKE);
        let was_updated = |own: &ContainerId| {
            self.updates.iter().any(|(id, time)| id == own && time.elapsed() < RESIZE_WAKE)
        };
        let is_expected = |(pod, container): (&Sandbox, &Container)| match pod.cgroup == *cgroup {
            true => was_resized(&pod.uid),
            false => was_updated(&container.id),
        };
        if owner.is_some_and(is_expected) {
            return;
        }
        let message =
            format!("someone else had changed the cpuset or quota of {cgroup}; berth has restored it");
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
