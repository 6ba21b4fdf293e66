//! A policy applied to one machine.

mod adaptation;
mod classes;
mod resize;

use std::sync::Arc;

use berth_topology::{CpuSet, Machine, Merger, NodeId, NodeSet, Ranking};

pub use self::classes::ClassError;
use crate::cpu::{CpuManager, Grain};
use crate::memory::MemoryManager;
use crate::{
    Allocation, CgroupSettings, Class, Classes, ContainerSpec, CpuPolicy, Grant, Ledger, MemoryKind,
    MilliCpu, Placement, PodClasses, PodDevices, PodSpec, Policy, PolicyError, Refusal, Request, Requests,
    Role, TopologyPolicy,
};

/// Decides what pods get, and changes nothing.
#[derive(Clone, Debug)]
pub struct Allocator {
    pub(crate) machine: Arc<Machine>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) class: Class,
    /// The settings' policy with the class's changes.
    pub(crate) policy: Policy,
    pub(crate) cpu: CpuManager,
    pub(crate) memory: MemoryManager,
    pub(crate) merger: Merger,
}

/// What the allocators of all classes are derived from.
#[derive(Debug)]
pub(crate) struct Settings {
    /// A manager is static here if it is for any class.
    pub(crate) policy: Policy,
    pub(crate) classes: Classes,
}

impl Allocator {
    /// Checks `policy` against `machine` and works out what is reserved.
    pub fn new(machine: Machine, policy: &Policy) -> Result<Self, PolicyError> {
        let cpu = CpuManager::new(&machine, policy)?;
        let memory = MemoryManager::new(&machine, &policy.memory)?;
        let merger = merger(&machine, policy, &memory, Placement::Kubelet);
        let settings = Arc::new(Settings { policy: policy.clone(), classes: Classes::default() });
        let (machine, class) = (Arc::new(machine), Class::default());
        Ok(Self { machine, settings, class, policy: policy.clone(), cpu, memory, merger })
    }

    /// The machine that pods are placed on.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The policy that they are placed by, as adapted to the machine.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The CPUs that are never given out.
    pub fn reserved_cpus(&self) -> &CpuSet {
        self.cpu.reserved()
    }

    /// The CPUs that can be given out, held or not. There are none unless the CPU policy is static for some class.
    pub fn allocatable_cpus(&self) -> CpuSet {
        if self.settings.policy.cpu == CpuPolicy::None {
            CpuSet::new()
        } else {
            self.cpu.free(&CpuSet::new())
        }
    }

    /// Those of them that a new pod could get. Under `full-pcpus-only` they are whole cores.
    pub fn free_cpus(&self, ledger: &Ledger) -> CpuSet {
        self.cpu.usable(&self.allocatable_cpus() - ledger.exclusive_cpus(), self.cpu.grain())
    }

    /// Where containers without exclusive CPUs run. It is never empty, and all online.
    pub fn shared_pool(&self, ledger: &Ledger) -> CpuSet {
        self.cpu.shared_pool(ledger.exclusive_cpus())
    }

    /// The nodes that memory is given from. There are none unless the memory policy is static for some class.
    pub fn memory_nodes(&self) -> &NodeSet {
        self.memory.nodes()
    }

    /// The bytes of each kind that a node has for pods in all.
    pub fn allocatable(&self, node: NodeId) -> impl Iterator<Item = (MemoryKind, u64)> {
        self.memory
            .kinds()
            .map(move |kind| (kind, self.memory.allocatable(node, kind)))
            .filter(|&(_, bytes)| bytes > 0)
    }

    /// Whether this container of a Guaranteed pod is due a grant.
    pub fn pins(&self, container: &ContainerSpec) -> bool {
        self.pins_any(container.cpu, !container.memory.is_empty())
    }

    /// Whether a container of a Guaranteed pod with these requests is due a grant.
    pub fn pins_requests(&self, requests: &Requests) -> bool {
        self.pins_any(requests.cpu, !requests.memory.is_empty())
    }

    /// Whether a grant lies on CPUs and nodes that are still there and not reserved.
    pub fn may_keep(&self, grant: &Grant) -> bool {
        let has_memory = |node| self.machine.node(node).is_some_and(|node| node.memory > 0);
        grant.cpus.is_subset(&self.cpu.free(&CpuSet::new())) && grant.mems.iter().all(has_memory)
    }

    /// Whether a grant is as large as a container with these figures is due.
    pub fn has_size_of(&self, grant: &Grant, figures: &Requests) -> bool {
        let memory = figures.memory.get(&MemoryKind::Ordinary).filter(|_| grant.has_own_charges());
        grant.cpus.len() == self.cpus_due(grant, figures.cpu)
            && memory.is_none_or(|&bytes| bytes == grant.bytes(MemoryKind::Ordinary))
    }

