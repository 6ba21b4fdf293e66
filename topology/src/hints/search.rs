//! Finds the best set of a given number of nodes that covers several needs at once.
//!
//! Sets are visited in the order of their bitmasks, and a branch is left as soon as not even the best remaining
//! nodes could cover a need. With one need that never backtracks. With several the problem is NP-hard, so the
//! visits have a budget, after which a greedy answer is improved by swaps.

use super::{Merger, Need};
use crate::{NodeId, NodeSet};

/// More than all sets of all widths on 8 nodes can take, and than one need on 64 nodes.
pub(super) const BUDGET: usize = 8192;

pub(super) struct Search<'a> {
    required: NodeSet,
    /// The nodes to choose from, in rising order. They cover the needs together with the required ones.
    optional: Vec<NodeId>,
    needs: Vec<&'a Need>,
    ranking: Option<&'a Merger>,
    /// For each need, `n` and `k`: the most that `k` of the first `n` optional nodes have. Made on first use.
    bounds: Vec<u64>,
    budget: usize,
}

/// One walk over the sets of one width.
struct Walk {
    chosen: Vec<NodeId>,
    /// What each need still lacks: a row for each depth reached.
    lacking: Vec<u64>,
    max_sockets: Option<usize>,
    best: Option<(u64, NodeSet)>,
}

impl<'a> Search<'a> {
    /// `None` if no subset of `open` holds `required` and covers `needs`.
    pub(super) fn new(open: &NodeSet, required: NodeSet, needs: Vec<&'a Need>) -> Option<Self> {
        let is_possible =
            required.is_subset(open) && !open.is_empty() && needs.iter().all(|need| need.is_met_by(open));
        let optional = is_possible.then(|| (open - &required).iter().collect())?;
        Some(Self { required, optional, needs, ranking: None, bounds: Vec::new(), budget: BUDGET })
    }

    /// Lets the search know of distances and sockets.
    pub(super) fn ranked_by(self, merger: &'a Merger) -> Self {
        Self { ranking: Some(merger), budget: merger.budget, ..self }
    }

    /// The best of the sets with the fewest nodes.
    pub(super) fn narrowest(mut self) -> Option<NodeSet> {
        for width in self.required.len().max(1)..=self.required.len() + self.optional.len() {
            if let Some(nodes) = self.best(width, None) {
                return Some(nodes);
            }
            if self.budget == 0 {
                break;
            }
        }
        Some(self.improve(self.greedy(&self.optional, 0)?, None))
    }

    /// The best set of `width` nodes on at most `max_sockets` sockets.
    pub(super) fn best(&mut self, width: usize, max_sockets: Option<usize>) -> Option<NodeSet> {
        let more = width.checked_sub(self.required.len()).filter(|&more| more <= self.optional.len())?;
        if more > 1 && self.bounds.is_empty() {
            self.bounds = self.tabulate_bounds();
        }
        let lacking =
            self.needs.iter().map(|need| need.amount.saturating_sub(need.supply.sum(&self.required)));
        let mut walk = Walk {
            chosen: self.required.iter().collect(),
            lacking: lacking.collect(),
            max_sockets,
            best: None,
        };
        self.visit(&mut walk, self.optional.len(), more, self.distance(&self.required));

        let walked = walk.best.map(|(_, nodes)| nodes);
        if self.budget > 0 || more <= 1 {
            return walked;
        }
        let greedy =
            self.greedy(&self.on_richest_sockets(max_sockets), width).filter(|nodes| nodes.len() == width);
        let found = walked.into_iter().chain(greedy).filter(|nodes| self.is_within(nodes, max_sockets));
        found
            .map(|nodes| self.improve(nodes, max_sockets))
            .min_by_key(|nodes| (self.distance(nodes), nodes.clone()))
    }

    /// Tries each way to add `more` of the first `limit` optional nodes, and returns whether to go on.
    fn visit(&mut self, walk: &mut Walk, limit: usize, more: usize, distance: u64) -> bool {
        if walk.best.as_ref().is_some_and(|&(best, _)| distance >= best)
            || (walk.max_sockets.is_some()
                && !self.is_within(&walk.chosen.iter().copied().collect(), walk.max_sockets))
        {
            return true;
        }
        let row = walk.lacking.len() - self.needs.len();
        let Some(rest) = more.checked_sub(1) else {
            if walk.lacking[row..].iter().all(|&lacking| lacking == 0) {
                walk.best = Some((distance, walk.chosen.iter().copied().collect()));
            }
            // Without distances the first set found is the lowest, and so the best.
            return walk.best.is_none() || distance > 0;
        };
        for index in rest..limit {
            // A choice of one node is never cut short.
            if walk.chosen.len() + more > self.required.len() + 1 {
                let Some(budget) = self.budget.checked_sub(1) else { return false };
                self.budget = budget;
            }
            let node = self.optional[index];
            let lacks = |need: usize| walk.lacking[row + need].saturating_sub(self.needs[need].supply[node]);
            if (0..self.needs.len()).any(|need| lacks(need) > self.bound(need, index, rest)) {
                continue;
            }
            for (index, need) in self.needs.iter().enumerate() {
                walk.lacking.push(walk.lacking[row + index].saturating_sub(need.supply[node]));
            }
            walk.chosen.push(node);
            let go_on =
                self.visit(walk, index, rest, distance + self.distance_to(node, walk.chosen.iter().copied()));
            walk.chosen.pop();
            walk.lacking.truncate(row + self.needs.len());
            if !go_on {
                return false;
            }
        }
        true
    }

