//! Draws a machine, and who holds what on it, as plain text, within 100 columns.

mod devices;
mod distances;
mod holders;
mod map;
mod page;
mod policies;
mod room;

use berth_topology::{Bytes, Machine};

pub(crate) use self::distances::distances;
pub(crate) use self::holders::{Holders, container_row, place};
pub(crate) use self::map::map;
pub(crate) use self::page::{Page, column_widths, padded};
pub(crate) use self::policies::policies;
pub(crate) use self::room::{free_by_node, remainder};

/// The machine's totals, on one line.
pub(crate) fn summary(machine: &Machine) -> String {
    let counts = [
        (machine.sockets().len(), "socket"),
        (machine.nodes().len(), "NUMA node"),
        (machine.caches().len(), "L3 cache"),
        (machine.cores().len(), "core"),
        (machine.cpus().len(), "CPU"),
    ];
    let mut totals: Vec<_> = counts
        .into_iter()
        .filter(|&(count, _)| count > 0)
        .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }))
        .collect();
    let ordinary = machine.nodes().iter().filter(|node| !node.gpu_memory);
    let memory = ordinary.map(|node| node.memory).fold(0, u64::saturating_add);
    if memory > 0 {
        totals.push(format!("{} of memory", Bytes(memory)));
    }
    totals.join(", ") + "\n"
}
