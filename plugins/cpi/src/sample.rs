//! What is measured, and what comes of it.

use std::time::Duration;

use berth_model::{CgroupPath, ContainerId, ContainerName, PodName, PodTraits, PodUid, Qos};
use berth_topology::{CpuSet, NodeSet};

/// A running container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// This run of it.
    pub id: ContainerId,
    /// Its name in its pod.
    pub name: ContainerName,
    /// Its pod.
    pub pod: PodName,
    /// Its pod's UID.
    pub uid: PodUid,
    /// Its cgroup.
    pub cgroup: CgroupPath,
    /// Its pod's class.
    pub qos: Qos,
    /// What its pod's manifest says. A static pod has none, nor has one that the watch has not shown.
    pub traits: Option<PodTraits>,
}

/// What all containers did in one interval.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Round {
    /// When the interval ended, counted from any fixed moment.
    pub at: Duration,
    /// One for each container whose cgroup could be read.
    pub samples: Vec<Sample>,
}

/// What one container did in one interval.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// The container.
    pub target: Target,
    /// Where it could run.
    pub cpus: CpuSet,
    /// Where its memory could be.
    pub mems: NodeSet,
    /// The mean number of CPUs that it kept busy.
    pub cpu_use: f64,
    /// Its hardware counts, for each kind of core that it ran on. There are none unless it had a turn, ran during
    /// it, and was counted on all its CPUs.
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
