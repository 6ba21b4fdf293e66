//! What is measured, and what comes of it.

use std::time::Duration;

use berth_model::{CgroupPath, ContainerId, ContainerName, PodName, PodTraits, PodUid, Qos};
use berth_topology::{CpuSet, NodeSet};

/// A running container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The ID of this run of the container.
    pub id: ContainerId,
    /// The container's name in its pod.
    pub name: ContainerName,
    /// The container's pod.
    pub pod: PodName,
    /// The pod's UID.
    pub uid: PodUid,
    /// The container's cgroup.
    pub cgroup: CgroupPath,
    /// The pod's QoS class.
    pub qos: Qos,
    /// What the pod's manifest says. A static pod has none, nor has one that the watch has not shown.
    pub traits: Option<PodTraits>,
}

/// What all containers did in one interval.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Round {
    /// When the interval ended, counted from any fixed moment.
    pub at: Duration,
    /// A sample for each container whose cgroup could be read.
    pub samples: Vec<Sample>,
}

/// What one container did in one interval.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// The container.
    pub target: Target,
    /// Where the container could run.
    pub cpus: CpuSet,
    /// Where the container's memory could be.
    pub mems: NodeSet,
    /// The mean number of CPUs that the container kept busy.
    pub cpu_use: f64,
    /// Hardware counts for each kind of core that the container ran on. There are none unless it had a turn, ran
    /// during the turn, and was counted on all its CPUs.
    pub counts: Vec<Counts>,
}

/// Events in one window on one kind of core, scaled for multiplexing. Neither count is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts {
    /// As in [`Core::kind`](berth_topology::Core::kind).
    pub core_kind: u8,
    /// Cycles.
    pub cycles: u64,
    /// Instructions retired.
    pub instructions: u64,
}

impl Counts {
    /// Cycles per instruction.
    pub fn cpi(&self) -> f64 {
        self.cycles as f64 / self.instructions as f64
    }
}
