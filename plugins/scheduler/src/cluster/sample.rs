//! How many nodes with room are enough to choose from.
//!
//! kube-scheduler stops looking once enough nodes pass its own filters. It cannot do that here, since berth might turn
//! all of those down, so it offers every node and the extender stops in its place, by the same rule.

const FEWEST_NODES: usize = 100;
const LEAST_ADAPTIVE_PERCENTAGE: usize = 5;

#[derive(Debug)]
pub(super) struct Sample {
    /// As `percentageOfNodesToScore`: with 0 it falls as the cluster grows.
    percentage: usize,
    /// Where the next search begins, so that every node has its turn.
    start: usize,
}

impl Sample {
    pub(super) fn new(percentage: u8) -> Self {
        Self { percentage: percentage.into(), start: 0 }
    }

    /// Shows `nodes` to `passes` until enough count as passed, or none is left.
    pub(super) fn take<T>(&mut self, nodes: &[T], mut passes: impl FnMut(&T) -> bool) {
        let percentage = match self.percentage {
            0 => 50usize.saturating_sub(nodes.len() / 125).max(LEAST_ADAPTIVE_PERCENTAGE),
            stated => stated,
        };
        let mut lacking = (nodes.len() * percentage / 100).max(FEWEST_NODES);
        let start = if lacking < nodes.len() { self.start % nodes.len() } else { 0 };
        let (last, first) = nodes.split_at(start);
        for (seen, node) in (1..).zip(first.iter().chain(last)) {
            lacking -= usize::from(passes(node));
            if lacking == 0 {
                self.start = start + seen;
                return;
            }
        }
    }
}
