//! Turns hwloc's tree into a [`Machine`], supplying what some machines do not report.

use std::collections::{BTreeMap, BTreeSet};

use hwlocality::Topology;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::{NUMANodeAttributes, ObjectAttributes};
use hwlocality::object::distance::DistancesKind;
use hwlocality::object::types::ObjectType;

use crate::{
    Cache, Core, CpuId, CpuSet, InvalidMachine, Machine, MemoryTraits, NodeId, NumaNode, Parts, Socket,
};

/// No Linux architecture has larger ordinary pages.
const MAX_BASE_PAGE: u64 = 64 << 10;

pub(super) fn machine(topology: &Topology) -> Result<Machine, InvalidMachine> {
    let online: CpuSet = topology.objects_with_type(ObjectType::PU).filter_map(os_id).map(CpuId).collect();
    let sockets = sockets(topology, &online);
    let nodes = nodes(topology, &online, &sockets);
    let caches =
        numbered(topology, ObjectType::L3Cache, &online).map(|(id, cpus)| Cache { id, cpus }).collect();
    let cores = cores(topology, &online, &nodes);
    let distances = distances(topology, nodes.len()).unwrap_or_default();
    let traits = memory_traits(topology, &nodes);
    Ok(Machine::new(Parts { sockets, nodes, caches, cores, distances })?.with_memory_traits(traits))
}

fn memory_traits(topology: &Topology, nodes: &[NumaNode]) -> BTreeMap<NodeId, MemoryTraits> {
    let traits = |object: &TopologyObject| {
        let node = nodes.iter().find(|node| os_id(object) == Some(node.id.0) && !node.gpu_memory)?;
        let subtype = object.subtype().map(|subtype| subtype.to_string_lossy().into_owned());
        (node.cpus.is_empty() || subtype.is_some())
            .then(|| (node.id, MemoryTraits::new(subtype.unwrap_or_default(), cpus_of(object))))
    };
    topology.objects_with_type(ObjectType::NUMANode).filter_map(traits).collect()
}

/// CPUs outside every package make up one more socket.
fn sockets(topology: &Topology, online: &CpuSet) -> Vec<Socket> {
    let mut sockets: Vec<_> =
        numbered(topology, ObjectType::Package, online).map(|(id, cpus)| Socket { id, cpus }).collect();
    let cpus = online - &sockets.iter().map(|socket| &socket.cpus).collect();
    if !cpus.is_empty() {
        let id = sockets.iter().map(|socket| socket.id.saturating_add(1)).max().unwrap_or(0);
        sockets.push(Socket { id, cpus });
    }
    sockets
}

/// hwloc lists the CPUs *near* each node, even a node of memory alone. A CPU's owner is the node with the
/// fewest CPUs near it, then the one with the lowest id.
fn nodes(topology: &Topology, online: &CpuSet, sockets: &[Socket]) -> Vec<NumaNode> {
    let mut nodes: Vec<_> = topology.objects_with_type(ObjectType::NUMANode).filter_map(node).collect();
    nodes.sort_by_key(|node| (node.gpu_memory, node.cpus.len(), node.id));
    let mut unowned = online.clone();
    for node in &mut nodes {
        node.cpus = &node.cpus & &unowned;
        unowned -= &node.cpus;
    }
    // CPUs whose node is offline join one in their socket, else the first. An invented node would end up in
    // `cpuset.mems`, which the kernel refuses.
    for socket in sockets {
        let strays = &socket.cpus & &unowned;
        let remoteness =
            |node: &NumaNode| (!node.cpus.intersects(&socket.cpus), node.cpus.is_empty(), node.id);
        if let Some(nearest) = nodes.iter_mut().min_by_key(|node| remoteness(node)) {
            nearest.cpus |= &strays;
        }
    }
    mark_gpu_instances(&mut nodes);
    nodes
}

/// NVIDIA's driver brings the memory of a GPU's MIG instances online on the nodes after the GPU's own, and hwloc
/// marks only that one.
fn mark_gpu_instances(nodes: &mut [NumaNode]) {
    const MAX_INSTANCES: u16 = 7;
    let gpus: Vec<u16> = nodes.iter().filter(|node| node.gpu_memory).map(|node| node.id.0).collect();
    for node in nodes.iter_mut().filter(|node| node.cpus.is_empty()) {
        node.gpu_memory |=
            gpus.iter().any(|&gpu| node.id.0.checked_sub(gpu).is_some_and(|step| step <= MAX_INSTANCES));
    }
}

