//! One pod's admission: container by container, NUMA nodes are chosen and CPUs and memory taken there.

use std::collections::BTreeMap;

use berth_topology::{Affinity, CpuSet, NodeId, NodeSet};

use crate::cpu::Grain;
use crate::explain::{Failure, Problem, Subject};
use crate::ledger::Usage;
use crate::memory::{Amounts, Claim};
use crate::{
    Allocation, Allocator, Charge, ContainerName, ContainerSpec, CpuOption, Grant, Ledger, MemoryKind,
    PodDevices, PodUid, Prediction, Reason, Refusal, Requests, Role, Scope,
};

/// Containers of a Guaranteed pod, to be placed.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    /// The pod. Whatever the ledger has for it and `kept` has not counts as free.
    pub pod: &'a PodUid,
    /// In the order they start. Those with a grant in `kept` are passed over.
    pub containers: &'a [ContainerSpec],
    /// What the pod holds and keeps.
    pub kept: Allocation,
    /// The pod's totals, where `containers` are not all of it.
    pub totals: Option<&'a Requests>,
    /// What the kernel says is free.
    pub free_hugepages: Option<&'a FreeHugepages>,
    /// The devices that the kubelet has given the pod.
    pub devices: Option<&'a PodDevices>,
}

/// Free bytes by node and kind. Pods of other classes map hugepages too, on nodes that only the kernel knows.
pub type FreeHugepages = BTreeMap<(NodeId, MemoryKind), u64>;

/// What is aligned as one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Demand {
    pub(crate) cpus: usize,
    pub(crate) memory: Amounts,
}

pub(crate) struct Admission<'a> {
    pub(crate) allocator: &'a Allocator,
    pub(crate) request: &'a Request<'a>,
    pub(crate) grain: Grain,
    pub(crate) prediction: &'a Prediction,
    /// Of the whole node, with the pod as far as it is placed.
    pub(crate) usage: Usage,
    pod: Allocation,
}

impl<'a> Request<'a> {
    /// A request for a pod that holds nothing, on a node of which only the ledger is known.
    pub fn new(pod: &'a PodUid, containers: &'a [ContainerSpec]) -> Self {
        Self {
            pod,
            containers,
            kept: Allocation::default(),
            totals: None,
            free_hugepages: None,
            devices: None,
        }
    }
}

impl<'a> Admission<'a> {
    pub(crate) fn new(
        allocator: &'a Allocator,
        ledger: &Ledger,
        request: &'a Request<'a>,
        grain: Grain,
    ) -> Self {
        let mut usage = ledger.usage().clone();
        for (&(node, kind), &free) in request.free_hugepages.into_iter().flatten() {
            let unaccounted = allocator.memory.free(&usage, node, kind).saturating_sub(free);
            usage.charge(Charge { node, kind, bytes: unaccounted });
        }
        if let Some(held) = ledger.get(request.pod) {
            usage.subtract(held);
        }
        usage.add(&request.kept);
        Self { allocator, request, grain, prediction: Prediction::NONE, usage, pod: request.kept.clone() }
    }

    pub(crate) fn following(self, prediction: &'a Prediction) -> Self {
        Self { prediction, ..self }
    }

    pub(crate) fn trial(mut self) -> Result<Allocation, Reason> {
        self.place_all().map_err(|failure| failure.problem.reason())?;
        Ok(self.pod)
    }

    pub(crate) fn run(mut self) -> Result<Allocation, Refusal> {
        let Err(failure) = self.place_all() else { return Ok(self.pod) };
        let mut alone = self.alone();
        Err(match alone.place_all() {
            Ok(()) => self.refuse(&failure, true),
            Err(lasting) => self.refuse_for_good(&failure, &alone, &lasting),
        })
    }

    /// The same admission, from its start, on a machine with no other pods.
    pub(crate) fn alone(&self) -> Self {
        let mut usage = Usage::default();
        usage.add(&self.request.kept);
        Self { usage, pod: self.request.kept.clone(), ..*self }
    }

