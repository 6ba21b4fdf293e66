//! The CPUs that a running container gains or keeps when its size changes.

use berth_topology::{CpuSet, Machine, NodeSet, NumaNode};
use itertools::Itertools;

use super::{CpuManager, Grain};
use crate::CpuOption;

/// The NUMA nodes that a running container or pod has its resources on.
pub(crate) struct Home {
    pub(crate) cpus: NodeSet,
    pub(crate) memory: NodeSet,
    pub(crate) devices: NodeSet,
}

impl Home {
    /// The nodes that have `candidates`, nearest first, and among equals those that have most of `count`.
    pub(crate) fn nearest<'a>(
        &self,
        machine: &'a Machine,
        candidates: &CpuSet,
        count: usize,
    ) -> Vec<&'a NumaNode> {
        let all = &(&self.cpus | &self.memory) | &self.devices;
        let rank = |node: &&NumaNode| {
            let is_away = [&self.memory, &self.devices, &self.cpus].map(|nodes| !nodes.contains(node.id));
            let away_from = all.iter().filter(|_| !all.contains(node.id));
            let distance: u64 = away_from.map(|from| u64::from(machine.distance(from, node.id))).sum();
            (is_away, distance, count.saturating_sub(node.cpus.overlap(candidates)))
        };
        let nodes = machine.nodes().iter().filter(|node| node.cpus.intersects(candidates));
        nodes.sorted_by_cached_key(rank).collect()
    }
}

impl CpuManager {
    /// `own` and the nearest of `free`, `count` in all.
    pub(crate) fn grow(
        &self,
        machine: &Machine,
        own: &CpuSet,
        count: usize,
        free: &CpuSet,
        home: &Home,
    ) -> Option<CpuSet> {
        let mut cpus = own.clone();
        if !self.has(CpuOption::DistributeAcrossCores) {
            let siblings = free & &self.layout.cores.iter().filter(|core| core.intersects(own)).collect();
            cpus |= &self.pick(&siblings, siblings.len().min(count - own.len()), Grain::Threads)?;
        }
        if self.has(CpuOption::DistributeAcrossNodes) && machine.nodes_of(own).len() > 1 {
            self.level(machine, &mut cpus, count, free);
        }
        let (free, more) = (self.usable(free - &cpus, self.grain()), count - cpus.len());
        let caches = machine.caches().iter().map(|cache| &cache.cpus).filter(|cpus| cpus.intersects(own));
        let nodes: CpuSet =
            machine.nodes().iter().map(|node| &node.cpus).filter(|cpus| cpus.intersects(own)).collect();
        let caches = &nodes & &caches.collect();
        let others = home.nearest(machine, &free, more).into_iter().map(|node| &node.cpus);
        let areas = [&caches, &nodes].into_iter().chain(others).map(|area| area & &free);
        Some(&cpus | &self.fill(areas, more, self.grain())?)
    }

    /// The `count` of `own` that are most worth keeping. Offline CPUs go first, and then reserved ones. Under
    /// full-pcpus-only it fails if `own` is whole cores and no choice of them adds up.
    pub(crate) fn shrink(
        &self,
        machine: &Machine,
        own: &CpuSet,
        count: usize,
        home: &Home,
    ) -> Option<CpuSet> {
        let online = own & &self.online;
        if count >= online.len() {
            return Some(online.iter().chain((own - &online).iter()).take(count).collect());
        }
        let keep = |grain| {
            let best = self.usable(&online - &self.reserved, grain);
            let nodes = home.nearest(machine, &best, count).into_iter().map(|node| &node.cpus & &best);
            let kept = self.fill(nodes.chain([self.usable(online.clone(), grain)]), count, grain)?;
            let is_spread = self.has(CpuOption::DistributeAcrossNodes);
            let same_nodes = &best & &self.around(machine, &machine.nodes_of(&kept));
            is_spread.then(|| self.pick(&same_nodes, count, grain)).flatten().or(Some(kept))
        };
        keep(self.grain()).or_else(|| (!self.is_whole_cores(&online)).then(|| keep(Grain::Threads))?)
    }

    /// Adds to `cpus` from `free` until each of their nodes has an even share of `count`, as far as it can.
    fn level(&self, machine: &Machine, cpus: &mut CpuSet, count: usize, free: &CpuSet) {
        let nodes = machine.nodes_of(cpus);
        for node in nodes.iter().filter_map(|node| machine.node(node)) {
            let share = count / nodes.len() / self.granule * self.granule;
            let free = self.usable(&(free & &node.cpus) - cpus, self.grain());
            let more = share.saturating_sub(node.cpus.overlap(cpus)).min(count - cpus.len()).min(free.len());
            *cpus |= &self.pick(&free, more, self.grain()).unwrap_or_default();
        }
    }

    /// Takes `count` CPUs from as few of the first `areas` as will do, using up the earlier ones if it can.
    fn fill(&self, areas: impl Iterator<Item = CpuSet>, count: usize, grain: Grain) -> Option<CpuSet> {
        let (mut used_up, mut reach) = (CpuSet::new(), CpuSet::new());
        for area in areas {
            reach |= &area;
            if reach.len() < count {
                used_up.clone_from(&reach);
                continue;
            }
            let rest = self.pick(&(&reach - &used_up), count - used_up.len(), grain);
            // Cores of unequal sizes may add up only if some nearer ones are left out.
            if let Some(cpus) = rest.map(|rest| &rest | &used_up).or_else(|| self.pick(&reach, count, grain))
            {
                return Some(cpus);
            }
        }
        None
    }
}
