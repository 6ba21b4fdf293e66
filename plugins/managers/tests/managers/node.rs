//! Short ways to write machines, policies and pods.

use std::collections::BTreeMap;

use berth_managers::{
    Allocation, Allocator, Classes, ContainerSpec, CpuOption, CpuPolicy, DeviceLot, Ledger, MemoryKind,
    MemoryPolicy, MilliCpu, Placement, PodClasses, PodDevices, PodMetadata, PodName, PodSpec, PodUid, Policy,
    Qos, Refusal, Reservation, Role, TopologyPolicy, Violation,
};
use berth_topology::{Core, CpuSet, Machine, NodeId, NumaNode, Parts, Shape, Socket};

pub(crate) const GIB: u64 = 1 << 30;

pub(crate) struct Node {
    pub(crate) allocator: Allocator,
    pub(crate) ledger: Ledger,
    /// The node's devices, as far as `best-fit` knows of them.
    pub(crate) lots: Vec<DeviceLot>,
    pub(crate) classes: BTreeMap<PodUid, PodClasses>,
    pods: usize,
    /// What the last change of machine or settings broke.
    excused: Vec<Violation>,
}

impl Node {
    pub(crate) fn new(machine: Machine, policy: &Policy) -> Self {
        Self::with_classes(machine, policy, Classes::default())
    }

    pub(crate) fn best_fit(machine: Machine, policy: &Policy) -> Self {
        let mut classes = Classes::default();
        classes.default.placement = Some(Placement::BestFit);
        Self::with_classes(machine, policy, classes)
    }

    pub(crate) fn with_classes(machine: Machine, policy: &Policy, classes: Classes) -> Self {
        let allocator = Allocator::new(machine, policy).unwrap().with_classes(classes);
        let (ledger, lots, classes, excused) = Default::default();
        Self { allocator, ledger, lots, classes, pods: 0, excused }
    }

    /// Admits a pod, whose UID is its number from 0, and checks the promises.
    pub(crate) fn admit(&mut self, containers: &[ContainerSpec]) -> Result<Allocation, Refusal> {
        self.admit_with(containers, &PodDevices::new())
    }

    pub(crate) fn admit_with(
        &mut self,
        containers: &[ContainerSpec],
        devices: &PodDevices,
    ) -> Result<Allocation, Refusal> {
        self.admit_as(PodMetadata::NONE, containers, devices)
    }

    pub(crate) fn admit_as(
        &mut self,
        metadata: &PodMetadata,
        containers: &[ContainerSpec],
        devices: &PodDevices,
    ) -> Result<Allocation, Refusal> {
        let name = self.pods.to_string();
        self.pods += 1;
        let pod = pod(&name, containers);
        let classes = self.allocator.classes().choose_for(&pod, metadata)?;
        let allocation =
            self.allocator.for_pod(&classes).among(&self.lots).admit(&self.ledger, &pod, devices)?;
        self.classes.insert(pod.uid.clone(), classes);
        self.ledger.insert(pod.uid, allocation.clone());
        self.check();
        Ok(allocation)
    }

    /// Resizes a container of the pod with this number, and checks that no further promise is broken.
    pub(crate) fn resize(&mut self, pod: usize, container: &ContainerSpec) -> Result<Allocation, Refusal> {
        let uid = pod.to_string().as_str().into();
        let allocation = self.allocator.resize(&self.ledger, &uid, container, None)?;
        self.ledger.insert(uid, allocation.clone());
        self.check();
        Ok(allocation)
    }

    /// Changes the machine or the settings under the pods, and returns how the settings were bent.
    pub(crate) fn change(&mut self, machine: Machine, policy: &Policy) -> Vec<String> {
        let notes;
        (self.allocator, notes) = Allocator::adapted(machine, policy).unwrap();
        self.excused = self.violations();
        notes
    }

