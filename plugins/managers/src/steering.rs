//! Advice on which devices a pod should get: together, and where its CPUs and memory will fit too.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use berth_topology::{CpuSet, Hints, NodeSet, PerNode};
use itertools::Itertools;

use crate::admission::{Admission, Demand};
use crate::cpu::Grain;
use crate::explain::Subject;
use crate::{
    Allocator, ContainerSpec, Device, Devices, Ledger, Placement, PodAllocator, PodClasses, PodDevices,
    PodSpec, Request, Role, Scope, device,
};

impl Allocator {
    /// Completes `held` with devices from `free`, as far as there are any, for each container that asks for some.
    ///
    /// Among devices that are equally well placed, the earlier in `free` is taken. Init containers get the devices
    /// of the containers after them, since the kubelet passes theirs on.
    pub fn choose_devices(
        &self,
        ledger: &Ledger,
        pod: &PodSpec,
        held: &PodDevices,
        free: &Devices,
    ) -> PodDevices {
        self.for_pod(PodClasses::NONE).choose_devices(ledger, pod, held, free)
    }
}

impl PodAllocator<'_> {
    /// As [`Allocator::choose_devices`], with each container under its class.
    pub fn choose_devices(
        &self,
        ledger: &Ledger,
        pod: &PodSpec,
        held: &PodDevices,
        free: &Devices,
    ) -> PodDevices {
        let pinned = if pod.is_pinnable() { pod.containers.as_slice() } else { &[] };
        let request = Request::new(&pod.uid, pinned);
        let admission = Admission::new(self, ledger, &request, Grain::Threads).following(self.prediction);
        let mut steering = Steering { admission, chosen: held.clone(), free: free.clone() };

        let is_init = |container: &&ContainerSpec| container.role == Role::Init;
        let mut lasting: VecDeque<_> =
            pod.containers.iter().filter(|container| !is_init(container)).collect();
        while let Some(first) = lasting.pop_front() {
            let admission = &mut steering.admission;
            admission.turn_to(&first.name);
            let (mut together, mut subject) = (vec![first], Subject::Container(&first.name));
            let mut demand = if pod.is_pinnable() { admission.demand(first) } else { Demand::default() };
            if admission.allocator.policy.scope == Scope::Pod {
                together.extend(lasting.iter().filter(|other| admission.is_peer(&other.name)));
                lasting.retain(|other| !admission.is_peer(&other.name));
                (subject, demand) = (Subject::Pod, admission.pod_demand());
            }
            let nodes = steering.nodes(subject, &demand, &together);
            together.iter().for_each(|container| steering.take(container, &nodes));
            if !lasting.is_empty() {
                steering.admission.assume(first, &demand, nodes);
            }
        }
        for (position, init) in pod.containers.iter().enumerate().filter(|(_, container)| is_init(container))
        {
            let (earlier, later) = (&pod.containers[..position], &pod.containers[position + 1..]);
            let idle: Vec<_> = later.iter().chain(earlier.iter().filter(is_init)).collect();
            steering.share_with(init, &idle);
        }
        steering.chosen
    }
}

struct Steering<'a> {
    admission: Admission<'a>,
    chosen: PodDevices,
    free: Devices,
}

