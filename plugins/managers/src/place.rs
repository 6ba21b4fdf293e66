//! A grant as its container experiences it.

use berth_topology::{CpuSet, NodeSet};

use crate::{Allocator, Class, Grant};

/// Where a container of a Guaranteed pod runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The name of its class.
    pub class: Option<String>,
    /// The CPUs that it runs on alone.
    pub cpus: CpuSet,
    /// The siblings of those that it holds and leaves idle.
    pub idle_cpus: CpuSet,
    /// Those that it holds and gets back if they come online again.
    pub offline_cpus: CpuSet,
    /// Whether it runs on the shared pool, beside its own CPUs or for want of any.
    pub shares_pool: bool,
    /// The NUMA nodes of its own CPUs.
    pub nodes: NodeSet,
    /// Those that its memory is bound to.
    pub mems: NodeSet,
    /// Whether the container is to be told of it.
    pub is_told: bool,
}

impl Allocator {
    /// The place of a container with this class and this grant.
    pub fn place(&self, class: Option<&Class>, grant: Option<&Grant>) -> Place {
        let held = grant.map(|grant| &grant.cpus & self.machine.cpus()).unwrap_or_default();
        let own = class.unwrap_or(&self.class);
        let cpus = own.running_cpus(&self.machine, &held);
        Place {
            class: class.map(|class| class.name.clone()),
            idle_cpus: &held - &cpus,
            offline_cpus: grant.map(|grant| &grant.cpus - &held).unwrap_or_default(),
            shares_pool: own.shares_pool || held.is_empty(),
            nodes: self.machine.nodes_of(&cpus),
            mems: grant.map(|grant| grant.mems.clone()).unwrap_or_default(),
            is_told: own.is_told,
            cpus,
        }
    }
}
