//! One pod's entries, and the kubelet's verdict on them.

use std::collections::BTreeMap;

use berth_topology::{CpuSet, Hints, NodeSet};

use super::{Entry, Obstacle, Resident};
use crate::admission::{Admission, Demand};
use crate::cpu::Grain;
use crate::memory::Claim;
use crate::{
    Allocation, Allocator, ContainerName, ContainerSpec, CpuPolicy, Grant, Ledger, MemoryKind, PodClasses,
    Request, Role, Scope, TopologyPolicy,
};

pub(super) struct Pod<'a> {
    pub(super) allocator: &'a Allocator,
    pub(super) resident: &'a Resident,
    pub(super) entries: BTreeMap<ContainerName, Entry>,
    /// What berth holds, and memory nodes for the containers that had none.
    allocation: Allocation,
}

impl<'a> Pod<'a> {
    /// Enters all but the CPUs of finished init containers, and adds the pod to `ledger`.
    pub(super) fn as_it_stands(
        allocator: &'a Allocator,
        ledger: &mut Ledger,
        resident: &'a Resident,
    ) -> Result<Self, Obstacle> {
        let allocation = resident.allocation.clone();
        ledger.insert(resident.spec.uid.clone(), allocation.clone());
        let mut pod = Self { allocator, resident, entries: BTreeMap::new(), allocation };
        pod.enter_all(ledger)?;
        Ok(pod)
    }

