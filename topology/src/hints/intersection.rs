//! The kubelet's choice when no set is preferred: the best intersection of one hint from each list.
//!
//! Visiting every combination takes up to 255 to the power of the number of lists. Counting them does not. The
//! combinations whose intersection *contains* a set number the product of each list's hints that contain it,
//! and inclusion-exclusion turns that into the number whose intersection *is* the set.

use super::{Hints, Merger};
use crate::{NodeId, NodeSet};

/// The most nodes on which a kubelet starts by default.
pub(super) const MAX_NODES: usize = 8;

/// A number for each set of nodes, by its bitmask. Counts wrap, and are exact for up to 16 lists.
type Counts = Vec<u128>;

/// `lists` must each have a hint, and `merger` at most [`MAX_NODES`] nodes.
pub(super) fn best(merger: &Merger, lists: &[&Hints]) -> Option<NodeSet> {
    let nodes: Vec<NodeId> = merger.nodes.iter().collect();
    let set =
        |mask: usize| (0..nodes.len()).filter(|bit| mask >> bit & 1 == 1).map(|bit| nodes[bit]).collect();
    let sets: Vec<NodeSet> = (0..1 << nodes.len()).map(set).collect();

    let mut combinations: Counts = vec![1; sets.len()];
    let mut target = 0;
    for copies in lists.chunk_by(|a, b| std::ptr::eq(*a, *b)) {
        let mut hints: Counts = sets.iter().map(|nodes| copies[0].accepts(nodes).into()).collect();
        target = target.max(counted(&hints).map(usize::count_ones).min()?);
        fold_supersets(&mut hints, u128::wrapping_add);
        for _ in copies {
            combinations.iter_mut().zip(&hints).for_each(|(all, own)| *all = all.wrapping_mul(*own));
        }
    }
    fold_supersets(&mut combinations, u128::wrapping_sub);

    // The width that the most demanding resource needs is best, then narrower ones, and only then wider ones.
    let widths = counted(&combinations).map(usize::count_ones);
    let width = widths.min_by_key(|&width| (width > target, width.abs_diff(target)))?;
    merger
        .best(counted(&combinations).filter(|mask| mask.count_ones() == width).map(|mask| sets[mask].clone()))
}

/// The bitmasks of the non-empty sets that have a count.
fn counted(counts: &Counts) -> impl Iterator<Item = usize> {
    (1..counts.len()).filter(|&mask| counts[mask] != 0)
}

/// With addition, gives each set the sum over its supersets. Subtraction undoes that.
fn fold_supersets(counts: &mut Counts, combine: impl Fn(u128, u128) -> u128) {
    for bit in 0..counts.len().ilog2() {
        for block in counts.chunks_mut(2 << bit) {
            let (without, with) = block.split_at_mut(1 << bit);
            without.iter_mut().zip(with).for_each(|(count, superset)| *count = combine(*count, *superset));
        }
    }
}
