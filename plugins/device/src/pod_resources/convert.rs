//! Between the API's messages and berth's types.

use std::collections::{BTreeMap, BTreeSet};

use berth_managers::{Device, DeviceListing, Devices, Grant, MemoryKind, PodName};
use berth_topology::{CpuSet, NodeId, NodeSet};

use super::proto::{ContainerDevices, ContainerMemory, NumaNode, PodResources, TopologyInfo};

pub(super) fn listing(pods: &[PodResources]) -> DeviceListing {
    let containers = |pod: &PodResources| {
        pod.containers.iter().map(|held| (held.name.as_str().into(), devices(&held.devices))).collect()
    };
    pods.iter().map(|pod| (name(pod), containers(pod))).collect()
}

pub(super) fn name(pod: &PodResources) -> PodName {
    PodName { namespace: pod.namespace.clone(), name: pod.name.clone() }
}

/// The kubelet lists a device once for each node that it is near.
pub(super) fn devices(items: &[ContainerDevices]) -> Devices {
    let mut places: BTreeMap<(&str, &str), NodeSet> = BTreeMap::new();
    for item in items {
        let nodes = item.topology.iter().flat_map(|topology| &topology.nodes);
        // Some plugins pass on the kernel's -1 for an unknown node.
        let nodes: NodeSet = nodes.filter_map(|node| node.id.try_into().ok().map(NodeId)).collect();
        for id in &item.device_ids {
            *places.entry((&item.resource_name, id)).or_default() |= &nodes;
        }
    }
    let mut devices = Devices::new();
    for ((resource, id), nodes) in places {
        devices.entry(resource.into()).or_default().push(Device { id: id.into(), nodes });
    }
    devices
}

pub(super) fn cpu_ids(cpus: &CpuSet) -> Vec<i64> {
    cpus.iter().map(|cpu| cpu.0.into()).collect()
}

pub(super) fn blocks(grant: &Grant) -> Vec<ContainerMemory> {
    let kinds: BTreeSet<MemoryKind> = grant.charges.iter().map(|charge| charge.kind).collect();
    kinds.into_iter().map(|kind| block(kind, grant.bytes(kind), grant.mems.iter())).collect()
}

pub(super) fn block(kind: MemoryKind, size: u64, nodes: impl IntoIterator<Item = NodeId>) -> ContainerMemory {
    ContainerMemory { memory_type: kind.to_string(), size, topology: Some(topology(nodes)) }
}

pub(super) fn topology(nodes: impl IntoIterator<Item = NodeId>) -> TopologyInfo {
    TopologyInfo { nodes: nodes.into_iter().map(|node| NumaNode { id: node.0.into() }).collect() }
}
