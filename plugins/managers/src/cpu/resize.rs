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
        let (free, more) = (self.usable(free - &cpus, self.grain()), count - cpus.len());
        let caches = machine.caches().iter().map(|cache| &cache.cpus).filter(|cpus| cpus.intersects(own));
        let nodes: CpuSet =
            machine.nodes().iter().map(|node| &node.cpus).filter(|cpus| cpus.intersects(own)).collect();
        let caches = &nodes & &caches.collect();
        let others = home.nearest(machine, &free, more).into_iter().map(|node| &node.cpus);
        let areas = [&caches, &nodes].into_iter().chain(others).map(|area| area & &free);
        Some(&cpus | &self.fill(areas, more, self.grain())?)
    }

    /// The `count` of `own` that are most worth keeping. It fails only rather than split a sound grant's core.
    pub(crate) fn shrink(
        &self,
        machine: &Machine,
        own: &CpuSet,
        count: usize,
        home: &Home,
    ) -> Option<CpuSet> {
        let (online, sound) = (own & &self.online, own & &self.free(&CpuSet::new()));
        if count > sound.len() {
            let (reserved, offline) = (&online - &sound, own - &online);
            return Some(sound.iter().chain(reserved.iter()).chain(offline.iter()).take(count).collect());
        }
        let keep = |grain| {
            let usable = self.usable(sound.clone(), grain);
            let nodes = home.nearest(machine, &usable, count);
            self.fill(nodes.iter().map(|node| &node.cpus & &usable), count, grain)
        };
        let is_broken = sound != *own || !self.is_whole_cores(own);
        keep(self.grain()).or_else(|| is_broken.then(|| keep(Grain::Threads))?)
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
        (count == 0).then(CpuSet::new)
    }
}