fn node(object: &TopologyObject) -> Option<NumaNode> {
    let ObjectAttributes::NUMANode(attributes) = object.attributes()? else { return None };
    Some(NumaNode {
        id: NodeId(os_id(object)?),
        cpus: cpus_of(object),
        memory: attributes.local_memory().map_or(0, u64::from),
        hugepages: hugepages(attributes),
        gpu_memory: object.subtype() == Some(c"GPUMemory"),
    })
}

/// Size alone does not tell: 64 KiB pages are ordinary on POWER, and huge on an arm64 kernel with 4 KiB pages.
fn hugepages(attributes: &NUMANodeAttributes<'_>) -> BTreeMap<u64, u64> {
    let mut pages: BTreeMap<_, _> =
        attributes.page_types().iter().map(|pages| (pages.size().get(), pages.count())).collect();
    if let Some(smallest) = pages.first_entry().filter(|smallest| *smallest.key() <= MAX_BASE_PAGE) {
        smallest.remove();
    }
    pages
}

/// A CPU outside every core is a core of its own, and a core that a hypervisor spread over nodes is one in each.
fn cores(topology: &Topology, online: &CpuSet, nodes: &[NumaNode]) -> Vec<Core> {
    let mut siblings: Vec<_> = topology.objects_with_type(ObjectType::Core).map(cpus_of).collect();
    let loners = online - &siblings.iter().collect();
    siblings.extend(loners.iter().map(|cpu| CpuSet::from_iter([cpu])));

    let kinds: Vec<_> =
        topology.cpu_kinds().into_iter().flatten().map(|kind| cpu_set(&kind.cpuset)).collect();
    let kind_of = |cpus: &CpuSet| kinds.iter().position(|kind| kind.intersects(cpus))?.try_into().ok();
    siblings
        .iter()
        .flat_map(|cpus| {
            nodes.iter().filter(|node| node.cpus.intersects(cpus)).map(move |node| cpus & &node.cpus)
        })
        .map(|cpus| Core { kind: kind_of(&cpus).unwrap_or(0), cpus })
        .collect()
}

/// The first matrix of latencies that covers every node.
fn distances(topology: &Topology, nodes: usize) -> Option<BTreeMap<(NodeId, NodeId), u32>> {
    let matrices =
        topology.distances_with_type(Some(DistancesKind::MEANS_LATENCY), ObjectType::NUMANode).ok()?;
    let matrix = matrices.iter().find(|matrix| matrix.num_objects() == nodes)?;
    matrix
        .object_distances()
        .map(|((from, to), value)| {
            Some(((NodeId(os_id(from?)?), NodeId(os_id(to?)?)), value.try_into().ok()?))
        })
        .collect()
}

/// The objects of one type that have online CPUs: by the OS's ids if each has its own, else by position.
fn numbered(topology: &Topology, kind: ObjectType, online: &CpuSet) -> impl Iterator<Item = (u32, CpuSet)> {
    let objects: Vec<_> = topology.objects_with_type(kind).collect();
    let mut ids: Vec<u32> = objects.iter().filter_map(|object| os_id(object)).collect();
    if BTreeSet::from_iter(&ids).len() < objects.len() {
        ids = (0..).take(objects.len()).collect();
    }
    let cpus = objects.into_iter().map(move |object| &cpus_of(object) & online);
    ids.into_iter().zip(cpus).filter(|(_, cpus)| !cpus.is_empty())
}

fn os_id<T: TryFrom<usize>>(object: &TopologyObject) -> Option<T> {
    object.os_index()?.try_into().ok()
}

fn cpus_of(object: &TopologyObject) -> CpuSet {
    object.cpuset().map(|cpus| cpu_set(&cpus)).unwrap_or_default()
}

fn cpu_set(bitmap: &hwlocality::cpu::cpuset::CpuSet) -> CpuSet {
    bitmap.iter_set().map_while(|bit| u16::try_from(usize::from(bit)).ok()).map(CpuId).collect()
}
