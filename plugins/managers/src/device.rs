//! The device manager: which NUMA nodes a container's devices call for.
//!
//! The kubelet picks devices before berth sees the pod, so here they are facts that CPUs and memory follow.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use berth_topology::{Hints, Machine, Need, NodeSet, PerNode};
use itertools::Itertools;

use crate::{ContainerName, DeviceId, Grant, PodName, PodSpec, ResourceName, Role};

/// One unit of an extended resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// Its plugin's name for it.
    pub id: DeviceId,
    /// The nodes that it is near. With none its locality is unknown.
    pub nodes: NodeSet,
}

/// Devices by resource.
pub type Devices = BTreeMap<ResourceName, Vec<Device>>;

/// What each of a pod's containers holds. The kubelet does not list init containers, other than sidecars.
pub type PodDevices = BTreeMap<ContainerName, Devices>;

/// The pods that the kubelet has admitted or is admitting, with the devices of all plugins. It names no UIDs.
pub type DeviceListing = BTreeMap<PodName, PodDevices>;

/// A device that is not known to be near its container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misalignment {
    /// The device's resource.
    pub resource: ResourceName,
    /// The device.
    pub device: Device,
    /// The nodes of the container's CPUs or memory, whichever is not near it.
    pub nodes: NodeSet,
}

impl Misalignment {
    /// Those of `devices` that `grant` is not known to be near, or all of them if part of it is near none.
    pub fn find(machine: &Machine, grant: &Grant, devices: &Devices) -> Vec<Self> {
        let near_any: NodeSet = devices.values().flatten().map(|device| &device.nodes).collect();
        let places = [machine.nodes_of(&grant.cpus), grant.mems.clone()];
        let all = devices
            .iter()
            .flat_map(|(resource, devices)| devices.iter().map(move |device| (resource, device)));
        all.filter_map(|(resource, device)| {
            let is_apart = |nodes: &&NodeSet| !nodes.intersects(&device.nodes) || !nodes.is_subset(&near_any);
            let nodes = places.iter().filter(|nodes| !nodes.is_empty()).find(is_apart)?;
            Some(Self { resource: resource.clone(), device: device.clone(), nodes: nodes.clone() })
        })
        .collect()
    }

    /// Its message, which says whether the CPUs or the memory of `grant` are meant if the two lie differently.
    pub fn describe(&self, machine: &Machine, grant: &Grant) -> String {
        let cpus = machine.nodes_of(&grant.cpus);
        self.message(match (cpus == self.nodes, grant.mems == self.nodes) {
            (false, true) => "its memory is",
            (true, false) if !grant.mems.is_empty() => "its CPUs are",
            _ => "it is",
        })
    }

    fn message(&self, subject: &str) -> String {
        let Self { resource, device: Device { id, nodes: near }, nodes } = self;
        if near.is_empty() {
            format!("{subject} on NUMA nodes {nodes}, and the locality of {resource} {id} is unknown")
        } else {
            let partly = if nodes.intersects(near) { "partly " } else { "" };
            format!("{subject} on NUMA nodes {nodes}, {partly}away from {resource} {id} on {near}")
        }
    }
}

impl fmt::Display for Misalignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message("it is"))
    }
}

/// The pod's `devices` as the daemon would learn of them from the kubelet.
pub fn as_listed(pod: &PodSpec, devices: &PodDevices) -> PodDevices {
    let mut listed = devices.clone();
    pod.containers.iter().filter(|it| it.role == Role::Init).for_each(|init| drop(listed.remove(&init.name)));
    listed
}

/// The sets of `nodes` that are near each of `held` and have `more` of `free`. `None` is no preference.
pub(crate) fn hints<'a>(
    nodes: &NodeSet,
    held: impl Iterator<Item = &'a Device>,
    more: usize,
    free: &[Device],
) -> Option<Hints> {
    let places: BTreeSet<NodeSet> =
        held.map(|device| &device.nodes & nodes).filter(|near| !near.is_empty()).collect();
    let near_one = |near: &NodeSet| {
        let mut supply = PerNode::default();
        near.iter().for_each(|node| *supply.at(node) = 1);
        Need { amount: 1, supply }
    };
    let mut needs: Vec<Need> = places.iter().map(near_one).collect();

    // A device near several nodes counts on the first, so that no set counts it twice.
    let mut supply = PerNode::default();
    free.iter().filter_map(|device| (&device.nodes & nodes).first()).for_each(|node| *supply.at(node) += 1);
    let amount = supply.sum(nodes).min(more as u64);
    needs.extend((amount > 0).then_some(Need { amount, supply }));

    (!needs.is_empty()).then(|| Hints {
        open: nodes.clone(),
        width: Hints::fewest_nodes(nodes, &needs),
        needs,
        ..Hints::default()
    })
}

/// Says where devices are, as in `example.com/gpu on node 0 and example.com/nic on node 1`.
pub(crate) fn whereabouts(devices: &Devices) -> String {
    let places = devices.iter().filter_map(|(resource, devices)| {
        let nodes: NodeSet = devices.iter().map(|device| &device.nodes).collect();
        (!nodes.is_empty())
            .then(|| format!("{resource} on node{} {nodes}", if nodes.len() == 1 { "" } else { "s" }))
    });
    places.format(" and ").to_string()
}
