//! The node as the controller sees it, for status, metrics, measuring and the pod-resources endpoint.

use berth_managers::{
    Allocation, Allocator, CgroupPath, ClaimedDevice, ContainerName, GateRules, Ledger, Place, PodName,
    PodSpec, PodUid, SettingsByCgroup, Violation,
};
use berth_topology::NodeSet;
use itertools::Itertools;

use super::{Controller, Unplaced};
use crate::planner::locality;
use crate::{Container, Mode, Sandbox, Throttle};

/// Reads the node, and changes nothing.
#[derive(Clone, Copy, Debug)]
pub struct NodeView<'a>(&'a Controller);

/// A container that holds exclusive CPUs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exclusive<'a> {
    /// Its pod's UID.
    pub uid: &'a PodUid,
    /// Its pod's name.
    pub pod: &'a PodName,
    /// Its pod's cgroup.
    pub pod_cgroup: &'a CgroupPath,
    /// Its own name.
    pub name: &'a ContainerName,
    /// Where it runs, or is about to after a resize.
    pub place: Place,
    /// Its present run, from the creation to the end.
    pub run: Option<&'a Container>,
    /// Whether the runtime has confirmed the start of that.
    pub has_started: bool,
}

impl<'a> NodeView<'a> {
    pub(super) fn new(controller: &'a Controller) -> Self {
        Self(controller)
    }

    /// Grows whenever the mode, the ledger, the machine or the containers may have changed.
    pub fn version(self) -> u64 {
        self.0.node.changes() + self.0.refusals.dropped()
    }

    /// Whether berth manages the node.
    pub fn mode(self) -> Mode {
        self.0.node.state().mode()
    }

    /// Whether berth observes because it was told to release the node.
    pub fn is_released(self) -> bool {
        self.0.node.state().ownership().is_released()
    }

    /// Whether the runtime has sent its list and is still connected.
    pub fn is_synchronized(self) -> bool {
        self.0.node.runtime().is_synchronized()
    }

    /// Whether the ledger says who holds what now: berth enforces, or has just read the kubelet's state files.
    pub fn is_ledger_current(self) -> bool {
        self.mode() == Mode::Enforce || self.0.kubelet_files.is_recorded()
    }

    /// Whether berth offers the kubelet tokens.
    pub fn steers(self) -> bool {
        self.0.inquiries.steers()
    }

    /// The machine and the policy.
    pub fn allocator(self) -> &'a Allocator {
        self.0.node.allocator()
    }

    /// Who holds what.
    pub fn ledger(self) -> &'a Ledger {
        self.0.node.state().ledger()
    }

    /// What each pod holds, by name. A pod whose name has passed to a newer one is left out.
    pub fn allocations(self) -> impl Iterator<Item = (&'a PodName, &'a Allocation)> {
        self.0.node.allocations()
    }

    /// For the same pods, the places of the containers that have a grant or a class.
    pub fn places(self) -> impl Iterator<Item = (&'a PodName, Vec<(&'a ContainerName, Place)>)> {
        self.0.node.named_pods().map(move |pod| {
            let classed = pod.long_running.iter().filter(|name| pod.classes.of(name).is_some());
            let names = pod.allocation.grants.iter().map(|grant| &grant.container).chain(classed).unique();
            let place = |name| self.allocator().place(pod.classes.of(name), pod.allocation.grant(name));
            (&pod.name, names.map(|name| (name, place(name))).collect())
        })
    }

    /// Where a container of a Guaranteed pod runs. `None` once the pod has gone, and while berth only observes.
    pub fn place(self, pod: &PodUid, container: &ContainerName) -> Option<Place> {
        self.0.node.place(pod, container).filter(|_| self.mode() == Mode::Enforce)
    }

    /// Every container that holds exclusive CPUs, whether or not it runs.
    pub fn exclusive(self) -> impl Iterator<Item = Exclusive<'a>> {
        let node = &self.0.node;
        node.state().pods().flat_map(move |(uid, pod)| {
            pod.allocation.grants.iter().filter(|grant| !grant.cpus.is_empty()).map(move |grant| {
                let live = node.runtime().get(uid, &grant.container).map(|(_, live)| live);
                let due = live.and_then(|live| live.resized_grant()).unwrap_or(grant);
                Exclusive {
                    uid,
                    pod: &pod.name,
                    pod_cgroup: &pod.cgroup,
                    name: &grant.container,
                    place: node.allocator().place(pod.classes.of(&grant.container), Some(due)),
                    run: live.map(|live| &live.container),
                    has_started: live.is_some_and(|live| live.has_started()),
                }
            })
        })
    }

    /// The name of a container's class.
    pub fn class(self, pod: &PodUid, container: &ContainerName) -> Option<&'a str> {
        self.0.node.state().pod(pod)?.classes.of(container).map(|class| class.name.as_str())
    }

    /// The containers that have started and not ended.
    pub fn running(self) -> impl Iterator<Item = (&'a Sandbox, &'a Container)> {
        self.0.node.running()
    }

    /// The devices of pods' claims, as far as those have been read. Each comes with its NUMA node, if that is known.
    pub fn claimed(self) -> impl Iterator<Item = (&'a PodSpec, &'a ClaimedDevice, NodeSet)> {
        let (node, assignments) = (&self.0.node, self.0.node.assignments());
        let read = move |uid| node.watch().spec(uid).zip(assignments.claimed(uid)?.as_ref().ok());
        assignments.pods().filter_map(read).flat_map(move |(pod, devices)| {
            devices.iter().map(move |device| (pod, device, locality(node.allocator().machine(), device)))
        })
    }

    /// The containers that are being refused, and those that run without their place.
    pub fn unplaced(self) -> impl Iterator<Item = Unplaced<'a>> {
        let node = &self.0.node;
        let unpinned = node.runtime().pods().flat_map(move |pod| {
            pod.containers().filter_map(move |live| {
                let (container, reason) = (&live.container.name, live.why_unpinned()?);
                // After a resize or with new settings it may have no place due.
                (live.is_foreign
                    || live.is_fragile
                    || node.planner().shortfall(&pod.sandbox, &live.container).is_some())
                .then_some(Unplaced {
                    pod: &pod.sandbox.name,
                    container,
                    reason,
                    is_refused: false,
                    position: None,
                })
            })
        });
        self.0.refusals.iter(node.queue()).chain(unpinned)
    }

    /// What strict mode's gate is to hold while berth does not answer, if anything. Until the API server has listed
    /// the node's pods, what the `earlier` rules say of them stands.
    pub fn gate_rules(self, earlier: Option<&GateRules>) -> Option<GateRules> {
        self.0.node.planner().gate_rules(earlier)
    }

    /// The promises that the ledger breaks.
    pub fn audit(self) -> Vec<Violation> {
        self.0.node.planner().audit()
    }

    /// The throttles that have not been undone.
    pub fn throttles(self) -> &'a [Throttle] {
        self.0.node.state().throttles()
    }

    /// The desired settings of all cgroups, as far as they have been handed to the host.
    pub fn cgroups(self) -> &'a SettingsByCgroup {
        self.0.node.cgroups()
    }
}
