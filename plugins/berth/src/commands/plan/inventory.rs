//! The devices of the configured resources, handed out as by a kubelet that follows berth's advice.

use std::collections::{BTreeMap, BTreeSet};

use berth_cluster::Step;
use berth_device::{Resource, Selector};
use berth_managers::{
    ContainerSpec, Device, DeviceId, DeviceLot, Devices, Ledger, PodAllocator, PodDevices, PodSpec, Reason,
    Refusal, ResourceName,
};
use berth_topology::{NodeSet, PciDevice};
use itertools::Itertools;

use crate::draw::place;

#[derive(Default)]
pub(super) struct Inventory {
    all: Devices,
    held: BTreeSet<(ResourceName, DeviceId)>,
    /// The resources that are selected by path. Only the node itself knows how many they have.
    unlimited: BTreeSet<ResourceName>,
    /// The resources that select by driver, and were given a device whose driver is not known.
    assumed: BTreeSet<ResourceName>,
}

impl Inventory {
    pub(super) fn new(resources: &[Resource], devices: &[PciDevice]) -> Self {
        let driverless: Vec<_> = devices.iter().filter(|device| device.driver.is_none()).cloned().collect();
        let mut inventory = Self::default();
        for resource in resources {
            let Selector::Pci(selector) = &resource.selector else {
                inventory.unlimited.insert(resource.name.clone());
                continue;
            };
            if !selector.drivers.is_empty() && !resource.offer(&driverless).is_empty() {
                inventory.assumed.insert(resource.name.clone());
            }
            inventory.all.insert(resource.name.clone(), resource.offer(devices));
        }
        inventory
    }

    /// Remarks on the resources that the plan cannot count.
    pub(super) fn notes<'a>(&'a self, steps: &'a [Step]) -> impl Iterator<Item = String> {
        let containers = steps.iter().flat_map(|step| match step {
            Step::Arrive(pod) => pod.containers.as_slice(),
            Step::Leave(_) => &[],
        });
        let asked: BTreeSet<_> = containers.flat_map(|container| container.devices.keys()).collect();
        let uncounted = asked.into_iter().filter(|name| !self.all.contains_key(name));
        let (unlimited, unknown): (Vec<_>, Vec<_>) =
            uncounted.partition(|name| self.unlimited.contains(name));
        let empty = self.all.iter().filter(|(_, devices)| devices.is_empty()).map(|(name, _)| name).collect();
        [
            ("ignored, not among the devices in the settings", unknown),
            ("taken as unlimited, since only the node knows its device paths", unlimited),
            ("no PCI device matches; compare the selector with `berth topology`", empty),
            ("devices with no known driver are taken to have the selector's", self.assumed.iter().collect()),
        ]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(remark, names)| format!("{remark}: {}", names.iter().format(", ")))
    }

    pub(super) fn all(&self) -> &Devices {
        &self.all
    }

    /// Has an entry for each resource in [`Self::all`].
    pub(super) fn free(&self) -> Devices {
        let mut free = self.all.clone();
        for (resource, devices) in &mut free {
            devices.retain(|device| !self.held.contains(&(resource.clone(), device.id.clone())));
        }
        free
    }

    /// Says only whether devices are held, and not by whom.
    pub(super) fn lots(&self) -> Vec<DeviceLot> {
        let all = self.all.iter().flat_map(|(resource, devices)| {
            devices
                .iter()
                .map(move |it| (resource, &it.nodes, self.held.contains(&(resource.clone(), it.id.clone()))))
        });
        let lot = |(count, (resource, nodes, is_held)): (usize, (&ResourceName, &NodeSet, bool))| {
            DeviceLot::new(resource.clone(), nodes.clone(), is_held.then(|| "".into()), count)
        };
        all.sorted().dedup_with_count().map(lot).collect()
    }

    /// The devices that a pod would get. They stay free until [`Self::hold`].
    pub(super) fn choose(
        &self,
        allocators: &PodAllocator<'_>,
        ledger: &Ledger,
        pod: &PodSpec,
    ) -> Result<PodDevices, Refusal> {
        if pod.containers.iter().all(|container| container.devices.is_empty()) {
            return Ok(PodDevices::new());
        }
        let free = self.free();
        let chosen = allocators.choose_devices(ledger, pod, &PodDevices::new(), &free);
        for container in &pod.containers {
            for (resource, free) in &free {
                let own = chosen.get(&container.name).and_then(|devices| devices.get(resource));
                check_count(container, resource, own.map_or(0, Vec::len), free)?;
            }
        }
        Ok(chosen)
    }

    pub(super) fn hold(&mut self, devices: &PodDevices) {
        self.held.extend(keys(devices));
    }

    pub(super) fn release(&mut self, devices: &PodDevices) {
        for key in keys(devices) {
            self.held.remove(&key);
        }
    }
}

/// Groups devices by the nodes that they are near.
pub(super) fn by_place(devices: &[Device]) -> BTreeMap<&NodeSet, Vec<&DeviceId>> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    devices.iter().for_each(|device| places.entry(&device.nodes).or_default().push(&device.id));
    places
}

fn keys(devices: &PodDevices) -> impl Iterator<Item = (ResourceName, DeviceId)> {
    let resources = devices.values().flatten();
    resources
        .flat_map(|(resource, devices)| devices.iter().map(|device| (resource.clone(), device.id.clone())))
}

fn check_count(
    container: &ContainerSpec,
    resource: &ResourceName,
    got: usize,
    free: &[Device],
) -> Result<(), Refusal> {
    let Some(requested) = container.devices.get(resource).filter(|&&requested| requested > got) else {
        return Ok(());
    };
    let others = if got < free.len() { " after the pod's other containers" } else { "" };
    let places = by_place(free).into_iter().map(|(nodes, ids)| format!("{} {}", ids.len(), place(nodes)));
    let places = if free.is_empty() { "none".to_owned() } else { places.format(", ").to_string() };
    let message = format!(
        "container {} cannot get its {resource}: requested {requested}, available {got}{others}. Ask for fewer, or \
         wait until pods that hold some end. Free now: {places}",
        container.name
    );
    Err(Refusal { reason: Reason::UnexpectedAdmission, message })
}
