//! The merge against a plain enumeration of the kubelet's rules, and its guarantees on large machines.

#![cfg(test)]

use std::collections::BTreeSet;

use berth_topology::{
    Affinity, Core, CpuId, CpuSet, Hints, Machine, Merger, Need, NodeId, NodeSet, NumaNode, Parts, PerNode,
    Ranking, Socket,
};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Nodes with sparse ids and one CPU each, two to a socket, at the distances given row by row.
fn machine(nodes: usize, distances: &[u32]) -> Machine {
    let mut parts = Parts::default();
    let ids = || (0..).take(nodes);
    for index in ids() {
        let cpus: CpuSet = [CpuId(index)].into_iter().collect();
        if index % 2 == 0 {
            parts.sockets.push(Socket { id: index.into(), cpus: CpuSet::new() });
        }
        parts.sockets.last_mut().unwrap().cpus |= &cpus;
        parts.cores.push(Core { cpus: cpus.clone(), kind: 0 });
        parts.nodes.push(NumaNode {
            id: id(index),
            cpus,
            memory: 1,
            hugepages: [].into(),
            gpu_memory: false,
        });
    }
    let pairs = ids().flat_map(|from| ids().map(move |to| (id(from), id(to))));
    parts.distances = pairs.zip(distances.iter().copied()).collect();
    Machine::new(parts).unwrap()
}

fn id(index: u16) -> NodeId {
    NodeId(index * 11)
}

fn set(mask: u64) -> NodeSet {
    (0..64).filter(|bit| mask >> bit & 1 == 1).map(id).collect()
}

fn need(amount: u64, supplies: &[u64]) -> Need {
    let mut supply = PerNode::default();
    (0..).zip(supplies).for_each(|(index, &has)| *supply.at(id(index)) = has);
    Need { amount, supply }
}

/// A resource on a small machine, with sets as bitmasks.
#[derive(Clone, Debug)]
struct Resource {
    open: u64,
    required: u64,
    needs: Vec<(u64, Vec<u64>)>,
    fixed: Vec<u64>,
    /// How many nodes fewer than its narrowest hint it would need on an idle machine.
    fragmentation: u32,
    sockets: Option<usize>,
    copies: usize,
}

impl Resource {
    fn list(&self, nodes: usize) -> Vec<u64> {
        let has = |mask: u64, supplies: &[u64]| {
            (0..nodes).filter(|bit| mask >> bit & 1 == 1).map(|bit| supplies[bit]).sum::<u64>()
        };
        let covers = |mask| self.needs.iter().all(|(amount, supplies)| has(mask, supplies) >= *amount);
        let combines = |mask: u64| mask & !self.open == 0 && self.required & !mask == 0 && covers(mask);
        (1..1 << nodes).filter(|&mask| combines(mask) || self.fixed.contains(&mask)).collect()
    }

    fn width(&self, nodes: usize) -> u32 {
        let narrowest = self.list(nodes).into_iter().map(u64::count_ones).min().unwrap_or(1);
        narrowest.saturating_sub(self.fragmentation).max(1)
    }

    fn hints(&self, nodes: usize) -> Hints {
        Hints {
            open: set(self.open),
            required: set(self.required),
            needs: self.needs.iter().map(|(amount, supplies)| need(*amount, supplies)).collect(),
            fixed: self.fixed.iter().copied().map(set).collect(),
            width: self.width(nodes) as usize,
            sockets: self.sockets,
        }
    }
}

fn resource(nodes: usize) -> impl Strategy<Value = Resource> {
    let (all, mask) = ((1u64 << nodes) - 1, || 1..1u64 << nodes);
    let open = prop_oneof![3 => Just(all), 1 => mask()];
    let required = prop_oneof![5 => Just(0), 1 => (0..nodes).prop_map(|bit| 1 << bit), 1 => mask()];
    let needs = vec((1..=2 * nodes as u64, vec(0..6u64, nodes)), 1..3);
    let fragmentation = prop_oneof![4 => Just(0), 1 => Just(1)];
    (open, required, needs, vec(mask(), 0..2), fragmentation, option::weighted(0.2, 1..3usize), 1..3usize)
        .prop_map(|(open, required, needs, fixed, fragmentation, sockets, copies)| Resource {
            open,
            required,
            needs,
            fixed,
            fragmentation,
            sockets,
            copies,
        })
}

