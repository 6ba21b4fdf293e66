//! The machine's CPUs as the tree that the pickers walk.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_topology::{CpuSet, Machine};

/// Sockets and NUMA nodes, nested with the larger kind outside. Peers are in order of id.
#[derive(Debug)]
pub(super) struct Layout {
    outer: Vec<Outer>,
    nodes_are_outer: bool,
    /// By lowest CPU.
    pub(super) cores: Vec<CpuSet>,
    pub(super) caches: Vec<Cache>,
}

/// A socket, or a NUMA node where no socket holds several.
#[derive(Debug)]
struct Outer {
    cpus: CpuSet,
    inner: Vec<Inner>,
}

/// The other of the two kinds.
#[derive(Debug)]
pub(super) struct Inner {
    pub(super) cpus: CpuSet,
    /// Its cores within the outer unit: those with most threads first, then by lowest CPU.
    pub(super) cores: Vec<CpuSet>,
}

/// What the kubelet calls an uncore cache.
#[derive(Debug)]
pub(super) struct Cache {
    pub(super) cpus: CpuSet,
    /// By lowest CPU.
    pub(super) cores: Vec<CpuSet>,
}

impl Layout {
    pub(super) fn new(machine: &Machine) -> Self {
        let cores: Vec<CpuSet> = machine.cores().iter().map(|core| core.cpus.clone()).collect();
        let sockets: Vec<&CpuSet> = machine.sockets().iter().map(|socket| &socket.cpus).collect();
        let nodes: Vec<&CpuSet> =
            machine.nodes().iter().map(|node| &node.cpus).filter(|cpus| !cpus.is_empty()).collect();
        let nodes_are_outer = sockets.len() >= nodes.len();
        let (outer, inner) = if nodes_are_outer { (nodes, sockets) } else { (sockets, nodes) };
        let nest = |outer: &CpuSet, inner: &CpuSet| {
            let both = inner & outer;
            let mut cores: Vec<CpuSet> = cores.iter().filter(|core| core.is_subset(&both)).cloned().collect();
            cores.sort_by_key(|core| Reverse(core.len()));
            Inner { cpus: inner.clone(), cores }
        };
        let outer = outer.into_iter().map(|outer| Outer {
            cpus: outer.clone(),
            inner: inner
                .iter()
                .filter(|inner| inner.intersects(outer))
                .map(|inner| nest(outer, inner))
                .collect(),
        });
        Self { outer: outer.collect(), nodes_are_outer, caches: caches(machine), cores }
    }

    /// The outer units that have candidates, by rank.
    pub(super) fn ranked_outer(&self, candidates: &CpuSet) -> impl Iterator<Item = &CpuSet> {
        ranked(&self.outer, candidates, |outer| &outer.cpus).map(|outer| &outer.cpus)
    }

    /// The inner units that have candidates, by the rank of their outer unit and then by their own.
    pub(super) fn ranked_inner<'a>(&'a self, candidates: &CpuSet) -> impl Iterator<Item = &'a Inner> {
        ranked(&self.outer, candidates, |outer| &outer.cpus)
            .flat_map(|outer| ranked(&outer.inner, candidates, |inner| &inner.cpus))
    }

    /// The NUMA nodes that have candidates, by rank.
    pub(super) fn ranked_nodes(&self, candidates: &CpuSet) -> Vec<&CpuSet> {
        self.ranked_level(self.nodes_are_outer, candidates)
    }

    /// The sockets that have candidates, by rank.
    pub(super) fn ranked_sockets(&self, candidates: &CpuSet) -> Vec<&CpuSet> {
        self.ranked_level(!self.nodes_are_outer, candidates)
    }

    /// The caches that have candidates, by the rank of their NUMA node and then by their own.
    pub(super) fn ranked_caches<'a>(&'a self, candidates: &CpuSet) -> impl Iterator<Item = &'a Cache> {
        let by_rank: Vec<&Cache> = ranked(&self.caches, candidates, |cache| &cache.cpus).collect();
        self.ranked_nodes(candidates).into_iter().flat_map(move |node| {
            let on_node = node & candidates;
            by_rank.iter().copied().filter(|cache| cache.cpus.intersects(&on_node)).collect::<Vec<_>>()
        })
    }

    /// Those of `cpus` whose whole core is among them.
    pub(super) fn whole_cores(&self, cpus: &CpuSet) -> CpuSet {
        self.cores.iter().filter(|core| core.is_subset(cpus)).collect()
    }

    fn ranked_level(&self, is_outer: bool, candidates: &CpuSet) -> Vec<&CpuSet> {
        if is_outer {
            return self.ranked_outer(candidates).collect();
        }
        // An inner unit that reaches into several outer ones comes up under each.
        let mut seen = CpuSet::new();
        let mut is_new = |cpus: &CpuSet| {
            let is_new = !seen.intersects(cpus);
            seen |= cpus;
            is_new
        };
        self.ranked_inner(candidates).map(|inner| &inner.cpus).filter(|cpus| is_new(cpus)).collect()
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

/// Groups the cores by L3 cache. As in the kubelet, the socket stands in where there is none, and where one spans
/// exactly a NUMA node.
fn caches(machine: &Machine) -> Vec<Cache> {
    let is_node = |cpus: &CpuSet| machine.nodes().iter().any(|node| node.cpus == *cpus);
    let caches =
        machine.caches().iter().filter(|cache| !is_node(&cache.cpus)).map(|cache| (cache.id, &cache.cpus));
    let sockets = machine.sockets().iter().map(|socket| (socket.id, &socket.cpus));
    let groups: Vec<(u32, &CpuSet)> = caches.chain(sockets).collect();
    let mut cores: BTreeMap<(u32, usize), Vec<CpuSet>> = BTreeMap::new();
    for core in machine.cores() {
        if let Some(group) = groups.iter().position(|(_, cpus)| core.cpus.is_subset(cpus)) {
            cores.entry((groups[group].0, group)).or_default().push(core.cpus.clone());
        }
    }
    cores.into_values().map(|cores| Cache { cpus: cores.iter().collect(), cores }).collect()
}