impl Steering<'_> {
    /// The nodes for `containers`. If the rest of their demand fits nowhere now, the devices alone decide, so that
    /// the pod can align once there is room.
    fn nodes(&self, subject: Subject<'_>, demand: &Demand, containers: &[&ContainerSpec]) -> NodeSet {
        let merger = &self.admission.allocator.merger;
        let devices = self.hints(containers);
        let devices: Vec<&Hints> = devices.iter().collect();
        let offer = self.admission.offer(subject, demand, !devices.is_empty());
        let all = offer.lists(&devices);
        let predicted = device::hints(merger.nodes(), self.admission.stand_ins(subject).iter(), 0, &[]);
        let predicted =
            predicted.and_then(|hints| merger.preferred(&[all.as_slice(), &[&hints]].concat(), usize::MAX));
        let fits_best = self.admission.allocator.placement() == Placement::BestFit;
        let snug = || {
            fits_best
                .then(|| self.admission.best_single(subject, demand, &all, !devices.is_empty()))
                .flatten()
        };
        let together = predicted.or_else(snug).or_else(|| merger.preferred(&all, usize::MAX));
        let together = together.or_else(|| merger.narrow_common(&all));
        together.unwrap_or_else(|| merger.best_effort(&devices).nodes)
    }

    /// A list for each resource that the containers ask for.
    fn hints(&self, containers: &[&ContainerSpec]) -> Vec<Hints> {
        let mut resources: Vec<_> =
            containers.iter().flat_map(|container| container.devices.keys()).collect();
        resources.sort_unstable();
        resources.dedup();
        let hints = resources.into_iter().filter_map(|resource| {
            let held = containers
                .iter()
                .filter_map(|container| self.chosen.get(&container.name)?.get(resource))
                .flatten();
            let asked = containers.iter().filter_map(|container| container.devices.get(resource));
            let more = asked
                .fold(0usize, |sum, &count| sum.saturating_add(count))
                .saturating_sub(held.clone().count());
            let free = self.free.get(resource).map_or(&[][..], Vec::as_slice);
            device::hints(self.admission.allocator.merger.nodes(), held, more, free)
        });
        hints.collect()
    }

    /// Gives a container what it still lacks: from `nodes` if they have it all, and else from as few as have.
    fn take(&mut self, container: &ContainerSpec, nodes: &NodeSet) {
        let (allocator, mut free_cpus) = (self.admission.allocator, PerNode::default());
        let all = allocator.merger.nodes();
        // The CPUs will go with most of the devices, so of several nodes the one with most CPUs gives most.
        if allocator.placement() == Placement::BestFit && nodes.len() > 1 {
            let candidates = self.admission.candidates(&CpuSet::new());
            free_cpus = PerNode::of(&allocator.machine, |node| node.cpus.overlap(&candidates) as u64);
        }
        for (resource, &count) in &container.devices {
            let Some(free) = self.free.get_mut(resource) else { continue };
            let own =
                self.chosen.entry(container.name.clone()).or_default().entry(resource.clone()).or_default();
            let more = count.saturating_sub(own.len());
            let hints = device::hints(all, own.iter(), more, free).filter(|hints| !hints.accepts(nodes));
            let near =
                hints.and_then(|hints| hints.narrowest(&NodeSet::new())).unwrap_or_else(|| nodes.clone());
            let distance = |device: &Device| {
                (
                    !device.nodes.intersects(&near),
                    device.nodes.is_empty(),
                    Reverse(free_cpus.sum(&device.nodes)),
                )
            };
            let taken: Vec<Device> =
                free.iter().sorted_by_key(|device| distance(device)).take(more).cloned().collect();
            let ids: BTreeSet<_> = taken.iter().map(|device| &device.id).collect();
            free.retain(|device| !ids.contains(&device.id));
            own.extend(taken);
        }
    }

    /// Gives an init container devices from `idle`, the pod's containers that do not run beside it, and any more
    /// that it needs from near those. These stay with the pod.
    fn share_with(&mut self, init: &ContainerSpec, idle: &[&ContainerSpec]) {
        let mut nodes = NodeSet::new();
        for (resource, &count) in &init.devices {
            let theirs = idle.iter().filter_map(|container| self.chosen.get(&container.name)?.get(resource));
            let theirs: Vec<Device> =
                theirs.flatten().unique_by(|device| &device.id).take(count).cloned().collect();
            theirs.iter().for_each(|device| nodes |= &device.nodes);
            let own = self.chosen.entry(init.name.clone()).or_default().entry(resource.clone()).or_default();
            if own.is_empty() {
                *own = theirs;
            }
        }
        self.take(init, &nodes);
    }
}
