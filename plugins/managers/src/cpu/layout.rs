//! The machine's CPUs as the tree that the pickers walk.

use berth_topology::{CpuSet, Machine};

/// Sockets and NUMA nodes, nested with the larger kind outside. Peers are in order of id.
#[derive(Debug)]
pub(super) struct Layout {
    pub(super) outer: Vec<Outer>,
}

/// A socket, or a NUMA node where no socket holds several.
#[derive(Debug)]
pub(super) struct Outer {
    pub(super) cpus: CpuSet,
    pub(super) inner: Vec<Inner>,
}

/// The other of the two kinds.
#[derive(Debug)]
pub(super) struct Inner {
    pub(super) cpus: CpuSet,
    /// Its cores within the outer unit: those with most threads first, then by lowest CPU.
    pub(super) cores: Vec<CpuSet>,
}

impl Layout {
    pub(super) fn new(machine: &Machine) -> Self {
        let sockets: Vec<&CpuSet> = machine.sockets().iter().map(|socket| &socket.cpus).collect();
        let nodes: Vec<&CpuSet> =
            machine.nodes().iter().map(|node| &node.cpus).filter(|cpus| !cpus.is_empty()).collect();
        let (outer, inner) = if sockets.len() >= nodes.len() { (nodes, sockets) } else { (sockets, nodes) };
        let nest = |outer: &CpuSet| Outer {
            cpus: outer.clone(),
            inner: inner
                .iter()
                .filter(|inner| inner.intersects(outer))
                .map(|&inner| Inner { cpus: inner.clone(), cores: cores_in(machine, &(inner & outer)) })
                .collect(),
        };
        Self { outer: outer.into_iter().map(nest).collect() }
    }

    /// The inner units that have candidates, by the rank of their outer unit and then by their own.
    pub(super) fn ranked_inner<'a>(&'a self, candidates: &'a CpuSet) -> impl Iterator<Item = &'a Inner> {
        ranked(&self.outer, candidates, |outer| &outer.cpus)
            .flat_map(|outer| ranked(&outer.inner, candidates, |inner| &inner.cpus))
    }
}

/// The peers that have candidates, those with the fewest first. Filling the fullest unit keeps others whole.
pub(super) fn ranked<'a, T, F: Fn(&T) -> &CpuSet>(
    peers: &'a [T],
    candidates: &CpuSet,
    cpus: F,
) -> impl Iterator<Item = &'a T> + use<'a, T, F> {
    let mut counted: Vec<(usize, &T)> = peers
        .iter()
        .map(|peer| (cpus(peer).overlap(candidates), peer))
        .filter(|&(count, _)| count > 0)
        .collect();
    counted.sort_by_key(|&(count, _)| count);
    counted.into_iter().map(|(_, peer)| peer)
}

fn cores_in(machine: &Machine, cpus: &CpuSet) -> Vec<CpuSet> {
    let mut cores: Vec<CpuSet> =
        machine.cores().iter().map(|core| &core.cpus).filter(|core| core.is_subset(cpus)).cloned().collect();
    cores.sort_by_key(|core| std::cmp::Reverse(core.len()));
    cores
}
