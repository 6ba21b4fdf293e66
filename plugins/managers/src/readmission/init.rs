//! CPUs for finished init containers, which the kubelet holds for as long as their pods last.
//!
//! They come from the pod's other containers first, as entries of one pod may overlap, and then from free CPUs.
//! Another pod's will not do: the kubelet would return them to the shared pool along with this pod's.

use std::cmp::Reverse;

use berth_topology::{CpuSet, NodeSet};

use super::pod::Pod;
use crate::cpu::Grain;
use crate::{Allocator, CpuOption, Ledger, Role, Scope};

/// The free CPUs, and how many of them can be taken with no harm to any pod.
pub(super) struct Spare {
    cpus: CpuSet,
    limit: usize,
}

impl Spare {
    pub(super) fn new(
        allocator: &Allocator,
        ledger: &Ledger,
        pods: &[Pod],
        whole_cores: Option<usize>,
    ) -> Self {
        let Allocator { cpu, .. } = allocator;
        let cpus = cpu.free(ledger.exclusive_cpus());
        let limit = match whole_cores {
            Some(free) => {
                let demands = pods.iter().flat_map(Pod::containers).map(|spec| cpu.demand(spec.cpu));
                free.saturating_sub(demands.filter(|&count| count <= free).max().unwrap_or(0))
            }
            None => cpus.len().saturating_sub(cpu.has(CpuOption::StrictReservation).into()),
        };
        Self { cpus, limit }
    }
}

impl Pod<'_> {
    /// Enters CPUs for those finished init containers that lack them and can have them. Only if they `may_stray`
    /// are they given nodes where the pod has no CPUs.
    pub(super) fn place_finished(&mut self, spare: &mut Spare, may_stray: bool) {
        let mut lacking = Vec::new();
        let mut sidecars = CpuSet::new();
        for container in self.containers() {
            let count = self.allocator.cpu.demand(container.cpu);
            match self.cpus_of(container) {
                Some(cpus) if container.role == Role::Sidecar => sidecars |= cpus,
                None if count > 0 && self.is_finished(container) => {
                    lacking.push((count, container, sidecars.clone()))
                }
                _ => {}
            }
        }
        lacking.sort_by_key(|&(count, ..)| Reverse(count));
        for (count, container, sidecars) in lacking {
            match self.find_cpus(count, &sidecars, spare, may_stray) {
                Some(cpus) => {
                    spare.limit -= cpus.overlap(&spare.cpus);
                    spare.cpus -= &cpus;
                    self.entries.entry(container.name.clone()).or_default().cpus = Some(cpus);
                }
                // The smaller ones wait, to share what this one gets elsewhere.
                None if !may_stray => return,
                None => {}
            }
        }
    }

    /// `sidecars` are the CPUs of those that would run beside the container if it ran again.
    fn find_cpus(&self, count: usize, sidecars: &CpuSet, spare: &Spare, may_stray: bool) -> Option<CpuSet> {
        let Allocator { machine, cpu, policy, .. } = self.allocator;
        let (own, is_strict) = (self.cpus(), policy.topology.is_strict());
        let (mut own_usable, mut free) = (own.clone(), spare.cpus.clone());
        let nodes =
            if is_strict { self.find_nodes(count, &free, may_stray)? } else { machine.nodes_of(&own) };
        if is_strict {
            let aligned = self.cpus_on(&nodes);
            (own_usable, free) = (&own & &aligned, &free & &aligned);
        }
        // In pod scope the entries must add up to the pod's peak, or the kubelet looks for the rest among free CPUs.
        if is_strict && policy.scope == Scope::Pod {
            own_usable -= sidecars;
        }
        let mut cpus = CpuSet::new();
        let sources = [(&own_usable - sidecars, count), (&own_usable & sidecars, count), (free, spare.limit)];
        for (source, limit) in sources {
            let wanted = (count - cpus.len()).min(source.len()).min(limit);
            cpus |= &cpu.take(machine, &source, wanted, Some(&nodes), Grain::Threads)?;
        }
        // Only a strict topology policy makes the kubelet count an entry's CPUs.
        (cpus.len() == count || !is_strict).then_some(cpus)
    }

    /// Nodes that a strict topology policy accepts for `count` CPUs, with as many of the pod's own as can be.
    fn find_nodes(&self, count: usize, free: &CpuSet, may_stray: bool) -> Option<NodeSet> {
        let Allocator { machine, cpu, policy, .. } = self.allocator;
        let (own, none) = (self.cpus(), CpuSet::new());
        let (home, all) = (machine.nodes_of(&own), &own | free);
        let find = |count, candidates: &CpuSet, required: &CpuSet| {
            self.preferred(&[&cpu.hints(machine, count, candidates, required, Grain::Threads)])
        };
        if policy.scope == Scope::Pod {
            return find(self.peak().cpus, &all, &own).filter(|nodes| may_stray || nodes.is_subset(&home));
        }
        let mut shares: Vec<_> = machine.nodes().iter().map(|node| &node.cpus & &own).collect();
        shares.sort_by_key(|share| Reverse(share.len()));
        let reach = if may_stray { all.clone() } else { &all & &self.cpus_on(&home) };
        find(count, &own, &none)
            .or_else(|| shares.iter().find_map(|share| find(count, &reach, share)))
            .or_else(|| find(count, &reach, &none))
    }

    fn cpus_on(&self, nodes: &NodeSet) -> CpuSet {
        nodes.iter().filter_map(|node| self.allocator.machine.node(node)).map(|node| &node.cpus).collect()
    }
}
