//! Between the API's messages and berth's types.

use std::collections::{BTreeMap, BTreeSet};

use berth_managers::{ClaimedDevice, Device, DeviceListing, Devices, Grant, MemoryKind, PodName};
use berth_topology::{CpuSet, NodeId, NodeSet};
use prost::Message;

use super::proto::{
    ClaimResource, ContainerDevices, ContainerMemory, DynamicResource, NumaNode, PodResources, TopologyInfo,
};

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

/// Adds a claimed device to a container's dynamic resources, unless the kubelet has. It leaves out those of a claim that
/// no container names, and those for which the driver has nothing to put in a container.
pub(super) fn add_claimed(resources: &mut Vec<Vec<u8>>, namespace: &str, device: &ClaimedDevice) {
    let ClaimedDevice { claim, driver, pool, name, .. } = device.clone();
    let resource = ClaimResource { driver_name: driver, pool_name: pool, device_name: name };
    let listed = resources.iter_mut().find_map(|bytes| {
        let listed =
            DynamicResource::decode(bytes.as_slice()).ok().filter(|listed| listed.claim_name == claim)?;
        Some((listed.claim_resources.contains(&resource), bytes))
    });
    let entry = DynamicResource {
        claim_name: claim,
        claim_namespace: namespace.into(),
        claim_resources: vec![resource],
    };
    match listed {
        Some((true, _)) => {}
        // Two messages end to end read as their merger.
        Some((false, bytes)) => bytes.extend(entry.encode_to_vec()),
        None => resources.push(entry.encode_to_vec()),
    }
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
