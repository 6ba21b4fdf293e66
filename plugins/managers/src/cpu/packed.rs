//! The kubelet's default picker: whole sockets and nodes, then whole cores, then single threads.

use berth_topology::CpuSet;

use super::layout::{Layout, ranked};

/// Picks `count` of `candidates`, or all of them if there are fewer.
pub(super) fn pick(layout: &Layout, candidates: &CpuSet, count: usize) -> CpuSet {
    let mut basket = Basket { left: candidates.clone(), taken: CpuSet::new(), need: count };
    // Each stage ranks what is left when it begins, and keeps that order while it takes.
    basket.stage(|basket, left| {
        basket.take_whole(ranked(&layout.outer, left, |outer| &outer.cpus).map(|outer| &outer.cpus));
    });
    basket.stage(|basket, left| basket.take_whole(layout.ranked_inner(left).map(|inner| &inner.cpus)));
    basket.stage(|basket, left| basket.take_whole(layout.ranked_inner(left).flat_map(|inner| &inner.cores)));
    basket.stage(|basket, left| {
        let cores = layout.ranked_inner(left).flat_map(|inner| ranked(&inner.cores, left, |core| core));
        basket.take_singly(cores);
    });
    basket.taken
}

struct Basket {
    left: CpuSet,
    taken: CpuSet,
    need: usize,
}

impl Basket {
    fn stage(&mut self, run: impl FnOnce(&mut Self, &CpuSet)) {
        if self.need > 0 {
            let left = self.left.clone();
            run(self, &left);
        }
    }

    /// Takes each unit that is wholly free and no larger than the need.
    fn take_whole<'a>(&mut self, units: impl Iterator<Item = &'a CpuSet>) {
        for unit in units {
            if unit.is_subset(&self.left) && unit.len() <= self.need {
                self.take(unit);
            }
            if self.need == 0 {
                break;
            }
        }
    }

    /// Takes CPUs in rising order from one unit after another.
    fn take_singly<'a>(&mut self, units: impl Iterator<Item = &'a CpuSet>) {
        for unit in units {
            self.take(&(unit & &self.left).iter().take(self.need).collect());
            if self.need == 0 {
                break;
            }
        }
    }

    fn take(&mut self, cpus: &CpuSet) {
        self.left -= cpus;
        self.taken |= cpus;
        self.need -= cpus.len();
    }
}
