//! The hardware through which one container can slow another.

use std::fmt;

use berth_topology::{CpuSet, Machine};

use crate::Sample;

/// Hardware that two containers can both use, closest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shared {
    /// A physical core, by the same thread or by sibling threads.
    Core,
    /// An L3 cache.
    Cache,
    /// The memory of a NUMA node.
    MemoryNode,
}

impl Shared {
    pub(super) fn between(machine: &Machine, one: &Sample, other: &Sample) -> Option<Self> {
        let serves_both = |cpus: &CpuSet| cpus.intersects(&one.cpus) && cpus.intersects(&other.cpus);
        if machine.cores().iter().any(|core| serves_both(&core.cpus)) {
            Some(Self::Core)
        } else if machine.caches().iter().any(|cache| serves_both(&cache.cpus)) {
            Some(Self::Cache)
        } else {
            one.mems.intersects(&other.mems).then_some(Self::MemoryNode)
        }
    }
}

impl fmt::Display for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Core => "a core",
            Self::Cache => "an L3 cache",
            Self::MemoryNode => "a memory node",
        })
    }
}
