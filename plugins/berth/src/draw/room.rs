//! What is left on each NUMA node.

use berth_managers::{Allocator, Ledger, MemoryKind};
use berth_topology::{Bytes, CpuSet, Machine, NodeId};
use serde::{Deserialize, Serialize};

use super::{Page, column_widths, padded};

/// Also a part of `berth status -o json`, which scripts depend on.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Room {
    pub(crate) id: NodeId,
    cpus: CpuSet,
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
    allocatable_bytes: u64,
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

    fn row(&self) -> Vec<String> {
        let cpus = format!("{} of {} CPUs", self.free_cpus.len(), self.cpus.len());
        let memory = self.memory.iter().flatten();
        let memory = memory
            .map(|one| format!("{} of {} {}", Bytes(one.free_bytes), Bytes(one.allocatable_bytes), one.kind));
        [format!("Free on NUMA {}:", self.id), cpus].into_iter().chain(memory).collect()
    }
}

/// The shared pool, what is free on each node, and then the lines in `devices`.
pub(crate) fn remainder(machine: &Machine, pool: &CpuSet, nodes: &[Room], devices: &str) -> String {
    let mut page = Page::default();
    let size = format!("({} of {} CPUs)", pool.len(), machine.cpus().len());
    page.flow("Shared pool:", "", " ", [pool.to_string(), size]);

    let rows: Vec<_> = nodes.iter().map(Room::row).collect();
    let widths = column_widths(&rows);
    for row in &rows {
        let mut cells = padded(row, &widths);
        page.flow(&cells.next().unwrap_or_default(), "", "  ", cells);
    }
    devices.lines().for_each(|line| page.line(line));
    if nodes.iter().all(|node| node.memory.is_none()) {
        page.line("Memory is counted by node only under memoryManagerPolicy Static.");
    }
    page.finish()
}
