//! Which sets of NUMA nodes can serve a resource, and which set serves several best.
//!
//! The kubelet lists every such set, called a hint, and visits the product of the lists. Here each list is
//! described and never written out, and sets are tried against all resources at once, best first.

mod intersection;
mod merge;
mod search;

use std::ops::Index;

pub use self::merge::{Affinity, Merger, Ranking};
use self::search::Search;
use crate::{Machine, NodeId, NodeSet};

/// The hints of one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// Any subset of these nodes is a hint if it holds `required` and covers all `needs`.
    pub open: NodeSet,
    /// See `open`.
    pub required: NodeSet,
    /// See `open`.
    pub needs: Vec<Need>,
    /// Further hints, which count only exactly as they are.
    pub fixed: Vec<NodeSet>,
    /// Hints of this many nodes are preferred: the fewest that would do on an idle machine.
    pub width: usize,
    /// If set, hints within this many sockets are preferred too.
    pub sockets: Option<usize>,
}

/// An amount, and how much of it each node can give.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    /// The amount.
    pub amount: u64,
    /// What each node has.
    pub supply: PerNode,
}

/// A number for each node, which is zero for those not given one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PerNode(Vec<u64>);

impl Hints {
    /// Whether `nodes` is one of the hints.
    pub fn accepts(&self, nodes: &NodeSet) -> bool {
        let is_combination =
            nodes.is_subset(&self.open) && self.required.is_subset(nodes) && !nodes.is_empty();
        (is_combination && self.needs.iter().all(|need| need.is_met_by(nodes))) || self.fixed.contains(nodes)
    }

    /// Whether there is no hint at all.
    pub fn is_empty(&self) -> bool {
        self.fixed.is_empty() && !self.accepts(&self.open)
    }

    /// The hint with the fewest nodes, and then the lowest, among those that hold all of `containing`.
    pub fn narrowest(&self, containing: &NodeSet) -> Option<NodeSet> {
        let needs = self.needs.iter().collect();
        let combined =
            Search::new(&self.open, &self.required | containing, needs).and_then(Search::narrowest);
        let fixed = self.fixed.iter().filter(|nodes| containing.is_subset(nodes)).cloned();
        fixed.chain(combined).min_by(|a, b| a.len().cmp(&b.len()).then_with(|| a.cmp(b)))
    }

    /// The fewest of `nodes` that cover all `needs`, or the number of `nodes` if not even all do.
    pub fn fewest_nodes(nodes: &NodeSet, needs: &[Need]) -> usize {
        let narrowest =
            Search::new(nodes, NodeSet::new(), needs.iter().collect()).and_then(Search::narrowest);
        narrowest.as_ref().unwrap_or(nodes).len()
    }
}

impl Need {
    /// Whether `nodes` have the amount between them.
    pub(crate) fn is_met_by(&self, nodes: &NodeSet) -> bool {
        self.supply.sum(nodes) >= self.amount
    }
}

impl PerNode {
    /// The total over `nodes`.
    pub fn sum(&self, nodes: &NodeSet) -> u64 {
        nodes.iter().fold(0, |sum, node| sum.saturating_add(self[node]))
    }

    /// A node's number, to change.
    pub fn at(&mut self, node: NodeId) -> &mut u64 {
        let index = usize::from(node.0);
        if self.0.len() <= index {
            self.0.resize(index + 1, 0);
        }
        &mut self.0[index]
    }

    /// A number worked out for each of a machine's nodes.
    pub fn of(machine: &Machine, number: impl Fn(&crate::NumaNode) -> u64) -> Self {
        let mut numbers = Self::default();
        // From the highest id down, so that the numbers are allocated once.
        machine.nodes().iter().rev().for_each(|node| *numbers.at(node.id) = number(node));
        numbers
    }
}

impl Index<NodeId> for PerNode {
    type Output = u64;

    fn index(&self, node: NodeId) -> &u64 {
        self.0.get(usize::from(node.0)).unwrap_or(&0)
    }
}
