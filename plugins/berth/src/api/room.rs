//! What is left on each NUMA node.

use berth_managers::{Allocator, Ledger, MemoryKind};
use berth_topology::{CpuSet, NodeId};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Room {
    pub(crate) id: NodeId,
    pub(crate) cpus: CpuSet,
    /// Neither reserved nor held.
    pub(crate) free_cpus: CpuSet,
    /// Only the Static policy counts it.
    pub(crate) memory: Option<Vec<Memory>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Memory {
    pub(crate) kind: MemoryKind,
    pub(crate) free_bytes: u64,
    pub(crate) allocatable_bytes: u64,
}

impl Room {
    /// For the nodes that have CPUs, or memory that pods are bound to.
    pub(crate) fn list(allocator: &Allocator, ledger: &Ledger) -> Vec<Self> {
        let counted = allocator.memory_nodes();
        let memory = |node| {
            allocator.allocatable(node).map(move |(kind, total)| Memory {
                kind,
                free_bytes: total.saturating_sub(ledger.charged(node, kind)),
                allocatable_bytes: total,
            })
        };
        let nodes = allocator.machine().nodes().iter();
        nodes
            .filter(|node| !node.cpus.is_empty() || counted.contains(node.id))
            .map(|node| Self {
                id: node.id,
                cpus: node.cpus.clone(),
                free_cpus: &(&node.cpus & &allocator.allocatable_cpus()) - ledger.exclusive_cpus(),
                memory: (!counted.is_empty()).then(|| memory(node.id).collect()),
            })
            .collect()
    }
}