    fn place_all(&mut self) -> Result<(), Failure<'a>> {
        let (allocator, request) = (self.allocator, self.request);
        // An init container passes what it holds only to those after it. Until its turn it counts as lasting.
        let kept: BTreeMap<&ContainerName, usize> =
            request.kept.grants.iter().map(|grant| &grant.container).zip(0..).collect();
        for &at in request.containers.iter().filter_map(|container| kept.get(&container.name)) {
            self.pod.grants[at].role = Role::Sidecar;
        }
        let (mut affinity, mut is_first) = (None, true);
        for container in request.containers {
            if let Some(&at) = kept.get(&container.name) {
                self.pod.grants[at].role = container.role;
                continue;
            }
            if !allocator.pins(container) {
                continue;
            }
            let (subject, demand) = (Subject::Container(&container.name), self.demand(container));
            let failure = |problem| Failure { subject, demand: demand.clone(), problem };
            match allocator.policy.scope {
                Scope::Container => affinity = self.align(subject, &demand).map_err(failure)?,
                Scope::Pod if std::mem::take(&mut is_first) => {
                    let (subject, demand) = (Subject::Pod, self.pod_demand());
                    affinity = self.align(subject, &demand).map_err(|problem| Failure {
                        subject,
                        demand,
                        problem,
                    })?;
                }
                Scope::Pod => {}
            }
            self.place(container, &demand, affinity.as_ref()).map_err(failure)?;
        }
        Ok(())
    }

    /// The CPUs that the next container may be given.
    pub(crate) fn candidates(&self, reusable: &CpuSet) -> CpuSet {
        self.allocator.cpu.usable(self.allocator.cpu.free(&(&self.usage.cpus - reusable)), self.grain)
    }

    /// The pod's CPUs that count towards the subject's demand.
    pub(crate) fn own_cpus(&self, subject: Subject<'_>) -> CpuSet {
        if subject == Subject::Pod { self.pod.cpus() } else { self.pod.reusable_cpus() }
    }

    pub(crate) fn demand(&self, container: &ContainerSpec) -> Demand {
        let memory = if self.allocator.memory.pins() { container.memory.clone() } else { Amounts::new() };
        Demand { cpus: self.allocator.cpu.demand(container.cpu), memory }
    }

    /// The most that the pod's containers hold at one time.
    pub(crate) fn pod_demand(&self) -> Demand {
        let (mut lasting, mut peak) = (Demand::default(), Demand::default());
        for container in self.request.containers {
            let mut running = self.demand(container);
            running.combine(&lasting, u64::saturating_add);
            peak.combine(&running, u64::max);
            if container.role != Role::Init {
                lasting = running;
            }
        }
        if let Some(totals) = self.request.totals {
            let cpus = self.allocator.cpu.demand(totals.cpu.rounded_down());
            let memory = if self.allocator.memory.pins() { totals.memory.clone() } else { Amounts::new() };
            peak.combine(&Demand { cpus, memory }, u64::max);
        }
        peak
    }

    /// Goes on as if the container were placed on `nodes`, if it can be.
    pub(crate) fn assume(&mut self, container: &ContainerSpec, demand: &Demand, nodes: NodeSet) {
        self.place(container, demand, Some(&Affinity { nodes, preferred: false })).ok();
    }

    fn place(
        &mut self,
        container: &ContainerSpec,
        demand: &Demand,
        affinity: Option<&Affinity>,
    ) -> Result<(), Problem> {
        let Allocator { machine, memory, .. } = self.allocator;
        let near = affinity.map(|affinity| &affinity.nodes).filter(|nodes| !nodes.is_empty());
        let cpus = if demand.cpus > 0 { self.take_cpus(demand.cpus, near)? } else { CpuSet::new() };
        let mut mems = NodeSet::new();
        if !demand.memory.is_empty() {
            let reusable =
                |nodes: &NodeSet, kind| self.own_bytes(Subject::Container(&container.name), nodes, kind);
            let claim = Claim { amounts: &demand.memory, usage: &self.usage, reusable: &reusable };
            let preferred = affinity.is_some_and(|affinity| affinity.preferred);
            mems = memory.choose(machine, &claim, near, preferred).map_err(Problem::Memory)?;
        }
        // Only init containers pass charges on, so the pod's other grants need not be counted again.
        let inits = |pod: &Allocation| Allocation {
            grants: pod.grants.iter().filter(|grant| grant.role == Role::Init).cloned().collect(),
        };
        let before = inits(&self.pod);
        let charges = memory.charge(&self.usage, &mut self.pod, &mems, &demand.memory);
        let grant = Grant { container: container.name.clone(), role: container.role, cpus, mems, charges };
        let mut changed = inits(&self.pod);
        changed.grants.push(grant.clone());
        self.usage.subtract(&before);
        self.usage.add(&changed);
        self.pod.grants.push(grant);
        Ok(())
    }

    fn take_cpus(&self, count: usize, near: Option<&NodeSet>) -> Result<CpuSet, Problem> {
        let Allocator { machine, cpu, .. } = self.allocator;
        let candidates = self.candidates(&self.pod.reusable_cpus());
        if cpu.has(CpuOption::FullCores) {
            if !count.is_multiple_of(cpu.granule()) {
                return Err(Problem::PartOfCore);
            }
            let available = cpu.free_of_system(&self.usage.cpus).len();
            if available < count {
                return Err(Problem::TooFewCores { available });
            }
        }
        match cpu.take(machine, &candidates, count, near, self.grain) {
            Some(cpus) if cpu.empties_pool(&(&self.usage.cpus | &cpus)) => Err(Problem::LastCpu),
            Some(cpus) => Ok(cpus),
            None => Err(self.too_few(candidates.len())),
        }
    }

    pub(crate) fn too_few(&self, available: usize) -> Problem {
        match self.grain {
            Grain::Cores => Problem::TooFewCores { available },
            Grain::Threads => Problem::TooFewCpus { available },
        }
    }

    /// The pod's bytes on exactly `nodes` that count towards the subject's demand.
    pub(crate) fn own_bytes(&self, subject: Subject<'_>, nodes: &NodeSet, kind: MemoryKind) -> u64 {
        let counts =
            |grant: &&Grant| grant.mems == *nodes && (subject == Subject::Pod || grant.role == Role::Init);
        self.pod.grants.iter().filter(counts).fold(0, |sum, grant| sum.saturating_add(grant.bytes(kind)))
    }
}

impl Demand {
    fn combine(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        self.cpus = usize::try_from(combine(self.cpus as u64, other.cpus as u64)).unwrap_or(usize::MAX);
        for (&kind, &bytes) in &other.memory {
            let own = self.memory.entry(kind).or_default();
            *own = combine(*own, bytes);
        }
    }
}
