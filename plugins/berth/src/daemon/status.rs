//! The answer to `berth status`. It only gathers the facts; the command draws them.

use std::collections::BTreeMap;

use berth_engine::{Inventory, Mode, NodeView};
use berth_managers::{ContainerName, Place, PodName, Violation};
use itertools::Itertools;
use tokio::sync::oneshot;

use super::host::LiveSettings;
use super::main_loop::Outlets;
use crate::api::status::{self as report, ClaimedDevice, Container, Cpi, Device, Pod, Report, Waiter, Who};
use crate::api::{InClass, Layout, Policies, Room};

/// A request for the status, with the kubelet's part already looked up.
pub(super) struct StatusAsk {
    pub(super) inventory: Result<Inventory, String>,
    pub(super) reply: oneshot::Sender<Report>,
}

pub(super) fn answer(
    ask: StatusAsk,
    node: NodeView<'_>,
    settings: &LiveSettings,
    Outlets { measuring, gate, quieting, .. }: &Outlets,
) {
    let cpi = measuring.metrics().latest_cpi(|pod, container, cpi| Cpi { who: who(pod, container), cpi });
    let (allocator, ledger) = (node.allocator(), node.ledger());
    let enforces = node.mode() == Mode::Enforce;
    let holders = node.places().filter(|(_, places)| node.is_ledger_current() && !places.is_empty());
    let waiting = node.unplaced().map(|unplaced| Waiter {
        who: who(unplaced.pod, unplaced.container),
        reason: unplaced.reason.into(),
        refused: unplaced.is_refused,
        position: unplaced.position,
    });
    // The command may have stopped waiting.
    let _ = ask.reply.send(Report {
        version: env!("CARGO_PKG_VERSION").into(),
        mode: if enforces { report::Mode::Enforce } else { report::Mode::Observe },
        released: node.is_released(),
        synchronized: node.is_synchronized(),
        settings_valid: settings.is_valid(),
        settings_missing: settings.is_missing(),
        strict: gate.status(),
        conflicts: node.audit().iter().map(|conflict| by_name(conflict, node)).collect(),
        policies: Policies::of(allocator),
        reserved_cpus: allocator.reserved_cpus().clone(),
        kept_cpus: allocator.kept_cpus().clone(),
        shared_pool: enforces.then(|| allocator.shared_pool(ledger)),
        numa_nodes: enforces.then(|| Room::list(allocator, ledger)),
        pods: holders.sorted_by_key(|&(name, _)| name).map(|(name, places)| pod(name, &places)).collect(),
        waiting: waiting.sorted_by(|a, b| a.who.cmp(&b.who)).collect(),
        devices: ask.inventory.as_ref().ok().map(devices),
        devices_unavailable: ask.inventory.err(),
        claimed_devices: claimed_devices(node),
        steering: node.steers(),
        cpi_unavailable: cpi.as_ref().err().map(|&reason| reason.to_owned()),
        cpi: cpi.ok(),
        exclusive_containers: quieting
            .containers(node)
            .into_iter()
            .sorted_by(|a, b| a.who.cmp(&b.who))
            .collect(),
        isolation_problems: quieting.problems(),
        machine: Layout::new(allocator.machine()),
    });
}

/// The audit knows pods by UID only.
fn by_name(conflict: &Violation, node: NodeView<'_>) -> String {
    let owner = node.running().find(|(pod, _)| conflict.pod() == Some(&pod.uid));
    let text = conflict.to_string();
    owner.map_or(text.clone(), |(pod, _)| text.replace(pod.uid.as_str(), &pod.name.to_string()))
}

fn pod(name: &PodName, places: &[(&ContainerName, Place)]) -> Pod {
    let containers = places.iter().map(|(container, place)| Container {
        name: container.as_str().into(),
        cpus: Some(&place.cpus | &place.offline_cpus).filter(|cpus| !cpus.is_empty()),
        mems: (!place.mems.is_empty()).then(|| place.mems.clone()),
        in_class: InClass::new(place),
    });
    Pod { namespace: name.namespace.clone(), name: name.name.clone(), containers: containers.collect() }
}

/// By resource and id. A device that has turned unhealthy is no longer allocatable, and may still be held.
fn devices(Inventory { allocatable, listing }: &Inventory) -> Vec<Device> {
    let held = listing.iter().flat_map(|(pod, containers)| {
        containers.iter().map(move |(container, devices)| (Some((pod, container)), devices))
    });
    let mut all = BTreeMap::new();
    for (holder, resources) in [(None, allocatable)].into_iter().chain(held) {
        for (resource, devices) in resources {
            for device in devices {
                let entry = all.entry((resource, &device.id)).or_insert_with(|| Device {
                    resource: resource.as_str().into(),
                    id: device.id.as_str().into(),
                    nodes: (!device.nodes.is_empty()).then(|| device.nodes.clone()),
                    held_by: Vec::new(),
                });
                entry.held_by.extend(holder.map(|(pod, container)| who(pod, container)));
            }
        }
    }
    all.into_values().collect()
}

/// By driver, pool and device.
fn claimed_devices(node: NodeView<'_>) -> Vec<ClaimedDevice> {
    let all = node.claimed().map(|(pod, device, nodes)| {
        let users = pod.containers.iter().filter(|container| device.serves(&container.name, container.role));
        ClaimedDevice {
            driver: device.driver.clone(),
            pool: device.pool.clone(),
            device: device.name.clone(),
            claim: device.claim.clone(),
            nodes: (!nodes.is_empty()).then_some(nodes),
            held_by: users.map(|container| who(&pod.name, &container.name)).collect(),
        }
    });
    all.sorted_by(|a, b| (&a.driver, &a.pool, &a.device).cmp(&(&b.driver, &b.pool, &b.device))).collect()
}

fn who(pod: &PodName, container: &ContainerName) -> Who {
    Who { namespace: pod.namespace.clone(), name: pod.name.clone(), container: container.as_str().into() }
}
