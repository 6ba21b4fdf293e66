//! What a node tells the cluster: enough to repeat its next admission elsewhere.

use berth_topology::{Machine, NodeSet};

use crate::{Allocation, Allocator, Charge, Classes, PodName, PodUid, Policy, ResourceName};

/// A node as a newly bound pod would find it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Otherwise berth only observes, and refuses no pod.
    pub is_enforcing: bool,
    /// The machine.
    pub machine: Machine,
    /// The policy, as adapted to the machine.
    pub policy: Policy,
    /// What the settings say beyond it.
    pub classes: Classes,
    /// The pods that are accounted for, whether or not they hold anything. Those that wait come in their order.
    pub pods: Vec<ReportedPod>,
    /// The healthy devices of all plugins.
    pub devices: Vec<DeviceLot>,
    /// What pods without a grant, and the host, have mapped.
    pub other_hugepages: Vec<Charge>,
}

/// A pod, and the room that a later one cannot have because of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReportedPod {
    /// Its UID.
    pub uid: PodUid,
    /// What it is doing.
    pub standing: Standing,
    /// Its grants, its reservation, or what the queue keeps for it.
    pub allocation: Allocation,
}

/// How a reported pod stands with the node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// The API server shows it on the node.
    Bound,
    /// The same, and it has been refused for want of room.
    Waiting(PodName),
    /// It is static, or still runs although it has been deleted.
    Local,
}

/// Devices that are alike to an admission.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceLot {
    /// Their resource.
    pub resource: ResourceName,
    /// The NUMA nodes that they are near, if that is known.
    pub nodes: NodeSet,
    /// The pod that has them, if any.
    pub holder: Option<PodUid>,
    /// How many there are.
    pub count: usize,
}

impl Report {
    /// A node that berth enforces on, with no pod and no device.
    pub fn new(machine: Machine, policy: Policy) -> Self {
        let (classes, pods, devices, other_hugepages) = Default::default();
        Self { is_enforcing: true, machine, policy, classes, pods, devices, other_hugepages }
    }

    /// The same, with the machine and the settings of `allocator`.
    pub fn of(allocator: &Allocator) -> Self {
        let idle = Self::new(allocator.machine().clone(), allocator.settings.policy.clone());
        Self { classes: allocator.classes().clone(), ..idle }
    }
}

impl ReportedPod {
    /// The fields, in their order.
    pub fn new(uid: PodUid, standing: Standing, allocation: Allocation) -> Self {
        Self { uid, standing, allocation }
    }
}

impl DeviceLot {
    /// The fields, in their order.
    pub fn new(resource: ResourceName, nodes: NodeSet, holder: Option<PodUid>, count: usize) -> Self {
        Self { resource, nodes, holder, count }
    }
}
