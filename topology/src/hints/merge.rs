//! The one set of nodes that all of a container's resources should come from.

use super::search::{BUDGET, Search};
use super::{Hints, PerNode, intersection};
use crate::{Machine, NodeSet};

/// Merges hints as the kubelet's topology manager does.
///
/// Up to 8 nodes every answer is the kubelet's. Beyond that the work is bounded: a preferred set of one node is
/// always found, and a wider one is searched for with a fixed budget and then greedily.
#[derive(Clone, Debug)]
pub struct Merger {
    pub(super) nodes: NodeSet,
    /// By node id: the distance to each other node and back, and to itself once. Empty unless it matters.
    pub(super) round_trips: Vec<PerNode>,
    /// Each node's socket, by position in the machine.
    pub(super) sockets: PerNode,
    pub(super) budget: usize,
}

/// How sets of equally many nodes are ranked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranking {
    /// The lowest bitmask first.
    Lowest,
    /// The lowest mean distance first, and then the lowest bitmask.
    Closest,
}

/// The outcome of a merge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Affinity {
    /// Where the resources should come from.
    pub nodes: NodeSet,
    /// Every resource prefers exactly these nodes.
    pub preferred: bool,
}

impl Merger {
    /// A merger over `nodes` of `machine`.
    pub fn new(machine: &Machine, nodes: NodeSet, ranking: Ranking) -> Self {
        let mut round_trips = Vec::new();
        for from in nodes.iter().filter(|_| ranking == Ranking::Closest) {
            let one_way = |from, to| u64::from(machine.distance(from, to));
            let back = |to| if to == from { 0 } else { one_way(to, from) };
            round_trips.resize(from.0.into(), PerNode::default());
            round_trips.push(PerNode::of(machine, |to| one_way(from, to.id) + back(to.id)));
        }
        let socket =
            |cpus| machine.sockets().iter().position(|socket| socket.cpus.intersects(cpus)).unwrap_or(0);
        let sockets = machine.nodes().iter().fold(PerNode::default(), |mut sockets, node| {
            *sockets.at(node.id) = socket(&node.cpus) as u64;
            sockets
        });
        Self { nodes, round_trips, sockets, budget: BUDGET }
    }

    /// The same with a shorter search for the closest set. Up to 8 nodes that changes nothing.
    pub fn hurried(self) -> Self {
        Self { budget: if self.round_trips.is_empty() { BUDGET } else { BUDGET / 8 }, ..self }
    }

    /// The same without distances, which makes a search far quicker. `None` if it has none.
    pub fn unranked(&self) -> Option<Self> {
        let unranked = || Self {
            nodes: self.nodes.clone(),
            round_trips: Vec::new(),
            sockets: self.sockets.clone(),
            budget: BUDGET,
        };
        (!self.round_trips.is_empty()).then(unranked)
    }

    /// The nodes that it chooses among.
    pub fn nodes(&self) -> &NodeSet {
        &self.nodes
    }

    /// The best set that all `lists` prefer, of at most `max_width` nodes. With no lists that is all nodes.
    pub fn preferred(&self, lists: &[&Hints], max_width: usize) -> Option<NodeSet> {
        let Some(narrowest) = lists.iter().map(|hints| hints.width).max() else {
            return Some(self.nodes.clone());
        };
        let exact = lists.iter().filter(|hints| hints.sockets.is_none()).map(|hints| hints.width);
        let widest = exact.chain([max_width, self.nodes.len()]).min()?;
        let mut search = self.search(lists);
        (narrowest..=widest).find_map(|width| {
            let wider = lists.iter().filter(|hints| hints.width != width);
            let sockets = wider.filter_map(|hints| hints.sockets).min();
            let fits =
                |nodes: &NodeSet| nodes.len() == width && sockets.is_none_or(|most| self.span(nodes) <= most);
            let combined = search.as_mut().and_then(|search| search.best(width, sockets));
            self.best(common_fixed(lists).filter(fits).chain(combined))
        })
    }

    /// The best set, preferred or not.
    pub fn best_effort(&self, lists: &[&Hints]) -> Affinity {
        match self.preferred(lists, usize::MAX) {
            Some(nodes) => Affinity { nodes, preferred: true },
            None => Affinity { nodes: self.fallback(lists), preferred: false },
        }
    }

    /// The best set when none is preferred. Put the list first whose resource can least do without its own nodes.
    pub fn fallback(&self, lists: &[&Hints]) -> NodeSet {
        let lists: Vec<&Hints> = lists.iter().copied().filter(|hints| !hints.is_empty()).collect();
        let nodes = if lists.is_empty() {
            None
        } else if self.nodes.len() <= intersection::MAX_NODES {
            intersection::best(self, &lists)
        } else {
            self.common(&lists).or_else(|| lists[0].narrowest(&NodeSet::new()))
        };
        nodes.unwrap_or_else(|| self.nodes.clone())
    }

    /// The best set that all `lists` accept, unless it is wider than any of them needs by itself.
    pub fn narrow_common(&self, lists: &[&Hints]) -> Option<NodeSet> {
        let widths = distinct(lists).filter_map(|hints| Some(hints.narrowest(&NodeSet::new())?.len()));
        self.common(lists).filter(|nodes| Some(nodes.len()) <= widths.max())
    }

    fn common(&self, lists: &[&Hints]) -> Option<NodeSet> {
        self.best(common_fixed(lists).chain(self.search(lists).and_then(Search::narrowest)))
    }

    /// The narrowest of `sets`, and among those the best ranked.
    pub(super) fn best(&self, sets: impl Iterator<Item = NodeSet>) -> Option<NodeSet> {
        sets.map(|nodes| (nodes.len(), self.distance(&nodes), nodes)).min().map(|(_, _, nodes)| nodes)
    }

    /// The sum of the distances between all ordered pairs of `nodes`, or zero if distances do not count.
    pub(super) fn distance(&self, nodes: &NodeSet) -> u64 {
        let rows = nodes.iter().filter_map(|from| Some((from, self.round_trips.get(usize::from(from.0))?)));
        rows.map(|(from, row)| nodes.iter().take_while(|&to| to <= from).map(|to| row[to]).sum::<u64>()).sum()
    }

    /// The number of sockets that `nodes` are on.
    pub(super) fn span(&self, nodes: &NodeSet) -> usize {
        let mut sockets: Vec<u64> = nodes.iter().map(|node| self.sockets[node]).collect();
        sockets.sort_unstable();
        sockets.dedup();
        sockets.len()
    }

    /// A search among the sets that every list can combine from its open nodes.
    fn search<'a>(&'a self, lists: &[&'a Hints]) -> Option<Search<'a>> {
        let open = lists.iter().fold(self.nodes.clone(), |open, hints| &open & &hints.open);
        let required = lists.iter().map(|hints| &hints.required).collect();
        let needs = distinct(lists).flat_map(|hints| &hints.needs).collect();
        Some(Search::new(&open, required, needs)?.ranked_by(self))
    }
}

/// The fixed hints of any list that all lists accept.
fn common_fixed(lists: &[&Hints]) -> impl Iterator<Item = NodeSet> {
    let fixed = distinct(lists).flat_map(|hints| &hints.fixed);
    fixed.filter(|nodes| distinct(lists).all(|hints| hints.accepts(nodes))).cloned()
}

/// Memory's list is given once for each kind of memory, which matters only to an intersection.
fn distinct<'a>(lists: &[&'a Hints]) -> impl Iterator<Item = &'a Hints> {
    lists.chunk_by(|a, b| std::ptr::eq(*a, *b)).map(|copies| copies[0])
}
