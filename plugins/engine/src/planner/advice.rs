//! What to advise the kubelet when it picks devices.

use std::collections::BTreeSet;
use std::time::Instant;

use berth_managers::{
    ContainerName, ContainerSpec, Device, DeviceId, DeviceListing, Devices, FreeHugepages, PodDevices,
    PodName, PodSpec, PodUid, Qos, ResourceName, Role,
};

use super::Planner;
use crate::Mode;
use crate::pods::{Watched, take_tokens};

/// The kubelet's question which devices to give one container. It does not say which.
#[derive(Clone, Debug)]
pub struct DeviceAsk {
    /// The resource.
    pub resource: ResourceName,
    /// What may be chosen, with the plugin's favourites first.
    pub available: Vec<Device>,
    /// What must be, since an init container has it.
    pub must_include: Vec<Device>,
    /// How many in all.
    pub count: usize,
}

/// What the kubelet knows of the devices of all plugins.
#[derive(Clone, Debug)]
pub struct Inventory {
    /// The healthy ones, held or not.
    pub allocatable: Devices,
    /// Who holds which.
    pub listing: DeviceListing,
}

/// The devices to give a container, and whose they are taken to be.
pub(crate) struct Advice {
    pub(crate) pod: PodUid,
    pub(crate) container: ContainerName,
    pub(crate) devices: Vec<DeviceId>,
}

impl Planner<'_> {
    /// Whether a short wait for the watch could show the pod that the question is about.
    pub(crate) fn awaits_asker(&self, ask: &DeviceAsk, inventory: Option<&Inventory>, now: Instant) -> bool {
        self.asker(ask, inventory).is_none() && !self.watch.is_overdue(now)
    }

    /// The devices to advise.
    pub(crate) fn advise(&self, ask: &DeviceAsk, inventory: Option<&Inventory>) -> Advice {
        let (mut pod, container) = self
            .asker(ask, inventory)
            .map_or_else(|| stand_in(ask), |(pod, container)| (pod.spec.clone(), container.clone()));
        let listing = inventory.map(|inventory| &inventory.listing);

        // The kubelet admits pods in bursts, long before the runtime gets to the first. Those ahead take their room.
        let mut behind = self.on(self.state.ledger().clone());
        for ahead in self
            .unplaced()
            .into_iter()
            .filter(|ahead| ahead.spec.uid != pod.uid && self.state.mode() == Mode::Enforce)
        {
            if let Some(picked) = listing.and_then(|listing| listing.get(&ahead.spec.name)) {
                behind.reserve_beside(ahead, Some(picked), &FreeHugepages::new());
            }
        }

        let mut held = self.all_devices(&pod.uid, listing.and_then(|listing| listing.get(&pod.name)));
        // Only what a container asks for has a say, and a manifest does not name its claims' drivers.
        for container in &mut pod.containers {
            for (resource, devices) in held.get(&container.name).into_iter().flatten() {
                container.devices.entry(resource.clone()).or_insert(devices.len());
            }
        }
        held.entry(container.clone()).or_default().insert(ask.resource.clone(), ask.must_include.clone());
        let mut free = inventory.map(|inventory| inventory.free_for(&pod)).unwrap_or_default();

        free.insert(ask.resource.clone(), without(&ask.available, &ask.must_include));

        let chosen =
            self.decide(&pod.uid, |allocators| allocators.choose_devices(&behind.ledger, &pod, &held, &free));
        let chosen =
            chosen.unwrap_or_else(|_| self.allocator.choose_devices(&behind.ledger, &pod, &held, &free));
        let chosen = chosen.get(&container).and_then(|devices| devices.get(&ask.resource));
        let devices = chosen.into_iter().flatten().map(|device| device.id.clone()).collect();
        Advice { pod: pod.uid, container, devices }
    }

    /// The container that the question is most likely about. The kubelet lists a pod from just before it admits it,
    /// and serves its containers in order.
    fn asker(&self, ask: &DeviceAsk, inventory: Option<&Inventory>) -> Option<(&Watched, &ContainerName)> {
        self.unplaced().into_iter().find_map(|pod| {
            let listed = match inventory {
                Some(inventory) => Some(inventory.listing.get(&pod.spec.name)?),
                None => None,
            };
            let is_served = |container: &ContainerSpec| {
                listed
                    .and_then(|listed| listed.get(&container.name))
                    .is_some_and(|devices| devices.contains_key(&ask.resource))
            };
            let after_served = pod.spec.containers.rsplit(is_served).next()?;
            let fits = |container: &&ContainerSpec| {
                container.devices.get(&ask.resource) == Some(&ask.count)
                    && !pod.advised.contains(&(container.name.clone(), ask.resource.clone()))
            };
            Some((pod, &after_served.iter().find(fits)?.name))
        })
    }
}

impl Inventory {
    /// Leaves only real devices.
    pub fn without_tokens(mut self) -> Self {
        let held = self.listing.values_mut().flat_map(PodDevices::values_mut);
        held.chain([&mut self.allocatable]).for_each(|devices| _ = take_tokens(devices));
        self
    }

    /// The free devices of the resources that `pod` asks for.
    fn free_for(&self, pod: &PodSpec) -> Devices {
        let holders = || self.listing.values().flat_map(PodDevices::values);
        let is_asked =
            |resource| pod.containers.iter().any(|container| container.devices.contains_key(resource));
        let free = |(resource, all): (&ResourceName, &Vec<Device>)| {
            let held = holders().filter_map(|devices| devices.get(resource)).flatten();
            (resource.clone(), without(all, held))
        };
        self.allocatable.iter().filter(|&(resource, _)| is_asked(resource)).map(free).collect()
    }
}

fn without<'a>(all: &[Device], taken: impl IntoIterator<Item = &'a Device>) -> Vec<Device> {
    let taken: BTreeSet<&DeviceId> = taken.into_iter().map(|device| &device.id).collect();
    all.iter().filter(|device| !taken.contains(&device.id)).cloned().collect()
}

/// A pod that asks for nothing but the devices, for a question about one that the watch has not shown.
fn stand_in(ask: &DeviceAsk) -> (PodSpec, ContainerName) {
    let container = ContainerSpec {
        name: "".into(),
        role: Role::App,
        cpu: Default::default(),
        memory: Default::default(),
        devices: [(ask.resource.clone(), ask.count)].into(),
    };
    let name = container.name.clone();
    let pod = PodSpec {
        uid: "".into(),
        name: PodName { namespace: String::new(), name: String::new() },
        qos: Qos::BestEffort,
        containers: vec![container],
        pod_level_resources: false,
        node_critical: false,
    };
    (pod, name)
}