/// Every choice of one hint from each list, as its intersection and whether it is preferred. Equal partial
/// results are kept once, which changes no outcome.
fn enumerate(machine: &Machine, resources: &[Resource], ranking: Ranking) -> Affinity {
    let nodes = machine.nodes().len();
    let all = (1u64 << nodes) - 1;
    let sockets = |mask: u64| ((mask | mask >> 1) & 0x5555).count_ones() as usize;
    // The mask so far, which is `None` while only wildcards were chosen.
    let mut choices: BTreeSet<(Option<u64>, bool)> = [(None, true)].into();
    let mut target = 0;
    for resource in resources.iter().flat_map(|resource| std::iter::repeat_n(resource, resource.copies)) {
        let (list, width) = (resource.list(nodes), resource.width(nodes));
        let prefers = |hint: u64| {
            hint.count_ones() == width || resource.sockets.is_some_and(|most| sockets(hint) <= most)
        };
        target = target.max(list.iter().map(|hint| hint.count_ones()).min().unwrap_or(0));
        let mut next = BTreeSet::new();
        for &(mask, preferred) in &choices {
            if list.is_empty() {
                next.insert((mask, false));
            }
            for &hint in &list {
                next.insert((
                    Some(mask.unwrap_or(all) & hint),
                    preferred && prefers(hint) && mask.is_none_or(|mask| mask == hint),
                ));
            }
        }
        choices = next;
    }
    let distance = |mask| -> u32 {
        let nodes = set(mask);
        let pairs = nodes.iter().flat_map(|from| nodes.iter().map(move |to| machine.distance(from, to)));
        if ranking == Ranking::Closest { pairs.sum() } else { 0 }
    };
    let candidates = choices.into_iter().map(|(mask, preferred)| (mask.unwrap_or(all), preferred));
    let best = candidates.filter(|&(mask, _)| mask != 0).min_by_key(|&(mask, preferred)| {
        let width = mask.count_ones();
        let by_width = if preferred { (false, width) } else { (width > target, width.abs_diff(target)) };
        (!preferred, by_width, distance(mask), mask)
    });
    let (mask, preferred) = best.unwrap_or((all, false));
    Affinity { nodes: set(mask), preferred }
}

fn small_case() -> impl Strategy<Value = (Machine, Vec<Resource>)> {
    (1..=8usize).prop_flat_map(|nodes| {
        let distances = vec(prop_oneof![Just(10), Just(12), Just(32)], nodes * nodes);
        (distances.prop_map(move |distances| machine(nodes, &distances)), vec(resource(nodes), 0..4))
    })
}

fn large_machine() -> Machine {
    let distance = |pair: u32| {
        [10, 12, 32][usize::from(pair / 64 != pair % 64) + usize::from(pair / 128 != pair % 64 / 2)]
    };
    machine(64, &(0..64 * 64).map(distance).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..ProptestConfig::default() })]

    #[test]
    fn up_to_eight_nodes_the_merge_equals_a_plain_enumeration((machine, resources) in small_case(), closest: bool) {
        let nodes = machine.nodes().len();
        let ranking = if closest { Ranking::Closest } else { Ranking::Lowest };
        let hints: Vec<Hints> = resources.iter().map(|resource| resource.hints(nodes)).collect();
        let copies = hints.iter().zip(&resources);
        let lists: Vec<&Hints> = copies.flat_map(|(hints, resource)| std::iter::repeat_n(hints, resource.copies)).collect();
        let merger = Merger::new(&machine, machine.nodes_of(machine.cpus()), ranking);
        prop_assert_eq!(merger.best_effort(&lists), enumerate(&machine, &resources, ranking));

        for (hints, resource) in hints.iter().zip(&resources) {
            let around_first = resource.list(nodes).into_iter().filter(|mask| mask & 1 == 1);
            prop_assert_eq!(hints.narrowest(&set(1)), around_first.min_by_key(|&mask| (mask.count_ones(), mask)).map(set));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 60, ..ProptestConfig::default() })]

    #[test]
    fn on_64_nodes_every_answer_covers_the_needs_and_one_node_is_found_if_there_is_one(
        needs in vec((prop_oneof![1..16u64, 16..400u64], vec(0..16u64, 64)), 1..4),
        closest: bool,
    ) {
        let machine = large_machine();
        let all = machine.nodes_of(machine.cpus());
        let needs: Vec<Need> = needs.iter().map(|(amount, supplies)| need(*amount, supplies)).collect();
        let hints = Hints { open: all.clone(), width: 1, needs, ..Hints::default() };
        prop_assume!(!hints.is_empty());
        let merger = Merger::new(&machine, all, if closest { Ranking::Closest } else { Ranking::Lowest });

        let single = (0..64).map(|bit| set(1 << bit)).find(|node| hints.accepts(node));
        prop_assert_eq!(merger.preferred(&[&hints], 1), single.clone());
        let merged = merger.best_effort(&[&hints]);
        prop_assert!(hints.accepts(&merged.nodes));
        prop_assert_eq!(merged.preferred, single.is_some());
        // With one need, no narrower set exists than that of the richest nodes.
        if let [need] = &hints.needs[..] {
            let mut supplies: Vec<u64> = merger.nodes().iter().map(|node| need.supply[node]).collect();
            supplies.sort_unstable();
            prop_assert!(supplies.iter().rev().take(merged.nodes.len() - 1).sum::<u64>() < need.amount);
        }
    }
}

#[test]
fn on_64_nodes_the_closest_pair_is_found_at_the_far_end() {
    let machine = large_machine();
    let all = machine.nodes_of(machine.cpus());
    // Only the last socket has both of its nodes free.
    let supplies: Vec<u64> = (0..64).map(|index| u64::from(index % 2 == 0 || index == 63)).collect();
    let hints = Hints { open: all.clone(), width: 2, needs: vec![need(2, &supplies)], ..Hints::default() };
    let preferred = |ranking| Merger::new(&machine, all.clone(), ranking).preferred(&[&hints], usize::MAX);
    assert_eq!(preferred(Ranking::Lowest), Some(set(0b101)));
    assert_eq!(preferred(Ranking::Closest), Some(set(0b11 << 62)));
}