    /// The containers that the kubelet's managers look at.
    pub(super) fn containers(&self) -> &'a [ContainerSpec] {
        let spec = &self.resident.spec;
        if spec.is_pinnable() { &spec.containers } else { &[] }
    }

    pub(super) fn is_finished(&self, container: &ContainerSpec) -> bool {
        container.role == Role::Init && self.resident.allocation.grant(&container.name).is_none()
    }

    pub(super) fn cpus_of(&self, container: &ContainerSpec) -> Option<&CpuSet> {
        self.entries.get(&container.name)?.cpus.as_ref()
    }

    pub(super) fn cpus(&self) -> CpuSet {
        self.entries.values().filter_map(|entry| entry.cpus.as_ref()).collect()
    }

    /// The most that the pod's containers hold at one time.
    pub(super) fn peak(&self) -> Demand {
        let request = Request::new(&self.resident.spec.uid, self.containers());
        Admission::new(
            &self.allocator.for_pod(PodClasses::NONE),
            &Ledger::default(),
            &request,
            Grain::Threads,
        )
        .pod_demand()
    }

    /// What the kubelet would hold for the pod.
    pub(super) fn holdings(&self) -> Allocation {
        let finished = self.containers().iter().filter(|container| self.is_finished(container));
        let grants = finished.filter_map(|container| {
            let (cpus, mems) = (self.cpus_of(container)?.clone(), NodeSet::new());
            Some(Grant {
                container: container.name.clone(),
                role: Role::Init,
                cpus,
                mems,
                charges: Vec::new(),
            })
        });
        Allocation { grants: self.allocation.grants.iter().cloned().chain(grants).collect() }
    }

    /// Admits the pod as the kubelet would. `whole_cores` is what it finds free under `full-pcpus-only`.
    pub(super) fn readmit(&self, whole_cores: Option<usize>) -> Result<(), Obstacle> {
        let Allocator { machine, cpu, policy, .. } = self.allocator;
        let threads = machine.cpus().len() / machine.cores().len();
        for spec in self.containers() {
            let (container, asked) = (spec.name.clone(), cpu.demand(spec.cpu));
            let held = self.cpus_of(spec).map_or(0, CpuSet::len);
            match whole_cores {
                Some(_) if !asked.is_multiple_of(threads) => {
                    return Err(Obstacle::PartOfCore { container, asked, threads });
                }
                Some(free) if asked > free => return Err(Obstacle::TooFewCores { container, asked, free }),
                _ if held == asked || !self.allocator.policy.topology.is_strict() => {}
                _ if self.is_finished(spec) => return Err(Obstacle::InitHasNoRoom(container, asked)),
                _ => return Err(Obstacle::Resized { container, held, asked }),
            }
        }
        if self.allocator.policy.topology.is_strict() && !self.is_aligned() {
            return Err(Obstacle::Misaligned(policy.topology));
        }
        Ok(())
    }

    /// The nodes that the topology policy would accept for all of `hints`.
    pub(super) fn preferred(&self, hints: &[&Hints]) -> Option<NodeSet> {
        let Allocator { policy, merger, .. } = self.allocator;
        merger.preferred(hints, if policy.topology == TopologyPolicy::SingleNode { 1 } else { usize::MAX })
    }

    fn is_aligned(&self) -> bool {
        let Allocator { machine, cpu, policy, .. } = self.allocator;
        let accepts = |demand: Demand, cpus: &CpuSet, entry: Option<&Entry>| {
            let cpus = (demand.cpus > 0).then(|| cpu.hints(machine, demand.cpus, cpus, cpus, Grain::Threads));
            // Memory has a say only if the entry is exactly what is asked for, and then it prefers its own nodes.
            let memory =
                entry.filter(|entry| !entry.bytes.is_empty() && entry.bytes == demand.memory).map(|entry| {
                    Hints { fixed: vec![entry.mems.clone()], width: entry.mems.len(), ..Hints::default() }
                });
            self.preferred(&memory.iter().chain(&cpus).collect::<Vec<_>>()).is_some()
        };
        let mut entries =
            self.containers().iter().filter_map(|spec| Some((spec, self.entries.get(&spec.name)?)));
        match policy.scope {
            Scope::Container => entries.all(|(spec, entry)| {
                let demand = Demand { cpus: cpu.demand(spec.cpu), memory: spec.memory.clone() };
                accepts(demand, &entry.cpus.clone().unwrap_or_default(), Some(entry))
            }),
            // The kubelet compares the pod's memory with that of its first container alone.
            Scope::Pod => accepts(self.peak(), &self.cpus(), entries.next().map(|(_, entry)| entry)),
        }
    }

    fn enter_all(&mut self, ledger: &mut Ledger) -> Result<(), Obstacle> {
        let (finished, present): (Vec<_>, Vec<_>) =
            self.containers().iter().partition(|container| self.is_finished(container));
        for container in present {
            let cpus = self.enter_cpus(container, ledger)?;
            let memory = self.enter_memory(container, ledger)?;
            self.entries.insert(container.name.clone(), Entry { cpus, ..memory });
        }
        // A block of no bytes is what the kubelet leaves of an init container whose memory was all taken over. It
        // spares the container a new allocation, and on its pod's nodes it changes no group.
        let last = self.containers().last().and_then(|container| self.entries.get(&container.name));
        if let Some(mems) = last.map(|entry| entry.mems.clone()).filter(|mems| !mems.is_empty()) {
            let entry = Entry { cpus: None, mems, bytes: [(MemoryKind::Ordinary, 0)].into() };
            self.entries.extend(finished.iter().map(|container| (container.name.clone(), entry.clone())));
        }
        Ok(())
    }

    fn enter_cpus(&self, container: &ContainerSpec, ledger: &Ledger) -> Result<Option<CpuSet>, Obstacle> {
        let Allocator { cpu, .. } = self.allocator;
        let name = &container.name;
        let allocatable = self.allocator.allocatable_cpus();
        let held = self.allocation.grant(name).map(|grant| &grant.cpus).filter(|cpus| !cpus.is_empty());
        match held {
            _ if self.allocator.policy.cpu == CpuPolicy::None => Ok(None),
            None if cpu.demand(container.cpu) > 0 => Err(Obstacle::Unpinned(name.clone())),
            Some(cpus) if !cpus.is_subset(&allocatable) => {
                Err(Obstacle::CpusUnavailable(name.clone(), cpus - &allocatable))
            }
            Some(_) if cpu.empties_pool(ledger.exclusive_cpus()) => Err(Obstacle::NoSharedPool),
            _ => Ok(held.cloned()),
        }
    }

    fn enter_memory(&mut self, container: &ContainerSpec, ledger: &mut Ledger) -> Result<Entry, Obstacle> {
        let Allocator { machine, memory, .. } = self.allocator;
        let name = &container.name;
        if !memory.pins() || container.memory.is_empty() {
            return Ok(Entry::default());
        }
        let grant = match self.allocation.grant(name).filter(|grant| !grant.mems.is_empty()) {
            Some(grant) => grant.clone(),
            None => self.bind(container, ledger).ok_or_else(|| Obstacle::Unbound(name.clone()))?,
        };
        let mut groups = ledger.usage().groups.keys();
        if let Some(other) = groups.find(|&other| *other != grant.mems && other.intersects(&grant.mems)) {
            return Err(Obstacle::GroupsOverlap(name.clone(), grant.mems, other.clone()));
        }
        let mut bytes = container.memory.clone();
        for (&kind, bytes) in &mut bytes {
            let offers = |node| match kind {
                MemoryKind::Ordinary => machine.node(node).is_some(),
                MemoryKind::Hugepages(size) => {
                    machine.node(node).is_some_and(|n| n.hugepages.contains_key(&size))
                }
            };
            if !grant.mems.iter().all(offers) {
                return Err(Obstacle::MemoryUnavailable(name.clone(), kind, grant.mems));
            }
            if container.role == Role::Init {
                *bytes = grant.bytes(kind);
            }
        }
        Ok(Entry { cpus: None, mems: grant.mems, bytes })
    }

    /// Sets memory aside for a container that runs with none. The kubelet binds it only when it next starts.
    fn bind(&mut self, container: &ContainerSpec, ledger: &mut Ledger) -> Option<Grant> {
        let Allocator { machine, memory, .. } = self.allocator;
        let name = &container.name;
        let cpus = self.allocation.grant(name).map(|grant| grant.cpus.clone()).unwrap_or_default();
        let near = Some(machine.nodes_of(&cpus)).filter(|nodes| !nodes.is_empty());
        let claim = Claim { amounts: &container.memory, usage: ledger.usage(), reusable: &|_, _| 0 };
        let choose = |near| memory.choose(machine, &claim, near, false).ok();
        let mems = choose(near.as_ref()).or_else(|| choose(None))?;
        let charges = memory.charge(ledger.usage(), &mut Allocation::default(), &mems, &container.memory);
        let grant = Grant { container: name.clone(), role: container.role, cpus, mems, charges };
        self.allocation.grants.retain(|grant| grant.container != *name);
        self.allocation.grants.push(grant.clone());
        ledger.insert(self.resident.spec.uid.clone(), self.allocation.clone());
        Some(grant)
    }
}
