//! The kubelet's default picker: whole sockets and nodes, then whole cores, then single threads.

use std::cmp::Reverse;

use berth_topology::CpuSet;

use super::layout::{Cache, Layout, ranked};

/// How the picker goes on once no whole socket or node fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    /// With whole cores, and then the threads of the fullest cores.
    Cores,
    /// First with whole caches and one cache that has the rest, and then likewise.
    Caches,
    /// With each socket's CPUs in rising order, which spreads over cores where siblings are numbered far apart.
    Spread,
    /// From the start with one thread of each core, emptiest first, then with a second, and so on.
    Threads,
}

/// Picks `count` of `candidates`, or all of them if there are fewer.
pub(super) fn pick(layout: &Layout, style: Style, candidates: &CpuSet, count: usize) -> CpuSet {
    let mut basket = Basket { left: candidates.clone(), taken: CpuSet::new(), need: count };
    while style == Style::Threads && basket.need > 0 && !basket.left.is_empty() {
        basket.stage(|basket, left| {
            let mut cores: Vec<&CpuSet> = layout.ranked_inner(left).flat_map(|inner| &inner.cores).collect();
            cores.sort_by_key(|core| Reverse(core.is_subset(candidates)));
            let threads = cores.into_iter().filter_map(|core| (core & left).first());
            basket.take(&threads.take(basket.need).collect());
        });
    }
    // Each stage ranks what is left when it begins, and keeps that order while it takes.
    basket.stage(|basket, left| basket.take_whole(layout.ranked_outer(left)));
    basket.stage(|basket, left| basket.take_whole(layout.ranked_inner(left).map(|inner| &inner.cpus)));
    if style == Style::Spread {
        basket.stage(|basket, left| basket.take_singly(layout.ranked_sockets(left).into_iter()));
    }
    if style == Style::Caches {
        basket.stage(|basket, left| {
            let caches: Vec<&Cache> = layout.ranked_caches(left).collect();
            basket.take_whole(caches.iter().map(|cache| &cache.cpus));
            if let Some(rest) = caches.iter().find_map(|cache| basket.rest_from(cache)) {
                basket.take(&rest);
            }
        });
    }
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

    /// All that is still needed, if the cache's lowest cores have exactly that, or one more than an odd need.
    fn rest_from(&self, cache: &Cache) -> Option<CpuSet> {
        let (mut cpus, mut threads) = (CpuSet::new(), 0);
        for core in cache.cores.iter().filter(|core| core.intersects(&self.left)) {
            if threads >= self.need {
                break;
            }
            threads += core.len();
            cpus |= &(core & &self.left);
        }
        let fits = cpus.len() == self.need || (self.need % 2 == 1 && cpus.len() == self.need + 1);
        fits.then(|| cpus.iter().take(self.need).collect())
    }

    fn take(&mut self, cpus: &CpuSet) {
        self.left -= cpus;
        self.taken |= cpus;
        self.need -= cpus.len();
    }
}
