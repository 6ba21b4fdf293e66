//! The distances between NUMA nodes.

use std::collections::BTreeMap;
use std::iter;

use berth_topology::{Machine, NodeSet};

use super::page::{Page, WIDTH};

/// Beyond this a matrix is harder to read than lists.
const MAX_MATRIX_NODES: usize = 16;

/// A matrix, or on a large machine each node's neighbours grouped by distance.
pub(crate) fn distances(machine: &Machine) -> String {
    if !machine.has_distances() {
        return "NUMA distances: none reported\n".to_owned();
    }
    matrix(machine).unwrap_or_else(|| lists(machine))
}

fn matrix(machine: &Machine) -> Option<String> {
    let ids = || machine.nodes().iter().map(|node| node.id);
    let header: Vec<_> = iter::once(String::new()).chain(ids().map(|id| id.to_string())).collect();
    let row = |from| ids().map(move |to| machine.distance(from, to).to_string());
    let rows = ids().map(|from| iter::once(from.to_string()).chain(row(from)).collect());
    let table: Vec<Vec<String>> = iter::once(header).chain(rows).collect();
    let column = table.iter().flatten().map(String::len).max()? + 2;
    if machine.nodes().len() > MAX_MATRIX_NODES || table.len() * column > WIDTH {
        return None;
    }
    let mut page = Page::default();
    page.line("NUMA distances");
    for row in table {
        page.line(&row.iter().map(|cell| format!("{cell:>column$}")).collect::<String>());
    }
    Some(page.finish())
}

fn lists(machine: &Machine) -> String {
    let mut page = Page::default();
    page.line("NUMA distances");
    for from in machine.nodes() {
        let mut rings = BTreeMap::<u32, NodeSet>::new();
        for to in machine.nodes() {
            rings.entry(machine.distance(from.id, to.id)).or_default().insert(to.id);
        }
        let rings = rings.iter().map(|(distance, nodes)| format!("{distance} to {nodes}"));
        page.flow(&format!("{:>4}:", from.id), "", "  ", rings);
    }
    page.finish()
}
