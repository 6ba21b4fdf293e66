//! The picker of `distribute-cpus-across-numa`: even shares from the fewest nodes that can give them.
//!
//! Among the ways to do that it takes the one that leaves the nodes most evenly filled. The kubelet measures this
//! by the standard deviation of their free CPUs. Their sum is the same for every way, so the sum of their squares
//! gives the same order.

use std::cmp::Reverse;

use berth_topology::CpuSet;
use itertools::Itertools;

use super::layout::Layout;
use super::packed::{self, Style};

/// Up to this many nodes every way is tried in the kubelet's order, which decides ties.
const EXHAUSTIVE_NODES: usize = 8;

/// Picks `count` of `candidates` in multiples of `granule` from each node, if there is a way.
pub(super) fn pick(layout: &Layout, candidates: &CpuSet, count: usize, granule: usize) -> Option<CpuSet> {
    if !count.is_multiple_of(granule) {
        return None;
    }
    let nodes: Vec<CpuSet> =
        layout.ranked_nodes(candidates).into_iter().map(|node| node & candidates).collect();
    let split = Split { free: nodes.iter().map(CpuSet::len).collect(), count, granule };
    let (share, amounts) = split.best()?;

    let mut taken = CpuSet::new();
    for (node, amount) in amounts {
        // The share is packed as one piece, and each granule of the leftover by itself.
        for piece in [share].into_iter().chain(std::iter::repeat_n(granule, (amount - share) / granule)) {
            taken |= &packed::pick(layout, Style::Cores, &(&nodes[node] - &taken), piece);
        }
    }
    Some(taken)
}

/// Nodes are known by their position in `free`.
struct Split {
    free: Vec<usize>,
    count: usize,
    granule: usize,
}

impl Split {
    /// The even share, and what each chosen node gives in all.
    fn best(&self) -> Option<(usize, Vec<(usize, usize)>)> {
        // If any set of a size will do, the one of the freest nodes will.
        let freest: Vec<usize> =
            (0..self.free.len()).sorted_by_key(|&node| Reverse(self.free[node])).collect();
        let size = (1..=freest.len().min(self.count / self.granule))
            .find(|&size| self.qualifies(&freest[..size]))?;
        let share = self.share(size);

        let mut best: Option<(usize, Vec<(usize, usize)>)> = None;
        let mut amounts = Vec::new();
        let mut consider = |members: &[usize], takers: &[usize]| {
            let Some(evenness) = self.deal(members, takers, &mut amounts) else { return };
            if best.as_ref().is_none_or(|&(best, _)| evenness > best) {
                best = Some((evenness, amounts.clone()));
            }
        };
        let has_more = |node: &usize| self.free[*node] >= share + self.granule;
        let has_leftover = share * size < self.count;
        if self.free.len() > EXHAUSTIVE_NODES {
            let takers: Vec<usize> = freest[..size].iter().copied().filter(has_more).collect();
            (0..=takers.len()).rev().for_each(|first| consider(&freest[..size], &takers[..first]));
        } else {
            for members in (0..self.free.len()).combinations(size).filter(|members| self.qualifies(members)) {
                let able: Vec<usize> =
                    members.iter().copied().filter(|node| has_leftover && has_more(node)).collect();
                for takers in (0..=able.len()).rev().flat_map(|size| able.iter().copied().combinations(size))
                {
                    consider(&members, &takers);
                }
            }
        }
        Some((share, best?.1))
    }

    fn share(&self, nodes: usize) -> usize {
        self.count / nodes / self.granule * self.granule
    }

    fn qualifies(&self, members: &[usize]) -> bool {
        let share = self.share(members.len());
        let granules: usize = members.iter().map(|&node| self.free[node] / self.granule).sum();
        granules * self.granule >= self.count && members.iter().all(|&node| self.free[node] >= share)
    }

    /// Gives each member its share and deals the leftover to `takers` in turn. Returns by how much that lowers the
    /// sum of squares, or `None` if the takers run out.
    fn deal(&self, members: &[usize], takers: &[usize], amounts: &mut Vec<(usize, usize)>) -> Option<usize> {
        let share = self.share(members.len());
        amounts.clear();
        amounts.extend(members.iter().map(|&node| (node, share)));
        let mut leftover = self.count - share * members.len();
        while leftover > 0 {
            let before = leftover;
            for (node, amount) in amounts.iter_mut().filter(|(node, _)| takers.contains(node)) {
                if leftover > 0 && *amount + self.granule <= self.free[*node] {
                    *amount += self.granule;
                    leftover -= self.granule;
                }
            }
            if leftover == before {
                return None;
            }
        }
        Some(amounts.iter().map(|&(node, amount)| amount * (2 * self.free[node] - amount)).sum())
    }
}
