//! One pod's admission: container by container, NUMA nodes are chosen and CPUs and memory taken there.

use std::collections::BTreeMap;

use berth_topology::{Affinity, CpuSet, NodeId, NodeSet};

use crate::best_fit::Aim;
use crate::cpu::Grain;
use crate::explain::{Failure, Problem, Subject};
use crate::ledger::Usage;
use crate::memory::{Amounts, Claim};
use crate::{
    Allocation, Allocator, Charge, ContainerName, ContainerSpec, CpuOption, Grant, Ledger, MemoryKind,
    Placement, PodAllocator, PodDevices, PodUid, Prediction, Reason, Refusal, Requests, Role, Scope,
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
    pub(crate) allocators: &'a PodAllocator<'a>,
    /// That of the container whose turn it is.
    pub(crate) allocator: &'a Allocator,
    pub(crate) request: &'a Request<'a>,
    coarsest: Grain,
    /// Of that container.
    pub(crate) grain: Grain,
    pub(crate) prediction: &'a Prediction,
    /// It only asks whether the pod fits, so `best-fit` need not find the closest nodes.
    pub(crate) is_rough: bool,
    /// Of the whole node, with the pod as far as it is placed.
    pub(crate) usage: Usage,
    pod: Allocation,
}

/// The NUMA nodes that have been chosen for a container, or for its pod.
#[derive(Clone)]
enum Choice {
    /// With none, each manager chooses for itself.
    Kubelet(Option<Affinity>),
    BestFit(Aim),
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
        allocators: &'a PodAllocator<'a>,
        ledger: &Ledger,
        request: &'a Request<'a>,
        coarsest: Grain,
    ) -> Self {
        let (allocator, mut usage) = (allocators.first(), ledger.usage().clone());
        for (&(node, kind), &free) in request.free_hugepages.into_iter().flatten() {
            let unaccounted = allocator.memory.free(&usage, node, kind).saturating_sub(free);
            usage.charge(Charge { node, kind, bytes: unaccounted });
        }
        if let Some(held) = ledger.get(request.pod) {
            usage.subtract(held);
        }
        usage.add(&request.kept);
        let (grain, pod) = (allocator.cpu.grain_up_to(coarsest), request.kept.clone());
        Self {
            allocators,
            allocator,
            request,
            coarsest,
            grain,
            prediction: Prediction::NONE,
            is_rough: false,
            usage,
            pod,
        }
    }

    /// Goes on under a container's class.
    pub(crate) fn turn_to(&mut self, container: &ContainerName) {
        self.allocator = self.allocators.of(container);
        self.grain = self.allocator.cpu.grain_up_to(self.coarsest);
    }

    /// Whether a container is of the class whose turn it is. Pod scope aligns those as one.
    pub(crate) fn is_peer(&self, container: &ContainerName) -> bool {
        self.allocators.of(container).class.name == self.allocator.class.name
    }

    pub(crate) fn following(self, prediction: &'a Prediction) -> Self {
        Self { prediction, ..self }
    }

    pub(crate) fn trial(mut self) -> Result<Allocation, Reason> {
        self.place_all().map_err(|failure| failure.problem.reason())?;
        Ok(self.pod)
    }

    pub(crate) fn run(mut self, ledger: &Ledger) -> Result<Allocation, Refusal> {
        let Err(failure) = self.place_all() else { return Ok(self.pod) };
        let mut alone = self.alone();
        Err(match alone.place_all() {
            Ok(()) => {
                self.refuse(&failure, true, &|it| self.is_admitted_after(it, failure.subject, Some(ledger)))
            }
            Err(lasting) => self.refuse_for_good(ledger, &failure, &alone, &lasting),
        })
    }

    /// The same admission, from its start, on a machine with no other pods.
    pub(crate) fn alone(&self) -> Self {
        let mut usage = Usage::default();
        usage.add(&self.request.kept);
        Self { usage, pod: self.request.kept.clone(), is_rough: true, ..*self }
    }

    fn place_all(&mut self) -> Result<(), Failure<'a>> {
        let request = self.request;
        // An init container passes what it holds only to those after it. Until its turn it counts as lasting.
        let kept: BTreeMap<&ContainerName, usize> =
            request.kept.grants.iter().map(|grant| &grant.container).zip(0..).collect();
        for &at in request.containers.iter().filter_map(|container| kept.get(&container.name)) {
            self.pod.grants[at].role = Role::Sidecar;
        }
        self.refuse_parts_of_cores(&kept)?;
        let mut by_class: BTreeMap<&str, Choice> = BTreeMap::new();
        for container in request.containers {
            if let Some(&at) = kept.get(&container.name) {
                self.pod.grants[at].role = container.role;
                continue;
            }
            self.turn_to(&container.name);
            let allocator = self.allocator;
            if !allocator.pins(container) {
                continue;
            }
            let (subject, demand) = (Subject::Container(&container.name), self.demand(container));
            let failure = |problem| Failure { subject, demand: demand.clone(), problem };
            let choice = match (allocator.policy.scope, by_class.get(allocator.class.name.as_str())) {
                (Scope::Container, _) => self.choose(subject, &demand).map_err(failure)?,
                (Scope::Pod, Some(earlier)) => earlier.clone(),
                (Scope::Pod, None) => {
                    let (subject, demand) = (Subject::Pod, self.pod_demand());
                    let choice = self.choose(subject, &demand).map_err(|problem| Failure {
                        subject,
                        demand,
                        problem,
                    })?;
                    by_class.entry(&allocator.class.name).or_insert(choice).clone()
                }
            };
            let choice = match choice {
                Choice::BestFit(pod) if allocator.policy.scope == Scope::Pod => {
                    Choice::BestFit(self.beside_own_devices(subject, &demand, pod))
                }
                own => own,
            };
            self.place(container, &demand, &choice).map_err(failure)?;
        }
        Ok(())
    }

    /// `best-fit` would find no node for such a container, and blame the topology.
    fn refuse_parts_of_cores(&mut self, kept: &BTreeMap<&ContainerName, usize>) -> Result<(), Failure<'a>> {
        for container in
            self.request.containers.iter().filter(|container| !kept.contains_key(&container.name))
        {
            let allocator = self.allocators.of(&container.name);
            if allocator.placement() == Placement::BestFit
                && allocator.cpu.is_part_of_core(allocator.cpu.demand(container.cpu))
            {
                self.turn_to(&container.name);
                let (subject, demand) = (Subject::Container(&container.name), self.demand(container));
                return Err(Failure { subject, demand, problem: Problem::PartOfCore });
            }
        }
        Ok(())
    }

    fn choose(&self, subject: Subject<'_>, demand: &Demand) -> Result<Choice, Problem> {
        match self.allocator.placement() {
            Placement::Kubelet => self.align(subject, demand).map(Choice::Kubelet),
            Placement::BestFit => self.aim(subject, demand).map(Choice::BestFit),
        }
    }

    /// The CPUs that the next container may be given.
    pub(crate) fn candidates(&self, reusable: &CpuSet) -> CpuSet {
        self.allocator.cpu.usable(self.allocator.cpu.on_offer(&(&self.usage.cpus - reusable)), self.grain)
    }

    /// The pod's CPUs that count towards the subject's demand.
    pub(crate) fn own_cpus(&self, subject: Subject<'_>) -> CpuSet {
        &self.tying_cpus(subject) | &self.pod.reusable_cpus()
    }

    /// Those of them on whose NUMA nodes the subject has to be. What another class holds ties it to nothing.
    pub(crate) fn tying_cpus(&self, subject: Subject<'_>) -> CpuSet {
        let peers = self.pod.grants.iter().filter(|grant| self.is_peer(&grant.container));
        let held = peers.map(|grant| &grant.cpus).collect();
        if subject == Subject::Pod { held } else { &held & &self.pod.reusable_cpus() }
    }

    pub(crate) fn demand(&self, container: &ContainerSpec) -> Demand {
        let memory = if self.allocator.memory.pins() { container.memory.clone() } else { Amounts::new() };
        Demand { cpus: self.allocator.cpu.demand(container.cpu), memory }
    }

    /// The most that the pod's containers of one class hold at one time.
    pub(crate) fn pod_demand(&self) -> Demand {
        let (mut lasting, mut peak) = (Demand::default(), Demand::default());
        for container in self.request.containers.iter().filter(|container| self.is_peer(&container.name)) {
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
        self.place(container, demand, &Choice::Kubelet(Some(Affinity { nodes, preferred: false }))).ok();
    }

    fn place(&mut self, container: &ContainerSpec, demand: &Demand, choice: &Choice) -> Result<(), Problem> {
        let Allocator { machine, memory, .. } = self.allocator;
        let cpus =
            if demand.cpus > 0 { self.take_cpus(container, demand.cpus, choice)? } else { CpuSet::new() };
        let mut mems = NodeSet::new();
        if !demand.memory.is_empty() {
            let reusable =
                |nodes: &NodeSet, kind| self.own_bytes(Subject::Container(&container.name), nodes, kind);
            let claim = Claim { amounts: &demand.memory, usage: &self.usage, reusable: &reusable };
            let (near, preferred) = match choice {
                Choice::Kubelet(None) => (NodeSet::new(), false),
                Choice::Kubelet(Some(affinity)) => (affinity.nodes.clone(), affinity.preferred),
                Choice::BestFit(aim) if !aim.memory.is_empty() => (aim.memory.clone(), false),
                Choice::BestFit(_) => (self.memory_beside(&claim, &cpus), false),
            };
            let near = Some(&near).filter(|nodes| !nodes.is_empty());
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

    fn take_cpus(&self, container: &ContainerSpec, count: usize, choice: &Choice) -> Result<CpuSet, Problem> {
        let Allocator { machine, cpu, .. } = self.allocator;
        let candidates = self.candidates(&self.pod.reusable_cpus());
        if cpu.is_part_of_core(count) {
            return Err(Problem::PartOfCore);
        }
        if cpu.has(CpuOption::FullCores) {
            let available = cpu.free_of_system(&self.usage.cpus).len();
            if available < count && matches!(choice, Choice::Kubelet(_)) {
                return Err(Problem::TooFewCores { available });
            }
        }
        let taken = match choice {
            Choice::Kubelet(affinity) => {
                let near =
                    affinity.as_ref().map(|affinity| &affinity.nodes).filter(|nodes| !nodes.is_empty());
                cpu.take(machine, &candidates, count, near, self.grain)
            }
            Choice::BestFit(aim) => self.take_as_aimed(&container.name, &candidates, count, aim),
        };
        match taken {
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
        let is_part = |grant: &Grant| subject == Subject::Pod && self.is_peer(&grant.container);
        let counts = |grant: &&Grant| grant.mems == *nodes && (grant.role == Role::Init || is_part(grant));
        self.pod.grants.iter().filter(counts).fold(0, |sum, grant| sum.saturating_add(grant.bytes(kind)))
    }
}

impl Demand {
    pub(crate) fn combine(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        self.cpus = usize::try_from(combine(self.cpus as u64, other.cpus as u64)).unwrap_or(usize::MAX);
        for (&kind, &bytes) in &other.memory {
            let own = self.memory.entry(kind).or_default();
            *own = combine(*own, bytes);
        }
    }
}
