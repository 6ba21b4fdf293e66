//! The search for nested sets of NUMA nodes, one for each width that some resource needs.

use std::cmp::Reverse;

use berth_topology::{Hints, Merger, NodeId, NodeSet};
use itertools::Itertools;

use super::{Aim, Part, Task, Want, only, votes};
use crate::Allocator;
use crate::admission::Admission;

/// Each costs a search, if some resource needs several nodes.
const MAX_SEEDS: usize = 8;

impl Admission<'_> {
    /// Nests `wants` within the first bounds that will do: the predicted nodes, those without free devices, all. Within
    /// each of the last two, one socket comes before several.
    pub(super) fn search(&self, task: &Task<'_>, mut wants: Vec<Want>) -> Option<Aim> {
        wants.sort_by_key(|want| Reverse(want.hints.width));
        let (votes, all) = (votes(task.devices), self.allocator.merger.nodes());
        let is_wide = |want: &&Want| want.hints.width > 1;
        let spans_cpus = wants.iter().filter(is_wide).any(|want| want.part == Part::Cpus);
        let has_devices = wants.iter().any(|want| want.part == Part::Devices);
        // With nothing to rank a seed by, the merger's own order is better, since it can know of distances.
        let may_go_unseeded = wants.iter().all(|want| is_wide(&want)) && !has_devices;

        let can_seed =
            |&node: &NodeId| wants.iter().all(|want| is_wide(&want) || self.alone_on(want, node).is_some());
        let mut seeds = all.iter().filter(can_seed).collect_vec();
        if seeds.len() > 1 {
            let ranking = self.ranking(task.subject, task.demand, votes, spans_cpus, has_devices);
            seeds.sort_by_cached_key(|&node| ranking.of(node));
        }
        let mut bounds = vec![self.predicted_nodes(task.subject)];
        if let Some(widest) = wants.first().filter(is_wide) {
            let clear = (spans_cpus && !has_devices).then(|| all - &self.beside_free_devices());
            for open in clear.iter().filter(|&clear| clear != all).chain([all]) {
                bounds
                    .extend(self.sockets_of(&seeds).iter().map(|socket| socket & open).chain([open.clone()]));
            }
            bounds.retain(|bounds| bounds == all || may_serve(widest, bounds));
        } else {
            bounds.push(all.clone());
        }
        // Distances are weighed only for the seed that has worked without them.
        let (merger, is_any_wide) = (&self.allocator.merger, wants.iter().any(|want| is_wide(&want)));
        let unranked = is_any_wide.then(|| merger.unranked()).flatten();
        bounds.iter().filter(|bounds| !bounds.is_empty()).dedup().find_map(|bounds| {
            let seeds =
                seeds.iter().filter(|&&node| bounds.contains(node)).take(MAX_SEEDS).map(|&node| Some(node));
            let mut seeds = may_go_unseeded.then_some(None).into_iter().chain(seeds);
            seeds.find_map(|seed| {
                let aim = self.nest(unranked.as_ref().unwrap_or(merger), &wants, bounds, seed)?;
                let has_choice = unranked.is_some() && !self.is_rough && aim.all != *bounds;
                Some(has_choice.then(|| self.nest(merger, &wants, bounds, seed)).flatten().unwrap_or(aim))
            })
        })
    }

    /// The nodes of each socket that has several, in the order of `seeds`.
    fn sockets_of(&self, seeds: &[NodeId]) -> Vec<NodeSet> {
        let machine = &self.allocator.machine;
        let sockets = machine.sockets().iter().map(|socket| machine.nodes_of(&socket.cpus));
        let first_seed = |nodes: &NodeSet| seeds.iter().position(|&seed| nodes.contains(seed));
        let seeded =
            sockets.filter(|nodes| nodes.len() > 1).filter_map(|nodes| Some((first_seed(&nodes)?, nodes)));
        seeded.sorted().map(|(_, nodes)| nodes).collect()
    }

    /// `wants` come widest first.
    fn nest(&self, merger: &Merger, wants: &[Want], bounds: &NodeSet, seed: Option<NodeId>) -> Option<Aim> {
        let Allocator { machine, memory, .. } = self.allocator;
        let (mut within, mut aim) = (bounds.clone(), Aim::default());
        // Such memory is on other nodes than any CPU, and is as aligned as can be if it is on those attached to them.
        let is_apart =
            !machine.nodes().iter().any(|node| !node.cpus.is_empty() && memory.nodes().contains(node.id));
        let apart = |want: &Want| is_apart && want.part == Part::Memory;
        let attached = |node| memory.with_memory(machine, &only(node));
        for level in wants.chunk_by(|a, b| a.hints.width == b.hints.width && apart(a) == apart(b)) {
            let (mut open, mut required) = (within.clone(), seed.map(only).unwrap_or_default());
            let mut bound_to = None;
            if level[0].hints.width == 1 {
                let of_memory = level.iter().find(|want| want.part == Part::Memory);
                (within, bound_to) =
                    (required, of_memory.zip(seed).and_then(|(want, seed)| self.alone_on(want, seed)));
            } else {
                if apart(&level[0]) {
                    open = open.iter().fold(NodeSet::new(), |all, node| &all | &attached(node));
                    required = seed.map(attached).unwrap_or_default();
                }
                let lists = level.iter().map(|want| confined(&want.hints, &open, &required)).collect_vec();
                let nodes = merger.preferred(&lists.iter().collect_vec(), usize::MAX)?;
                if apart(&level[0]) {
                    within = within.iter().filter(|&node| attached(node).is_subset(&nodes)).collect();
                    bound_to = Some(nodes);
                } else {
                    within = nodes;
                }
            }
            aim.all |= &within;
            for want in level {
                match want.part {
                    Part::Devices => {}
                    Part::Cpus => aim.cpus.clone_from(&within),
                    Part::Memory => aim.memory = bound_to.take().unwrap_or_else(|| within.clone()),
                }
            }
        }
        Some(aim)
    }

    /// The node that serves `want` for a container on `node` alone, if one does.
    fn alone_on(&self, want: &Want, node: NodeId) -> Option<NodeSet> {
        let Allocator { machine, memory, .. } = self.allocator;
        let nodes =
            if want.part == Part::Memory { memory.with_memory(machine, &only(node)) } else { only(node) };
        Some(nodes).filter(|nodes| want.hints.accepts(nodes))
    }
}

/// A quick look, which rules out most bounds that a search would. Memory without CPUs lies outside any.
fn may_serve(want: &Want, bounds: &NodeSet) -> bool {
    bounds.len() >= want.hints.width
        && (want.part == Part::Memory || want.hints.accepts(&(bounds & &want.hints.open)))
}

/// Those of `hints` that lie in `open` and hold `required`.
fn confined(hints: &Hints, open: &NodeSet, required: &NodeSet) -> Hints {
    let fixed = hints.fixed.iter().filter(|nodes| nodes.is_subset(open) && required.is_subset(nodes));
    Hints {
        open: &hints.open & open,
        required: &hints.required | required,
        fixed: fixed.cloned().collect(),
        ..hints.clone()
    }
}
