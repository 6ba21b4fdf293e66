//! One node's allocator, ledger and devices, on which its admissions are repeated.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_managers::{
    Allocation, Allocator, ContainerSpec, CpuPolicy, Device, DeviceLot, Devices, Grant, Ledger, MemoryKind,
    MilliCpu, PodAllocator, PodClasses, PodDevices, PodMetadata, PodName, PodSpec, PodUid, PolicyError,
    Prediction, Qos, Reason, Refusal, Report, Request, ResourceName, Role, as_listed,
};
use berth_topology::{CpuSet, NodeId, NodeSet};
use itertools::Itertools;

/// A pod that asks for more of a resource is taken to count bandwidth or the like, which has no place.
const MAX_DEVICES: usize = 1024;

/// What a node has left.
#[derive(Clone, Debug)]
pub struct Room {
    allocator: Arc<Allocator>,
    ledger: Ledger,
    devices: Vec<DeviceLot>,
}

/// What a pod would get.
pub(crate) struct Fit {
    allocation: Allocation,
    devices: PodDevices,
    classes: PodClasses,
}

/// How snugly a pod fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Snugness {
    /// The number of NUMA nodes that it would be on.
    pub(crate) width: u16,
    /// The CPUs that would stay free on those.
    pub(crate) cpus_left: u16,
}

/// The limits of a pod of one container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct LargestPod {
    /// Exclusive CPUs.
    pub cpus: usize,
    /// The memory that fits beside them. Only the Static policy counts it.
    pub memory: Option<u64>,
}

impl Room {
    /// The node as it has reported itself.
    pub fn new(report: Report) -> Result<Self, PolicyError> {
        let Report { machine, policy, classes, pods, devices, other_hugepages, .. } = report;
        let mut ledger = Ledger::default();
        pods.into_iter().for_each(|pod| drop(ledger.insert(pod.uid, pod.allocation)));
        if !other_hugepages.is_empty() {
            let (cpus, mems) = Default::default();
            let grant = Grant { container: "".into(), role: Role::App, cpus, mems, charges: other_hugepages };
            ledger.insert("".into(), Allocation { grants: vec![grant] });
        }
        Ok(Self {
            allocator: Arc::new(Allocator::new(machine, &policy)?.with_classes(classes)),
            ledger,
            devices,
        })
    }

    /// The machine and the policy.
    pub fn allocator(&self) -> &Allocator {
        &self.allocator
    }

    /// All that is taken, or kept for a pod.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// The healthy devices of all plugins.
    pub fn devices(&self) -> &[DeviceLot] {
        &self.devices
    }

    /// What the node would give the pod, or the words in which it would refuse.
    pub fn admit(&self, pod: &PodSpec, metadata: &PodMetadata) -> Result<Allocation, Refusal> {
        let classes = self.classes(pod, metadata)?;
        let allocators = self.allocator.for_pod(&classes).among(&self.devices);
        let devices = self.choose_devices(pod, &allocators).map_err(|resource| Refusal {
            reason: Reason::UnexpectedAdmission,
            message: format!("too few of {resource} are free"),
        })?;
        allocators.admit(&self.ledger, pod, &as_listed(pod, &devices))
    }

    /// The most CPUs that one more container without a class could get. `None` if it could get none.
    pub fn largest_pod(&self) -> Option<LargestPod> {
        (self.allocator.policy().cpu != CpuPolicy::None).then_some(())?;
        let machine = self.allocator.machine();
        let free = &self.allocator.free_cpus(&self.ledger) - self.allocator.kept_cpus();
        let cpus_on = |node: NodeId| machine.node(node).map_or(0, |node| node.cpus.overlap(&free));
        let fullest_last = machine
            .nodes()
            .iter()
            .map(|node| node.id)
            .sorted_by_key(|&node| Reverse(cpus_on(node)))
            .collect_vec();
        let singles = fullest_last.iter().map(|&node| NodeSet::from_iter([node]));
        let unions = (2..=fullest_last.len()).map(|count| fullest_last.iter().copied().take(count).collect());
        let groups = self.ledger.iter().flat_map(|(_, pod)| &pod.grants).map(|grant| grant.mems.clone());
        let sets: BTreeSet<NodeSet> = singles.chain(unions).chain(groups).collect();

        let core = machine.cores().iter().map(|core| core.cpus.len()).max().unwrap_or(1);
        let sizes = sets.iter().flat_map(|nodes| {
            let (cpus, memory) = (nodes.iter().map(cpus_on).sum::<usize>(), self.free_memory(nodes));
            // The shared pool may have to keep a CPU, or a core.
            [0, 1, core].map(|kept| LargestPod { cpus: cpus.saturating_sub(kept), memory })
        });
        let sizes = sizes.filter(|size| size.cpus > 0 && size.memory != Some(0)).sorted().rev();
        sizes
            .into_iter()
            .find(|&size| self.fit(&pod_of(size), PodClasses::default(), Prediction::NONE).is_ok())
    }

