//! A report as a NodeResourceTopology, for schedulers that go by amounts.

use std::hash::Hasher;

use berth_managers::{MemoryKind, PodName, Report, Scope, TopologyPolicy};
use berth_topology::NumaNode;
use itertools::Itertools;
use serde_json::{Value, json};
use twox_hash::XxHash64;

use crate::Room;

/// The fingerprint, version 1, by which a scheduler tells which pods an object accounts for.
pub fn fingerprint<'a>(pods: impl IntoIterator<Item = &'a PodName>) -> String {
    let of_pod = |pod: &PodName| {
        XxHash64::oneshot(XxHash64::oneshot(0, pod.namespace.as_bytes()), pod.name.as_bytes())
    };
    let mut all = XxHash64::with_seed(0);
    pods.into_iter().map(of_pod).sorted().for_each(|hash| all.write(&hash.to_le_bytes()));
    format!("pfp0v001{:016x}", all.finish())
}

/// All fields of the object but its kind and metadata. `fingerprint` is that of the node's pods that are not Pending.
pub fn resource_topology(report: &Report, fingerprint: &str) -> Option<Value> {
    let room = Room::new(report.clone()).ok()?;
    // An observer does not know the kubelet's policy, and under this one no reader turns a pod down.
    let policy = if report.is_enforcing { report.policy.topology } else { TopologyPolicy::None };
    let attributes = [
        ("topologyManagerPolicy", policy.name()),
        ("topologyManagerScope", if report.policy.scope == Scope::Pod { "pod" } else { "container" }),
        ("topologyManagerMaxNUMANodes", &report.machine.nodes().len().max(8).to_string()),
        ("nodeTopologyPodsFingerprint", fingerprint),
        ("nodeTopologyPodsFingerprintMethod", "all"),
    ]
    .map(|(name, value)| json!({"name": name, "value": value}));
    let nodes = report.machine.nodes().iter().filter(|node| !node.gpu_memory).collect_vec();
    let zone = |node: &&NumaNode| {
        let cost =
            |to: &&NumaNode| json!({"name": name(to), "value": report.machine.distance(node.id, to.id)});
        let costs: Value = nodes.iter().map(cost).collect();
        json!({"name": name(node), "type": "Node", "costs": costs, "resources": resources(&room, node)})
    };
    Some(json!({"attributes": attributes, "zones": nodes.iter().map(zone).collect::<Value>()}))
}

fn name(node: &NumaNode) -> String {
    format!("node-{}", node.id)
}

fn resources(room: &Room, node: &NumaNode) -> Vec<Value> {
    let (allocator, ledger) = (room.allocator(), room.ledger());
    let resource = |name: String, [capacity, allocatable, available]: [u64; 3]| {
        let [capacity, allocatable, available] =
            [capacity, allocatable, available].map(|amount| amount.to_string());
        json!({"name": name, "capacity": capacity, "allocatable": allocatable, "available": available})
    };

    // Readers demand that some zone has each resource, so what berth does not pin is all available.
    let (all, pinnable) = (node.cpus.len(), allocator.allocatable_cpus());
    let cpus = match pinnable.is_empty() {
        true => [all; 3],
        false => [all, node.cpus.overlap(&pinnable), node.cpus.overlap(&allocator.free_cpus(ledger))],
    };
    let mut resources = vec![resource("cpu".into(), cpus.map(|count| count as u64))];

    let pools = node
        .hugepages
        .iter()
        .map(|(&size, &count)| (MemoryKind::Hugepages(size), size.saturating_mul(count)));
    for (kind, capacity) in [(MemoryKind::Ordinary, node.memory)].into_iter().chain(pools) {
        let allocatable = match allocator.memory_nodes().is_empty() {
            true => capacity,
            false => allocator
                .allocatable(node.id)
                .find(|&(offered, _)| offered == kind)
                .map_or(0, |(_, bytes)| bytes),
        };
        let available = allocatable.saturating_sub(ledger.charged(node.id, kind));
        resources.push(resource(kind.to_string(), [capacity, allocatable, available]));
    }

    // A device near several nodes counts on the first, as it does in an admission.
    let here = room.devices().iter().filter(|lot| lot.nodes.first() == Some(node.id));
    for (name, lots) in
        here.into_group_map_by(|lot| &lot.resource).into_iter().sorted_by_key(|&(name, _)| name)
    {
        let all = lots.iter().map(|lot| lot.count as u64).sum();
        let free = lots.iter().filter(|lot| lot.holder.is_none()).map(|lot| lot.count as u64).sum();
        resources.push(resource(name.as_str().into(), [all, all, free]));
    }
    resources
}
