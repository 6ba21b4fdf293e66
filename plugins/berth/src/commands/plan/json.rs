//! The JSON form of a plan. Scripts depend on it.

use std::collections::BTreeMap;

use berth_managers::{ContainerName, ContainerSpec, DeviceId, MemoryKind, Misalignment, ResourceName, Role};
use berth_topology::{CpuSet, Machine, NodeId, NodeSet};
use serde::Serialize;

use super::outcome::{Admitted, Outcome, Plan};
use crate::api::InClass;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report<'a> {
    pods: Vec<Pod<'a>>,
    reserved_cpus: &'a CpuSet,
    shared_cpus: CpuSet,
    numa_nodes: Vec<Node>,
    free_devices: Vec<Device>,
}

#[derive(Serialize)]
struct Pod<'a> {
    name: &'a str,
    namespace: &'a str,
    admitted: bool,
    #[serde(flatten)]
    verdict: Verdict<'a>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Verdict<'a> {
    Admitted { deleted: bool, shared_cpus: &'a CpuSet, containers: Vec<Container<'a>> },
    Refused { reason: String, message: &'a str },
}

#[derive(Serialize)]
struct Container<'a> {
    name: &'a ContainerName,
    role: Role,
    exclusive: bool,
    cpus: &'a CpuSet,
    mems: Option<&'a NodeSet>,
    #[serde(flatten)]
    in_class: InClass,
    devices: Vec<Device>,
    misalignments: Vec<Misaligned>,
}

#[derive(Serialize)]
struct Device {
    resource: ResourceName,
    id: DeviceId,
    /// Null if its locality is unknown.
    nodes: Option<NodeSet>,
}

#[derive(Serialize)]
struct Misaligned {
    #[serde(flatten)]
    device: Device,
    message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: NodeId,
    free_cpus: CpuSet,
    free_bytes: BTreeMap<MemoryKind, u64>,
}

impl<'a> Report<'a> {
    pub(super) fn new(plan: &'a Plan<'_>) -> Self {
        let nodes = plan.nodes().into_iter().map(|node| Node {
            id: node.id,
            free_cpus: node.free_cpus,
            free_bytes: node.memory.iter().flatten().map(|memory| (memory.kind, memory.free_bytes)).collect(),
        });
        Self {
            pods: plan.pods.iter().map(|outcome| Pod::new(plan.allocator.machine(), outcome)).collect(),
            reserved_cpus: plan.allocator.reserved_cpus(),
            shared_cpus: plan.shared_pool(),
            numa_nodes: nodes.collect(),
            free_devices: Device::list(&plan.inventory.free()),
        }
    }
}

impl<'a> Pod<'a> {
    fn new(machine: &Machine, outcome: &'a Outcome<'_>) -> Self {
        let pod = outcome.pod;
        let verdict = match &outcome.verdict {
            Ok(admitted) => Verdict::Admitted {
                deleted: outcome.deleted_after.is_some(),
                shared_cpus: &admitted.shared_pool,
                containers: pod
                    .containers
                    .iter()
                    .map(|spec| Container::new(machine, spec, admitted))
                    .collect(),
            },
            Err(refusal) => {
                Verdict::Refused { reason: refusal.reason.to_string(), message: &refusal.message }
            }
        };
        Self {
            name: &pod.name.name,
            namespace: &pod.name.namespace,
            admitted: outcome.verdict.is_ok(),
            verdict,
        }
    }
}

impl<'a> Container<'a> {
    fn new(machine: &Machine, spec: &'a ContainerSpec, admitted: &'a Admitted) -> Self {
        let own = admitted.cpus(spec);
        Self {
            name: &spec.name,
            role: spec.role,
            exclusive: own.is_some(),
            cpus: own.unwrap_or(&admitted.shared_pool),
            mems: admitted.mems(spec),
            in_class: admitted.in_class(spec),
            devices: Device::list(admitted.devices(spec)),
            misalignments: admitted.misalignments(machine, spec).into_iter().map(Misaligned::new).collect(),
        }
    }
}

impl Device {
    fn new(resource: &ResourceName, device: &berth_managers::Device) -> Self {
        let nodes = Some(device.nodes.clone()).filter(|nodes| !nodes.is_empty());
        Self { resource: resource.clone(), id: device.id.clone(), nodes }
    }

    fn list<'a>(
        all: impl IntoIterator<Item = (&'a ResourceName, &'a Vec<berth_managers::Device>)>,
    ) -> Vec<Self> {
        let each = all.into_iter();
        each.flat_map(|(resource, devices)| devices.iter().map(|device| Self::new(resource, device)))
            .collect()
    }
}

impl Misaligned {
    fn new((message, found): (String, Misalignment)) -> Self {
        Self { device: Device::new(&found.resource, &found.device), message }
    }
}