    pub(crate) fn holds(&self, uid: &PodUid) -> bool {
        self.ledger.get(uid).is_some()
    }

    /// The classes that the node would give the pod.
    pub(crate) fn classes(&self, pod: &PodSpec, metadata: &PodMetadata) -> Result<PodClasses, Refusal> {
        self.allocator.classes().choose_for(pod, metadata)
    }

    /// Whatever the pod holds already counts as free.
    pub(crate) fn fit(
        &self,
        pod: &PodSpec,
        classes: PodClasses,
        prediction: &Prediction,
    ) -> Result<Fit, Reason> {
        let allocators = self.allocator.for_pod(&classes).following(prediction).among(&self.devices);
        let devices = self.choose_devices(pod, &allocators).map_err(|_| Reason::UnexpectedAdmission)?;
        let (listed, pinned) =
            (as_listed(pod, &devices), if pod.is_pinnable() { pod.containers.as_slice() } else { &[] });
        let request = Request { devices: Some(&listed), ..Request::new(&pod.uid, pinned) };
        let allocation = allocators.trial(&self.ledger, &request)?;
        Ok(Fit { allocation, devices, classes })
    }

    /// Places the pod if it fits, and returns whether it does.
    pub(crate) fn place(&mut self, pod: &PodSpec, metadata: &PodMetadata, prediction: &Prediction) -> bool {
        let fit =
            self.classes(pod, metadata).ok().and_then(|classes| self.fit(pod, classes, prediction).ok());
        fit.map(|fit| self.take(&pod.uid, fit)).is_some()
    }

    pub(crate) fn take(&mut self, uid: &PodUid, Fit { allocation, devices, .. }: Fit) {
        self.release(uid);
        self.ledger.insert(uid.clone(), allocation);
        let taken = devices
            .values()
            .flatten()
            .flat_map(|(resource, devices)| devices.iter().map(move |it| (resource, it)));
        let places = taken
            .unique_by(|&(resource, device)| (resource, &device.id))
            .map(|(resource, it)| (resource, &it.nodes));
        for (count, (resource, nodes)) in places.sorted().dedup_with_count() {
            let mut lacking = count;
            for lot in self
                .devices
                .iter_mut()
                .filter(|lot| lot.holder.is_none() && (&lot.resource, &lot.nodes) == (resource, nodes))
            {
                let part = lacking.min(lot.count);
                (lot.count, lacking) = (lot.count - part, lacking - part);
            }
            self.devices.push(DeviceLot::new(resource.clone(), nodes.clone(), Some(uid.clone()), count));
        }
        self.devices.retain(|lot| lot.count > 0);
    }

    pub(crate) fn release(&mut self, uid: &PodUid) {
        self.ledger.remove(uid);
        self.devices.iter_mut().for_each(|lot| drop(lot.holder.take_if(|holder| holder == uid)));
    }

    /// `None` for a pod that gets no grant.
    pub(crate) fn snugness(&self, Fit { allocation, .. }: &Fit) -> Option<Snugness> {
        let nodes = allocation.nodes(self.allocator.machine());
        let cpus: CpuSet = nodes
            .iter()
            .filter_map(|node| self.allocator.machine().node(node))
            .map(|node| &node.cpus)
            .collect();
        let left =
            &(&(&cpus - self.allocator.reserved_cpus()) - self.ledger.exclusive_cpus()) - &allocation.cpus();
        let small = |count: usize| u16::try_from(count).unwrap_or(u16::MAX);
        (!nodes.is_empty()).then(|| Snugness { width: small(nodes.len()), cpus_left: small(left.len()) })
    }