    fn bound(&self, need: usize, first: usize, count: usize) -> u64 {
        let side = self.optional.len();
        if count == 0 { 0 } else { self.bounds[(need * side + first) * side + count] }
    }

    fn tabulate_bounds(&self) -> Vec<u64> {
        let side = self.optional.len();
        let mut bounds = vec![0u64; self.needs.len() * side * side];
        for (need, table) in self.needs.iter().zip(bounds.chunks_mut(side * side)) {
            for first in 1..side {
                let (above, row) = table[(first - 1) * side..].split_at_mut(side);
                let newest = need.supply[self.optional[first - 1]];
                for count in 1..=first {
                    row[count] = above[count].max(above[count - 1].saturating_add(newest));
                }
            }
        }
        bounds
    }

    /// Adds the node of `from` that covers the largest share of what is lacking, until nothing is and the set
    /// has at least `width` nodes.
    fn greedy(&self, from: &[NodeId], width: usize) -> Option<NodeSet> {
        let mut nodes = self.required.clone();
        let mut lacking: Vec<u64> =
            self.needs.iter().map(|need| need.amount.saturating_sub(need.supply.sum(&nodes))).collect();
        while nodes.len() < width.max(1) || lacking.iter().any(|&lacking| lacking > 0) {
            let gain = |node: NodeId| -> f64 {
                let needs = self.needs.iter().zip(&lacking).filter(|&(_, &lacking)| lacking > 0);
                needs.map(|(need, &lacking)| need.supply[node].min(lacking) as f64 / lacking as f64).sum()
            };
            let gains =
                from.iter().rev().filter(|&&node| !nodes.contains(node)).map(|&node| (gain(node), node));
            let (_, node) = gains.max_by(|a, b| a.0.total_cmp(&b.0))?;
            nodes.insert(node);
            for (need, lacking) in self.needs.iter().zip(&mut lacking) {
                *lacking = lacking.saturating_sub(need.supply[node]);
            }
        }
        Some(nodes)
    }

    /// Swaps a node for another that brings the set closer together, for as long as one does, but no more often
    /// than the set has nodes.
    fn improve(&self, mut nodes: NodeSet, max_sockets: Option<usize>) -> NodeSet {
        let swapped =
            |nodes: &NodeSet, out, new| nodes.iter().filter(|&node| node != out).chain([new]).collect();
        for _ in 0..if self.distance(&nodes) == 0 { 0 } else { nodes.len() } {
            let spare: Vec<u64> =
                self.needs.iter().map(|need| need.supply.sum(&nodes) - need.amount).collect();
            let pulls = self.optional.iter().map(|&node| (node, self.distance_to(node, nodes.iter())));
            let (members, others): (Vec<_>, Vec<_>) = pulls.partition(|&(node, _)| nodes.contains(node));
            let mut best: Option<(u64, NodeId, NodeId)> = None;
            for &(out, saved) in &members {
                for &(new, pull) in &others {
                    let added = pull + self.round_trip(new, new) - self.round_trip(new, out);
                    let covers = |(need, &spare): (&&Need, &u64)| {
                        need.supply[out].saturating_sub(need.supply[new]) <= spare
                    };
                    if saved.saturating_sub(added) > best.map_or(0, |(gain, ..)| gain)
                        && self.needs.iter().zip(&spare).all(covers)
                        && (max_sockets.is_none() || self.is_within(&swapped(&nodes, out, new), max_sockets))
                    {
                        best = Some((saved - added, out, new));
                    }
                }
            }
            let Some((_, out, new)) = best else { break };
            nodes = swapped(&nodes, out, new);
        }
        nodes
    }

    /// The optional nodes on the `count` sockets that have most of the first need, required sockets first.
    fn on_richest_sockets(&self, count: Option<usize>) -> Vec<NodeId> {
        let (Some(count), Some(merger), Some(need)) = (count, self.ranking, self.needs.first()) else {
            return self.optional.clone();
        };
        let mut sockets: std::collections::BTreeMap<u64, (bool, u64)> = Default::default();
        for node in self.required.iter().chain(self.optional.iter().copied()) {
            let (is_required, supply) = sockets.entry(merger.sockets[node]).or_default();
            *is_required |= self.required.contains(node);
            *supply = supply.saturating_add(need.supply[node]);
        }
        let mut sockets: Vec<_> = sockets.into_iter().collect();
        sockets.sort_by_key(|&(_, worth)| std::cmp::Reverse(worth));
        let is_rich =
            |node: &NodeId| sockets.iter().take(count).any(|&(socket, _)| socket == merger.sockets[*node]);
        self.optional.iter().copied().filter(is_rich).collect()
    }

    fn is_within(&self, nodes: &NodeSet, max_sockets: Option<usize>) -> bool {
        self.ranking.zip(max_sockets).is_none_or(|(merger, most)| merger.span(nodes) <= most)
    }

    fn distance(&self, nodes: &NodeSet) -> u64 {
        self.ranking.map_or(0, |merger| merger.distance(nodes))
    }

    fn distance_to(&self, node: NodeId, others: impl Iterator<Item = NodeId>) -> u64 {
        let row = self.ranking.and_then(|merger| merger.round_trips.get(usize::from(node.0)));
        row.map_or(0, |row| others.map(|other| row[other]).sum())
    }

    fn round_trip(&self, from: NodeId, to: NodeId) -> u64 {
        self.distance_to(from, [to].into_iter())
    }
}
