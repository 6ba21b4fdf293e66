//! The `spec` of a NodeReport, version `v1alpha1`.
//!
//! These types are the format. A field that older readers can do without may be added anywhere but in the policy, where
//! an unknown one makes the report unreadable, so that its node is not judged by the wrong rules.

use std::collections::{BTreeMap, BTreeSet};

use berth_managers::{
    Allocation, Charge, Classes, ContainerName, CpuOption, CpuPolicy, DeviceLot, Grant, MemoryKind,
    MemoryPolicy, PodName, PodUid, Policy, Report, ReportedPod, Reservation, ResourceName, Role, Scope,
    Standing, TopologyPolicy,
};
use berth_topology::{
    Cache, Core, CpuId, Id, IdSet, InvalidMachine, Machine, MemoryTraits, NodeId, NumaNode, Parts, Socket,
};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Value, json};

/// A set takes memory in proportion to its highest member. Linux has no more CPUs.
const MAX_ID: u16 = 8191;

/// The slowest admission on this many takes over a millisecond, and one node must not stall the cluster's scheduling.
const MAX_NUMA_NODES: usize = 64;

/// The ledger takes memory for each, and no machine has more.
const MAX_MEMORY_KINDS: usize = 16;

/// Why a report is of no use.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("{:.200}", .0.to_string())]
    Malformed(#[from] serde_json::Error),
    #[error("its machine is impossible: {0}")]
    Machine(#[from] InvalidMachine),
    #[error("its machine has over {MAX_NUMA_NODES} NUMA nodes")]
    TooManyNodes,
    #[error("it has over {MAX_MEMORY_KINDS} kinds of memory")]
    TooManyKinds,
    #[error("this version of berth does not know the policy `{0:.100}`")]
    UnknownPolicy(String),
}

/// The `spec` of the node's NodeReport.
pub fn encode(report: &Report) -> Value {
    json!(Spec {
        enforcing: report.is_enforcing,
        machine: Hardware::from(&report.machine),
        policy: Rules {
            classes: (report.classes != Classes::default()).then(|| json!(report.classes)),
            ..Rules::from(&report.policy)
        },
        pods: report.pods.iter().map(Pod::from).collect(),
        devices: report.devices.iter().map(Lot::from).collect(),
        other_hugepages: report.other_hugepages.iter().map(Amount::from).collect(),
    })
}

pub(crate) fn decode(json: &str) -> Result<Report, DecodeError> {
    let mut spec: Spec = serde_json::from_str(json)?;
    if spec.memory_kinds().len() > MAX_MEMORY_KINDS {
        return Err(DecodeError::TooManyKinds);
    }
    let classes = spec.policy.classes.take().as_ref().map(read_classes).transpose()?;
    let mut report = Report::new(spec.machine.try_into()?, spec.policy.try_into()?);
    report.classes = classes.unwrap_or_default();
    report.is_enforcing = spec.enforcing;
    report.pods = spec.pods.into_iter().map(ReportedPod::from).collect();
    report.devices = spec.devices.into_iter().map(DeviceLot::from).collect();
    report.other_hugepages = spec.other_hugepages.into_iter().map(Charge::from).collect();
    Ok(report)
}

/// Their own form lets unknown fields pass, for the state file's sake.
fn read_classes(json: &Value) -> Result<Classes, DecodeError> {
    let classes = Classes::deserialize(json)?;
    if json!(classes) == *json {
        Ok(classes)
    } else {
        Err(DecodeError::UnknownPolicy("of one of its classes".into()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    enforcing: bool,
    machine: Hardware,
    policy: Rules,
    pods: Vec<Pod>,
    devices: Vec<Lot>,
    other_hugepages: Vec<Amount>,
}

impl Spec {
    fn memory_kinds(&self) -> BTreeSet<MemoryKind> {
        let charged =
            self.pods.iter().flat_map(|pod| &pod.containers).flat_map(|container| &container.memory);
        let amounts =
            charged.chain(&self.other_hugepages).chain(self.policy.reserved_memory.iter().flatten());
        let sizes = self.machine.numa_nodes.iter().flat_map(|node| node.hugepages.keys().copied());
        amounts.map(|amount| amount.kind).chain(sizes.map(MemoryKind::Hugepages)).collect()
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hardware {
    sockets: Vec<Part>,
    numa_nodes: Vec<Numa>,
    caches: Vec<Part>,
    /// The CPUs of each core, by the kind of core.
    cores: BTreeMap<u8, Vec<Set<CpuId>>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    isolated_cpus: Option<Set<CpuId>>,
}

#[derive(Serialize, Deserialize)]
struct Part {
    id: u32,
    cpus: Set<CpuId>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Numa {
    id: Number,
    cpus: Set<CpuId>,
    memory: u64,
    hugepages: BTreeMap<u64, u64>,
    gpu_memory: bool,
    /// To each node in turn, if they are known.
    distances: Vec<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    traits: Option<Traits>,
}

#[derive(Serialize, Deserialize)]
struct Traits {
    subtype: String,
    near: Set<CpuId>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Rules {
    /// `None` unless the policy is static, and likewise for memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reserved_cpus: Option<ReservedCpus>,
    cpu_options: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reserved_memory: Option<Vec<Amount>>,
    topology: String,
    pod_scope: bool,
    prefer_closest: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    classes: Option<Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum ReservedCpus {
    Count(usize),
    List(Set<CpuId>),
}

#[derive(Serialize, Deserialize)]
struct Pod {
    uid: PodUid,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    waiting: Option<PodName>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    local: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    containers: Vec<Container>,
}

#[derive(Serialize, Deserialize)]
struct Container {
    name: ContainerName,
    role: Role,
    cpus: Set<CpuId>,
    mems: Set<NodeId>,
    memory: Vec<Amount>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Amount {
    node: Number,
    kind: MemoryKind,
    bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Lot {
    resource: ResourceName,
    nodes: Set<NodeId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pod: Option<PodUid>,
    count: usize,
}

#[derive(Serialize)]
#[serde(transparent, bound = "")]
struct Set<T: Id>(IdSet<T>);

impl<'de, T: Id> Deserialize<'de> for Set<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let set = IdSet::<T>::deserialize(deserializer)?;
        set.iter().try_for_each(|id| check_id(id.into()))?;
        Ok(Self(set))
    }
}

/// Of a NUMA node.
#[derive(Clone, Copy, Serialize)]
#[serde(transparent)]
struct Number(NodeId);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = u16::deserialize(deserializer)?;
        check_id(id).map(|()| Self(NodeId(id)))
    }
}

fn check_id<E: de::Error>(id: u16) -> Result<(), E> {
    if id <= MAX_ID {
        Ok(())
    } else {
        Err(E::custom(format!("a CPU or NUMA node has a number above {MAX_ID}")))
    }
}

impl From<&Machine> for Hardware {
    fn from(machine: &Machine) -> Self {
        let numa = |node: &NumaNode| {
            let known = machine.nodes().iter().filter(|_| machine.has_distances());
            Numa {
                id: Number(node.id),
                cpus: Set(node.cpus.clone()),
                memory: node.memory,
                hugepages: node.hugepages.clone(),
                gpu_memory: node.gpu_memory,
                distances: known.map(|to| machine.distance(node.id, to.id)).collect(),
                traits: machine
                    .memory_traits()
                    .get(&node.id)
                    .map(|it| Traits { subtype: it.subtype.clone(), near: Set(it.near.clone()) }),
            }
        };
        let mut cores: BTreeMap<u8, Vec<Set<CpuId>>> = BTreeMap::new();
        machine
            .cores()
            .iter()
            .for_each(|core| cores.entry(core.kind).or_default().push(Set(core.cpus.clone())));
        Self {
            sockets: machine
                .sockets()
                .iter()
                .map(|it| Part { id: it.id, cpus: Set(it.cpus.clone()) })
                .collect(),
            numa_nodes: machine.nodes().iter().map(numa).collect(),
            caches: machine
                .caches()
                .iter()
                .map(|it| Part { id: it.id, cpus: Set(it.cpus.clone()) })
                .collect(),
            cores,
            isolated_cpus: (!machine.isolated_cpus().is_empty())
                .then(|| Set(machine.isolated_cpus().clone())),
        }
    }
}

impl TryFrom<Hardware> for Machine {
    type Error = DecodeError;

    fn try_from(
        Hardware { sockets, mut numa_nodes, caches, cores, isolated_cpus }: Hardware,
    ) -> Result<Self, DecodeError> {
        if numa_nodes.len() > MAX_NUMA_NODES {
            return Err(DecodeError::TooManyNodes);
        }
        let mut distances = BTreeMap::new();
        for from in &numa_nodes {
            distances
                .extend(numa_nodes.iter().map(|to| (from.id.0, to.id.0)).zip(from.distances.iter().copied()));
        }
        let traits = |node: &mut Numa| {
            node.traits.take().map(|it| (node.id.0, MemoryTraits::new(it.subtype, it.near.0)))
        };
        let traits = numa_nodes.iter_mut().filter_map(traits).collect();
        let node = |Numa { id, cpus, memory, hugepages, gpu_memory, .. }| NumaNode {
            id: id.0,
            cpus: cpus.0,
            memory,
            hugepages,
            gpu_memory,
        };
        let of_kind = |(kind, cores): (u8, Vec<Set<CpuId>>)| {
            cores.into_iter().map(move |Set(cpus)| Core { cpus, kind })
        };
        let machine = Self::new(Parts {
            sockets: sockets.into_iter().map(|Part { id, cpus }| Socket { id, cpus: cpus.0 }).collect(),
            nodes: numa_nodes.into_iter().map(node).collect(),
            caches: caches.into_iter().map(|Part { id, cpus }| Cache { id, cpus: cpus.0 }).collect(),
            cores: cores.into_iter().flat_map(of_kind).collect(),
            distances,
        })?;
        Ok(machine
            .with_memory_traits(traits)
            .with_isolated_cpus(&isolated_cpus.map(|it| it.0).unwrap_or_default()))
    }
}

impl From<&Policy> for Rules {
    fn from(policy: &Policy) -> Self {
        let (reserved_cpus, options) = match &policy.cpu {
            CpuPolicy::None => (None, &BTreeSet::new()),
            CpuPolicy::Static { reserved: Reservation::Count(count), options } => {
                (Some(ReservedCpus::Count(*count)), options)
            }
            CpuPolicy::Static { reserved: Reservation::List(cpus), options } => {
                (Some(ReservedCpus::List(Set(cpus.clone()))), options)
            }
        };
        let reserved_memory = match &policy.memory {
            MemoryPolicy::None => None,
            MemoryPolicy::Static { reserved } => Some(
                reserved
                    .iter()
                    .map(|(&(node, kind), &bytes)| Amount { node: Number(node), kind, bytes })
                    .collect(),
            ),
        };
        Self {
            reserved_cpus,
            cpu_options: options.iter().map(CpuOption::to_string).collect(),
            reserved_memory,
            topology: policy.topology.to_string(),
            pod_scope: policy.scope == Scope::Pod,
            prefer_closest: policy.prefer_closest,
            classes: None,
        }
    }
}

impl TryFrom<Rules> for Policy {
    type Error = DecodeError;

    fn try_from(rules: Rules) -> Result<Self, DecodeError> {
        let option = |name: String| {
            CpuOption::ALL.into_iter().find(|it| it.name() == name).ok_or(DecodeError::UnknownPolicy(name))
        };
        let options = rules.cpu_options.into_iter().map(option).collect::<Result<_, _>>()?;
        let topology = TopologyPolicy::ALL.into_iter().find(|it| it.name() == rules.topology);
        let amounts =
            |amounts: Vec<Amount>| amounts.into_iter().map(|it| ((it.node.0, it.kind), it.bytes)).collect();
        Ok(Self {
            cpu: match rules.reserved_cpus {
                None => CpuPolicy::None,
                Some(ReservedCpus::Count(count)) => {
                    CpuPolicy::Static { reserved: Reservation::Count(count), options }
                }
                Some(ReservedCpus::List(Set(cpus))) => {
                    CpuPolicy::Static { reserved: Reservation::List(cpus), options }
                }
            },
            memory: rules
                .reserved_memory
                .map_or(MemoryPolicy::None, |it| MemoryPolicy::Static { reserved: amounts(it) }),
            topology: topology.ok_or(DecodeError::UnknownPolicy(rules.topology))?,
            scope: if rules.pod_scope { Scope::Pod } else { Scope::Container },
            prefer_closest: rules.prefer_closest,
        })
    }
}

impl From<&ReportedPod> for Pod {
    fn from(pod: &ReportedPod) -> Self {
        let container = |grant: &Grant| Container {
            name: grant.container.clone(),
            role: grant.role,
            cpus: Set(grant.cpus.clone()),
            mems: Set(grant.mems.clone()),
            memory: grant.charges.iter().map(Amount::from).collect(),
        };
        Self {
            uid: pod.uid.clone(),
            waiting: if let Standing::Waiting(name) = &pod.standing { Some(name.clone()) } else { None },
            local: pod.standing == Standing::Local,
            containers: pod.allocation.grants.iter().map(container).collect(),
        }
    }
}

impl From<Pod> for ReportedPod {
    fn from(Pod { uid, waiting, local, containers }: Pod) -> Self {
        let grant = |Container { name, role, cpus, mems, memory }| Grant {
            container: name,
            role,
            cpus: cpus.0,
            mems: mems.0,
            charges: memory.iter().map(|&amount| amount.into()).collect(),
        };
        let standing =
            waiting.map_or(if local { Standing::Local } else { Standing::Bound }, Standing::Waiting);
        // Room for more, as a parser leaves it, would stay allocated for every pod of the cluster.
        let mut grants: Vec<Grant> = containers.into_iter().map(grant).collect();
        grants.shrink_to_fit();
        Self::new(uid, standing, Allocation { grants })
    }
}

impl From<&Charge> for Amount {
    fn from(&Charge { node, kind, bytes }: &Charge) -> Self {
        Self { node: Number(node), kind, bytes }
    }
}

impl From<Amount> for Charge {
    fn from(Amount { node, kind, bytes }: Amount) -> Self {
        Self { node: node.0, kind, bytes }
    }
}

impl From<&DeviceLot> for Lot {
    fn from(lot: &DeviceLot) -> Self {
        Self {
            resource: lot.resource.clone(),
            nodes: Set(lot.nodes.clone()),
            pod: lot.holder.clone(),
            count: lot.count,
        }
    }
}

impl From<Lot> for DeviceLot {
    fn from(Lot { resource, nodes, pod, count }: Lot) -> Self {
        Self::new(resource, nodes.0, pod, count)
    }
}
