//! The dispatcher's answer to `berth status`. It only gathers the facts; the command draws them.

use std::collections::BTreeMap;

use berth_engine::Mode;
use berth_managers::{Allocation, ContainerName, DeviceListing, Devices, PodName, Violation};
use itertools::Itertools;

use super::dispatch::{Dispatcher, MAX_PATIENCE};
use crate::api::status::{self as report, Container, Cpi, Device, Pod, Report, Waiter, Who};
use crate::api::{Layout, Policies, Room};

impl Dispatcher {
    pub(super) async fn status(&mut self) -> anyhow::Result<String> {
        let kubelet = &self.pod_resources;
        let answers =
            tokio::try_join!(kubelet.allocatable_devices(MAX_PATIENCE), kubelet.held_devices(MAX_PATIENCE));
        let devices = answers.map(|(allocatable, listing)| devices(&allocatable, &listing));
        let devices = devices.map_err(|error| format!("{:#}", anyhow::Error::new(error)));
        let cpi =
            self.measuring.metrics().latest_cpi(|pod, container, cpi| Cpi { who: who(pod, container), cpi });

        let (allocator, ledger) = (self.engine.allocator(), self.engine.ledger());
        let enforces = self.engine.mode() == Mode::Enforce;
        let is_current = enforces || self.handover.is_recording;
        let holders = self.engine.allocations().filter(|(_, held)| is_current && !held.grants.is_empty());
        let waiting = self.waiting.iter().map(|wait| Waiter {
            who: who(&wait.pod, &wait.container),
            reason: wait.reason.clone(),
            refused: wait.refused_at.is_some(),
        });
        Ok(serde_json::to_string(&Report {
            version: env!("CARGO_PKG_VERSION").into(),
            mode: if enforces { report::Mode::Enforce } else { report::Mode::Observe },
            released: self.handover.is_released,
            synchronized: self.health.is_synchronized(),
            settings_valid: self.metrics.settings_valid.get() != 0,
            conflicts: self.engine.audit().iter().map(|conflict| self.by_name(conflict)).collect(),
            policies: Policies::new(allocator.policy()),
            reserved_cpus: allocator.reserved_cpus().clone(),
            shared_pool: enforces.then(|| allocator.shared_pool(ledger)),
            numa_nodes: enforces.then(|| Room::list(allocator, ledger)),
            pods: holders.sorted_by_key(|&(name, _)| name).map(|(name, held)| pod(name, held)).collect(),
            waiting: waiting.sorted_by(|a, b| a.who.cmp(&b.who)).collect(),
            devices_unavailable: devices.as_ref().err().cloned(),
            devices: devices.ok(),
            cpi_unavailable: cpi.as_ref().err().map(|&reason| reason.to_owned()),
            cpi: cpi.ok(),
            machine: Layout::new(allocator.machine()),
        })?)
    }

    /// The audit knows pods by UID only.
    fn by_name(&self, conflict: &Violation) -> String {
        let owner = self.engine.running().find(|(pod, _)| conflict.pod() == Some(&pod.uid));
        let text = conflict.to_string();
        owner.map_or(text.clone(), |(pod, _)| text.replace(pod.uid.as_str(), &pod.name.to_string()))
    }
}

fn pod(name: &PodName, allocation: &Allocation) -> Pod {
    let containers = allocation.grants.iter().map(|grant| Container {
        name: grant.container.as_str().into(),
        cpus: (!grant.cpus.is_empty()).then(|| grant.cpus.clone()),
        mems: (!grant.mems.is_empty()).then(|| grant.mems.clone()),
    });
    Pod { namespace: name.namespace.clone(), name: name.name.clone(), containers: containers.collect() }
}

/// By resource and id. One that has turned unhealthy is no longer allocatable, and may still be held.
fn devices(allocatable: &Devices, listing: &DeviceListing) -> Vec<Device> {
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

fn who(pod: &PodName, container: &ContainerName) -> Who {
    Who { namespace: pod.namespace.clone(), name: pod.name.clone(), container: container.as_str().into() }
}