    /// Places all of a new pod's containers beside their `devices`, or none.
    pub fn admit(&self, ledger: &Ledger, pod: &PodSpec, devices: &PodDevices) -> Result<Allocation, Refusal> {
        self.for_pod(PodClasses::NONE).admit(ledger, pod, devices)
    }

    /// What the pod holds once each of the request's containers has its grant.
    pub fn extend(&self, ledger: &Ledger, request: &Request<'_>) -> Result<Allocation, Refusal> {
        self.for_pod(PodClasses::NONE).extend(ledger, request)
    }

    /// A grant for an init container that runs again after its pod gave back what it had.
    ///
    /// CPUs come from `idle`, which the pod holds and is not using, then from free ones, and else it runs shared.
    /// It uses the memory of the pod's last container, which is not running yet.
    pub fn lend(
        &self,
        ledger: &Ledger,
        pod: &Allocation,
        idle: &CpuSet,
        container: &ContainerSpec,
    ) -> Option<Grant> {
        let (count, grain) = (self.cpu.demand(container.cpu), self.cpu.grain());
        let cpus = || {
            let idle = self.cpu.usable(idle & &self.allocatable_cpus(), grain);
            let own = self.cpu.take(&self.machine, &idle, count.min(idle.len()), None, grain)?;
            let free = self.cpu.usable(self.cpu.on_offer(ledger.exclusive_cpus()), grain);
            let more = self.cpu.take(
                &self.machine,
                &free,
                count - own.len(),
                Some(&self.machine.nodes_of(&own)),
                grain,
            )?;
            (more.is_empty() || !self.cpu.empties_pool(&(ledger.exclusive_cpus() | &more)))
                .then(|| &own | &more)
        };
        let grant = Grant {
            container: container.name.clone(),
            role: Role::Init,
            cpus: cpus().unwrap_or_default(),
            mems: pod
                .grants
                .last()
                .map(|grant| grant.mems.clone())
                .filter(|mems| {
                    self.memory.pins() && self.pins(container) && mems.is_subset(self.memory.nodes())
                })
                .unwrap_or_default(),
            charges: Vec::new(),
        };
        Some(grant).filter(|grant| !grant.is_empty())
    }

    /// A grant for a container found running with `settings`, if those can be its own. They may be reserved,
    /// partly offline, overfull or badly aligned: running work stays where it is.
    pub fn adopt(
        &self,
        ledger: &Ledger,
        container: &ContainerSpec,
        settings: &CgroupSettings,
    ) -> Option<Grant> {
        let unheld = self.machine.cpus() - ledger.exclusive_cpus();
        // With a quota it may be a shared cpuset that happens to have the right size.
        let could_be_granted = |cpus: &CpuSet| {
            !cpus.intersects(self.reserved_cpus())
                && (self.cpu.grain() == Grain::Threads || self.cpu.is_whole_cores(cpus))
                && !self.cpu.empties_pool(&(ledger.exclusive_cpus() | cpus))
        };
        let is_own = |cpus: &CpuSet| {
            container.cpu.whole().is_some_and(|count| count.get() == cpus.len())
                && !cpus.intersects(ledger.exclusive_cpus())
                && cpus.intersects(&unheld)
                && !unheld.is_subset(cpus)
                && (settings.no_quota || could_be_granted(cpus))
        };
        let cpus = settings.cpus.clone().filter(is_own).unwrap_or_default();
        let mems = settings.mems.as_ref().map(|mems| mems & self.memory.nodes()).unwrap_or_default();
        let charges =
            self.memory.charge(ledger.usage(), &mut Allocation::default(), &mems, &container.memory);
        let grant = Grant { container: container.name.clone(), role: container.role, cpus, mems, charges };
        let lacks_cpus = grant.cpus.is_empty() && self.cpu.demand(container.cpu) > 0;
        Some(grant).filter(|grant| !grant.is_empty() && !lacks_cpus)
    }

    fn pins_any(&self, cpu: MilliCpu, has_memory: bool) -> bool {
        self.cpu.demand(cpu) > 0 || (self.memory.pins() && has_memory)
    }

    /// The number of CPUs that `grant` should have. One that has CPUs from an earlier policy stays exclusive.
    fn cpus_due(&self, grant: &Grant, request: MilliCpu) -> usize {
        if grant.cpus.is_empty() { self.cpu.demand(request) } else { request.whole().map_or(0, usize::from) }
    }
}

fn merger(machine: &Machine, policy: &Policy, memory: &MemoryManager, placement: Placement) -> Merger {
    // The kubelet ignores distances under this policy.
    let is_closest = (policy.prefer_closest || placement == Placement::BestFit)
        && policy.topology != TopologyPolicy::SingleNode;
    let mut nodes = machine.nodes_of(machine.cpus());
    if memory.pins() {
        nodes |= memory.nodes();
    }
    let merger = Merger::new(machine, nodes, if is_closest { Ranking::Closest } else { Ranking::Lowest });
    // best-fit searches once for each width.
    if placement == Placement::BestFit { merger.hurried() } else { merger }
}
