//! The shared pool, and what is left on each NUMA node.

use berth_topology::{Bytes, CpuSet, Machine};

use super::{Page, column_widths, padded};
use crate::api::Room;

/// The shared pool, what is free on each node, and then the lines in `devices`.
pub(crate) fn remainder(machine: &Machine, pool: &CpuSet, nodes: &[Room], devices: &str) -> String {
    let mut page = Page::default();
    let size = format!("({} of {} CPUs)", pool.len(), machine.cpus().len());
    page.flow("Shared pool:", "", " ", [pool.to_string(), size]);

    free_by_node(&mut page, "", nodes);
    devices.lines().for_each(|line| page.line(line));
    if nodes.iter().all(|node| node.memory.is_none()) {
        page.line("Memory is counted by node only under memoryManagerPolicy Static.");
    }
    page.finish()
}

/// A line for each node, after `indent`.
pub(crate) fn free_by_node(page: &mut Page, indent: &str, nodes: &[Room]) {
    let rows: Vec<_> = nodes.iter().map(row).collect();
    let widths = column_widths(&rows);
    for row in &rows {
        let mut cells = padded(row, &widths);
        page.flow(&format!("{indent}{}", cells.next().unwrap_or_default()), "", "  ", cells);
    }
}

fn row(room: &Room) -> Vec<String> {
    let cpus = format!("{} of {} CPUs", room.free_cpus.len(), room.cpus.len());
    let memory = room.memory.iter().flatten();
    let memory = memory
        .map(|one| format!("{} of {} {}", Bytes(one.free_bytes), Bytes(one.allocatable_bytes), one.kind));
    [format!("Free on NUMA {}:", room.id), cpus].into_iter().chain(memory).collect()
}
