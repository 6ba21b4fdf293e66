//! The kernel's counts of free hugepages, which include what pods outside the ledger have mapped.

use std::fs;
use std::path::PathBuf;

use berth_managers::{Allocator, FreeHugepages, MemoryKind};
use berth_topology::NodeId;

/// The pools that berth gives hugepages from.
#[derive(Default)]
pub(super) struct Hugepages {
    pools: Vec<(NodeId, u64, PathBuf)>,
}

impl Hugepages {
    /// A machine that is not the live one has no counts.
    pub(super) fn of(allocator: &Allocator, is_live: bool) -> Self {
        let mut pools = Vec::new();
        for node in allocator.memory_nodes().iter().filter(|_| is_live) {
            for (kind, _) in allocator.allocatable(node) {
                if let MemoryKind::Hugepages(size) = kind {
                    let pool = format!("node{node}/hugepages/hugepages-{}kB/free_hugepages", size / 1024);
                    pools.push((node, size, PathBuf::from("/sys/devices/system/node").join(pool)));
                }
            }
        }
        Self { pools }
    }

    /// A pool that cannot be read is left out, and the ledger alone decides about it.
    pub(super) fn free(&self) -> FreeHugepages {
        let read = |(node, size, path): &(NodeId, u64, PathBuf)| {
            let pages: u64 = fs::read_to_string(path).ok()?.trim().parse().ok()?;
            Some(((*node, MemoryKind::Hugepages(*size)), pages.saturating_mul(*size)))
        };
        self.pools.iter().filter_map(read).collect()
    }
}