    pub(crate) fn check(&self) {
        let is_excused = |found: &Violation| {
            self.excused.iter().any(|old| match (old, found) {
                (Violation::Overcommitted(a, b, most), Violation::Overcommitted(node, kind, bytes)) => {
                    (a, b) == (node, kind) && bytes <= most
                }
                _ => old == found,
            })
        };
        let mut violations = self.violations();
        violations.retain(|found| !is_excused(found));
        assert_eq!(violations, []);
    }

    pub(crate) fn violations(&self) -> Vec<Violation> {
        self.allocator.audit(&self.ledger, |pod| self.classes.get(pod).unwrap_or(PodClasses::NONE))
    }

    /// The CPUs of a one-container pod, or the reason for refusing it.
    pub(crate) fn cpus(&mut self, count: u64) -> String {
        self.admit(&[app(count, 1)])
            .map_or_else(|refusal| refusal.reason.to_string(), |pod| pod.cpus().to_string())
    }

    /// The memory nodes of a one-container pod, or the reason for refusing it.
    pub(crate) fn mems(&mut self, cpus: u64, gib: u64) -> String {
        self.admit(&[app(cpus, gib)])
            .map_or_else(|refusal| refusal.reason.to_string(), |pod| pod.grants[0].mems.to_string())
    }
}

pub(crate) fn pod(name: &str, containers: &[ContainerSpec]) -> PodSpec {
    PodSpec {
        uid: name.into(),
        name: PodName { namespace: "default".into(), name: name.into() },
        qos: Qos::Guaranteed,
        containers: containers.to_vec(),
        pod_level_resources: false,
        node_critical: false,
    }
}

/// A container with `cpus` whole CPUs, or half of one for 0.
pub(crate) fn app(cpus: u64, gib: u64) -> ContainerSpec {
    let cpu = MilliCpu((cpus * 1000).max(500));
    ContainerSpec {
        name: "app".into(),
        role: Role::App,
        cpu,
        memory: [(MemoryKind::Ordinary, gib * GIB)].into(),
        devices: [].into(),
    }
}

pub(crate) fn cpu_policy(reserved: &str, options: &[CpuOption], topology: TopologyPolicy) -> Policy {
    let reserved = Reservation::List(reserved.parse().unwrap());
    Policy {
        cpu: CpuPolicy::Static { reserved, options: options.iter().copied().collect() },
        topology,
        ..Policy::default()
    }
}

pub(crate) fn memory_policy(topology: TopologyPolicy) -> Policy {
    Policy { memory: MemoryPolicy::Static { reserved: [].into() }, topology, ..Policy::default() }
}

/// Nodes of 32 GiB whose cores have two threads, numbered far apart.
pub(crate) fn uniform(
    sockets: u16,
    nodes_per_socket: u16,
    caches_per_node: u16,
    cores_per_cache: u16,
) -> Machine {
    Machine::uniform(Shape {
        sockets,
        nodes_per_socket,
        caches_per_node,
        cores_per_cache,
        threads_per_core: 2,
        ..Shape::default()
    })
    .unwrap()
}

/// Each node is its id, its cores separated by spaces, and its GiB. It is a socket too, if it has cores. Ids from
/// 250 up are the memory of GPUs.
pub(crate) fn irregular(nodes: &[(u16, &str, u64)]) -> Machine {
    let mut parts = Parts::default();
    for &(id, cores, gib) in nodes {
        let cores: Vec<CpuSet> = cores.split_whitespace().map(|core| core.parse().unwrap()).collect();
        let cpus: CpuSet = cores.iter().collect();
        parts.sockets.extend((!cpus.is_empty()).then(|| Socket { id: id.into(), cpus: cpus.clone() }));
        parts.cores.extend(cores.into_iter().map(|cpus| Core { cpus, kind: 0 }));
        parts.nodes.push(NumaNode {
            id: NodeId(id),
            cpus,
            memory: gib * GIB,
            hugepages: [].into(),
            gpu_memory: id >= 250,
        });
    }
    Machine::new(parts).unwrap()
}