    /// Without a topology policy the node would not follow one.
    pub(crate) fn prediction(&self, Fit { allocation, classes, .. }: &Fit) -> Prediction {
        let allocators = self.allocator.for_pod(classes);
        let grants = allocation.grants.iter().filter(|grant| allocators.of(&grant.container).aligns());
        grants.map(|grant| (grant.container.clone(), grant.nodes(self.allocator.machine()))).collect()
    }

    fn free_memory(&self, nodes: &NodeSet) -> Option<u64> {
        let free = |node| {
            let total = self.allocator.allocatable(node).find(|&(kind, _)| kind == MemoryKind::Ordinary);
            total.map_or(0, |(kind, bytes)| bytes.saturating_sub(self.ledger.charged(node, kind)))
        };
        (!self.allocator.memory_nodes().is_empty())
            .then(|| nodes.iter().map(free).fold(0, u64::saturating_add))
    }

    /// As berth would advise the kubelet, or steer it. Fails with a resource of which too few are free.
    fn choose_devices(
        &self,
        pod: &PodSpec,
        allocators: &PodAllocator<'_>,
    ) -> Result<PodDevices, ResourceName> {
        let free = self.free_devices(pod);
        if free.is_empty() {
            return Ok(PodDevices::new());
        }
        let chosen = allocators.choose_devices(&self.ledger, pod, &PodDevices::new(), &free);
        for container in &pod.containers {
            for (resource, &count) in
                container.devices.iter().filter(|(resource, _)| free.contains_key(resource))
            {
                let own = chosen.get(&container.name).and_then(|devices| devices.get(resource));
                if own.map_or(0, Vec::len) < count {
                    return Err(resource.clone());
                }
            }
        }
        Ok(chosen)
    }

    /// Stand-ins for as many of each lot as the pod could use. A resource that no plugin serves is left out.
    fn free_devices(&self, pod: &PodSpec) -> Devices {
        let mut free: BTreeMap<&ResourceName, (usize, BTreeMap<&NodeSet, usize>)> = BTreeMap::new();
        for lot in &self.devices {
            let asked = pod.containers.iter().filter_map(|container| container.devices.get(&lot.resource));
            let asked = asked.fold(0usize, |sum, &count| sum.saturating_add(count));
            if (1..=MAX_DEVICES).contains(&asked) {
                let count = free
                    .entry(&lot.resource)
                    .or_insert((asked, BTreeMap::new()))
                    .1
                    .entry(&lot.nodes)
                    .or_default();
                let is_free = lot.holder.as_ref().is_none_or(|holder| *holder == pod.uid);
                *count = count.saturating_add(if is_free { lot.count } else { 0 });
            }
        }
        let stand_ins = |(resource, (asked, lots)): (&ResourceName, (usize, BTreeMap<&NodeSet, usize>))| {
            let places =
                lots.into_iter().flat_map(|(nodes, count)| std::iter::repeat_n(nodes, count.min(asked)));
            let device = |(number, nodes): (usize, &NodeSet)| Device {
                id: number.to_string().as_str().into(),
                nodes: nodes.clone(),
            };
            (resource.clone(), places.enumerate().map(device).collect())
        };
        free.into_iter().map(stand_ins).collect()
    }
}

fn pod_of(LargestPod { cpus, memory }: LargestPod) -> PodSpec {
    let container = ContainerSpec {
        name: "main".into(),
        role: Role::App,
        cpu: MilliCpu(cpus as u64 * 1000),
        memory: [(MemoryKind::Ordinary, memory.unwrap_or(1))].into(),
        devices: BTreeMap::new(),
    };
    PodSpec {
        uid: "largest".into(),
        name: PodName { namespace: String::new(), name: String::new() },
        qos: Qos::Guaranteed,
        containers: vec![container],
        pod_level_resources: false,
        node_critical: false,
    }
}
