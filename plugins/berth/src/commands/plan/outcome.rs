//! Plays pods' arrivals and departures through the daemon's allocator.

use std::collections::BTreeMap;

use berth_cluster::{Script, Step};
use berth_managers::{
    Allocation, Allocator, ContainerName, ContainerSpec, Device, Ledger, Misalignment, Place, PodDevices,
    PodMetadata, PodSpec, Refusal, ResourceName, Role, as_listed,
};
use berth_topology::{CpuSet, Machine, NodeSet};

use super::inventory::Inventory;
use crate::api::{InClass, Room};

/// What became of each pod, and the node as they leave it.
pub(super) struct Plan<'a> {
    pub(super) allocator: &'a Allocator,
    pub(super) ledger: Ledger,
    pub(super) inventory: Inventory,
    /// In the order of arrival.
    pub(super) pods: Vec<Outcome<'a>>,
}

pub(super) struct Outcome<'a> {
    pub(super) pod: &'a PodSpec,
    pub(super) verdict: Result<Admitted, Refusal>,
    /// If the pod was deleted again, the number of pods that had arrived by then.
    pub(super) deleted_after: Option<usize>,
}

/// The moment of a pod's admission, when its init containers still hold their grants.
pub(super) struct Admitted {
    allocation: Allocation,
    places: BTreeMap<ContainerName, Place>,
    devices: PodDevices,
    pub(super) shared_pool: CpuSet,
}

impl<'a> Plan<'a> {
    pub(super) fn new(allocator: &'a Allocator, inventory: Inventory, script: &'a Script) -> Self {
        let mut plan = Self { allocator, ledger: Ledger::default(), inventory, pods: Vec::new() };
        let mut places = BTreeMap::new();
        for (step, metadata) in script.steps_with_metadata() {
            let arrived = plan.pods.len();
            match step {
                Step::Arrive(pod) => {
                    places.insert(&pod.uid, arrived);
                    let verdict = plan.admit(pod, metadata);
                    plan.pods.push(Outcome { pod, verdict, deleted_after: None });
                }
                Step::Leave(uid) => {
                    let Some(outcome) = places.remove(uid).map(|place| &mut plan.pods[place]) else {
                        continue;
                    };
                    if let Ok(admitted) = &outcome.verdict {
                        plan.ledger.remove(uid);
                        plan.inventory.release(&admitted.devices);
                        outcome.deleted_after = Some(arrived);
                    }
                }
            }
        }
        plan
    }

    pub(super) fn shared_pool(&self) -> CpuSet {
        self.allocator.shared_pool(&self.ledger)
    }

    pub(super) fn nodes(&self) -> Vec<Room> {
        Room::list(self.allocator, &self.ledger)
    }

    fn admit(&mut self, pod: &PodSpec, metadata: &PodMetadata) -> Result<Admitted, Refusal> {
        let (classes, lots) = (self.allocator.classes().choose_for(pod, metadata)?, self.inventory.lots());
        let allocators = self.allocator.for_pod(&classes).among(&lots);
        let devices = self.inventory.choose(&allocators, &self.ledger, pod)?;
        let allocation = allocators.admit(&self.ledger, pod, &as_listed(pod, &devices))?;
        self.inventory.hold(&devices);
        self.ledger.insert(pod.uid.clone(), allocation.clone());
        let shared_pool = self.shared_pool();
        // Once a pod has started, the daemon gives back what its init containers did not pass on.
        let lasting = allocation.grants.iter().filter(|grant| grant.role != Role::Init);
        self.ledger.insert(pod.uid.clone(), Allocation { grants: lasting.cloned().collect() });
        let place = |name: &ContainerName| {
            (name.clone(), self.allocator.place(classes.of(name), allocation.grant(name)))
        };
        let places = pod.containers.iter().map(|container| place(&container.name)).collect();
        Ok(Admitted { allocation, places, devices, shared_pool })
    }
}

impl Admitted {
    /// The CPUs that a container runs on alone, if it has any.
    pub(super) fn cpus(&self, container: &ContainerSpec) -> Option<&CpuSet> {
        self.places.get(&container.name).map(|place| &place.cpus).filter(|cpus| !cpus.is_empty())
    }

    pub(super) fn in_class(&self, container: &ContainerSpec) -> InClass {
        self.places.get(&container.name).map(InClass::new).unwrap_or_default()
    }

    /// The nodes that a container's memory is bound to, if it is.
    pub(super) fn mems(&self, container: &ContainerSpec) -> Option<&NodeSet> {
        self.allocation.grant(&container.name).map(|grant| &grant.mems).filter(|nodes| !nodes.is_empty())
    }

    /// A container's devices, by resource.
    pub(super) fn devices(
        &self,
        container: &ContainerSpec,
    ) -> impl Iterator<Item = (&ResourceName, &Vec<Device>)> {
        self.devices.get(&container.name).into_iter().flatten()
    }

    /// Those that its CPUs or its memory are not known to be near, each with its message.
    pub(super) fn misalignments(
        &self,
        machine: &Machine,
        container: &ContainerSpec,
    ) -> Vec<(String, Misalignment)> {
        let held = self.allocation.grant(&container.name).zip(self.devices.get(&container.name));
        let Some((grant, devices)) = held else { return Vec::new() };
        Misalignment::find(machine, grant, devices)
            .into_iter()
            .map(|it| (it.describe(machine, grant), it))
            .collect()
    }
}
