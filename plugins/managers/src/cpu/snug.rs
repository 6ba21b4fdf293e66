//! The picker of `best-fit`: as few NUMA nodes and L3 caches as will do, and the tightest of those.

use std::cmp::Reverse;

use berth_topology::{CpuSet, Machine, NumaNode};

use super::{CpuManager, Grain};
use crate::CpuOption;

/// What a container would have to put up with on some CPUs, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Blemish {
    None,
    /// It would have halves of cores where it could have whole ones.
    BrokenCores,
    SeveralCaches,
    BrokenCoresInSeveralCaches,
    /// It asks for a thread on each core, and would have some together.
    SharedCores,
}

impl CpuManager {
    /// Takes `count` of `candidates`: from one node if any has them, and else whole nodes until one has the rest. The
    /// lesser `rank` goes first.
    pub(crate) fn gather<R: Ord>(
        &self,
        machine: &Machine,
        candidates: &CpuSet,
        count: usize,
        rank: impl Fn(&NumaNode) -> R,
    ) -> Option<CpuSet> {
        let nodes = machine.nodes().iter().map(|node| (rank(node), &node.cpus & candidates));
        let nodes: Vec<(R, CpuSet)> = nodes.filter(|(_, cpus)| !cpus.is_empty()).collect();
        let is_split = nodes.iter().all(|(_, cpus)| cpus.len() < count);
        let is_even =
            self.has(CpuOption::DistributeAcrossNodes) || self.has(CpuOption::DistributeAcrossCores);
        let snug = || self.fill_tightest(nodes, count, |cpus, count| self.within_node(cpus, count));
        (!is_split || !is_even).then(snug).flatten().or_else(|| self.pick(candidates, count, self.grain()))
    }

    /// Takes `count` of `candidates` in even shares from `nodes`, of which the earlier get what is left over.
    pub(crate) fn deal(&self, nodes: &[&NumaNode], candidates: &CpuSet, count: usize) -> Option<CpuSet> {
        let mut shares: Vec<(CpuSet, usize)> =
            nodes.iter().map(|node| (&node.cpus & candidates, 0)).collect();
        let mut lacking = count;
        while lacking > 0 {
            let before = lacking;
            for (free, share) in &mut shares {
                if lacking >= self.granule && *share + self.granule <= free.len() {
                    (*share, lacking) = (*share + self.granule, lacking - self.granule);
                }
            }
            (lacking < before).then_some(())?;
        }
        shares
            .iter()
            .try_fold(CpuSet::new(), |all, (free, share)| Some(&all | &self.within_node(free, *share)?))
    }

    /// The worst that `count` of one node's `candidates` would come with.
    pub(crate) fn blemish(&self, candidates: &CpuSet, count: usize) -> Blemish {
        if count == 0 {
            return Blemish::None;
        }
        let caches = self.layout.caches.iter().filter(|cache| cache.cpus.overlap(candidates) >= count);
        let least = caches.map(|cache| self.blemish_of(&cache.cores, candidates, count)).min();
        match least {
            Some(blemish) if blemish < Blemish::SeveralCaches => blemish,
            _ => match self.blemish_of(&self.layout.cores, candidates, count) {
                Blemish::None => Blemish::SeveralCaches,
                Blemish::BrokenCores => Blemish::BrokenCoresInSeveralCaches,
                worse => worse,
            },
        }
    }

    fn blemish_of(&self, cores: &[CpuSet], candidates: &CpuSet, count: usize) -> Blemish {
        let whole = || cores.iter().filter(|core| core.is_subset(candidates));
        if self.has(CpuOption::DistributeAcrossCores) {
            return match cores.iter().filter(|core| core.intersects(candidates)).count() {
                touched if touched < count => Blemish::SharedCores,
                _ if whole().count() < count => Blemish::BrokenCores,
                _ => Blemish::None,
            };
        }
        let threads = cores.first().map_or(1, CpuSet::len);
        let is_enough = self.grain() == Grain::Cores
            || whole().map(CpuSet::len).sum::<usize>() + count % threads >= count;
        if is_enough { Blemish::None } else { Blemish::BrokenCores }
    }

    fn within_node(&self, candidates: &CpuSet, count: usize) -> Option<CpuSet> {
        let caches = self.layout.caches.iter().filter(|cache| cache.cpus.intersects(candidates));
        let caches: Vec<((), CpuSet)> = caches.map(|cache| ((), &cache.cpus & candidates)).collect();
        // A thread on each core comes before a common cache.
        let spans = self.has(CpuOption::DistributeAcrossCores)
            && self.blemish(candidates, count) >= Blemish::SeveralCaches;
        let pick = |cpus: &CpuSet, count| self.pick(cpus, count, self.grain());
        (caches.len() > 1 && !spans)
            .then(|| self.fill_tightest(caches, count, pick))
            .flatten()
            .or_else(|| pick(candidates, count))
    }

    /// Takes the largest of `units` whole until one has the rest, which comes from the tightest such.
    fn fill_tightest<R: Ord>(
        &self,
        mut units: Vec<(R, CpuSet)>,
        count: usize,
        pick: impl Fn(&CpuSet, usize) -> Option<CpuSet>,
    ) -> Option<CpuSet> {
        units.sort_by(|(a, own), (b, other)| (a, Reverse(own.len())).cmp(&(b, Reverse(other.len()))));
        let mut taken = CpuSet::new();
        for (position, (_, largest)) in units.iter().enumerate() {
            let lacking = count - taken.len();
            let able: Vec<_> = units[position..].iter().filter(|(_, cpus)| cpus.len() >= lacking).collect();
            let tightest = match able[..] {
                [only] => Some(only),
                _ => able
                    .into_iter()
                    .min_by_key(|(rank, cpus)| (rank, self.blemish(cpus, lacking), cpus.len())),
            };
            if let Some((_, cpus)) = tightest {
                return Some(&taken | &pick(cpus, lacking)?);
            }
            taken |= largest;
        }
        None
    }
}
