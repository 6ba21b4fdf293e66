//! Devices: the kubelet picks them, with berth's advice, and CPUs and memory must follow.

use berth_engine::{DeviceAsk, Event, Inventory, Mode, Notice, PodNotice};
use berth_managers::{
    CpuOption, CpuPolicy, Device, DeviceId, Devices, Placement, PodDevices, PodSpec, Policy, Scope,
    TopologyPolicy,
};
use berth_topology::{CpuSet, NodeSet};

use crate::kubelet::Pod;
use crate::promises::{Breach, Promise, ensure};
use crate::requests::Request;
use crate::world::World;

const RESOURCE: &str = "gpu";

/// The only container that may ask for a device.
const HOLDER: &str = "a";

impl World {
    /// Has a new pod ask for a device now and then, if the scheduler counts one as free.
    pub(crate) fn draw_device(&mut self, spec: &mut PodSpec) {
        let asking = self.pods.iter().filter(|pod| asks(&pod.spec)).count();
        if asking < self.all_devices().len() && self.rng.u8(..4) == 0 {
            let holder = spec.containers.iter_mut().find(|spec| spec.name.as_str() == HOLDER);
            holder.unwrap().devices.insert(RESOURCE.into(), 1);
        }
    }

    pub(crate) fn devices_of(&self, pod: &Pod) -> &PodDevices {
        &self.node.listing[&pod.spec.name]
    }

    pub(crate) fn lacks_device(&self, pod: &Pod) -> bool {
        asks(&pod.spec) && self.devices_of(pod).is_empty()
    }

    /// The kubelet admits one pod at a time, and goes by itself if berth is not there to ask.
    pub(crate) fn pick_device(&mut self, at: usize) -> Option<()> {
        let available = self.free_devices();
        if self.view().is_none() {
            let device = self.rng.choice(available)?;
            self.assign(at, device);
            return Some(());
        }
        self.open(Request::Question)?;
        self.story.tell(format_args!("the kubelet asks which device to give {}", self.pods[at].spec.uid));
        self.asker = Some(self.pods[at].spec.uid.clone());
        let ask = DeviceAsk { resource: RESOURCE.into(), available, must_include: Vec::new(), count: 1 };
        let inventory = self.rng.bool().then(|| Inventory {
            allocatable: self.allocatable_devices(),
            listing: self.node.listing.clone(),
        });
        self.process.offered.clone_from(&ask.available);
        self.notify(Event::DeviceQuestion(ask, inventory))
    }

    pub(crate) fn on_advice(&mut self, advice: &[DeviceId]) {
        self.close(Request::Question);
        let advised = self.process.offered.iter().find(|device| advice == [device.id.clone()]).cloned();
        self.check(|_| {
            ensure!(advised.is_some(), DevicesAreNear, "{advice:?} is not one of the devices on offer");
            Ok(())
        });
        let asker = self.asker.take();
        let at = self.pods.iter().position(|pod| Some(&pod.spec.uid) == asker.as_ref());
        self.story.count("devices advised", at.is_some());
        if let Some((at, device)) = at.zip(advised) {
            self.assign(at, device);
        }
    }

    /// A strict policy places a container beside its device or not at all, and `best-effort` says if it has not.
    pub(crate) fn devices_are_near(&mut self, notices: &[Notice]) -> Result<(), Breach> {
        // A takeover moves containers to where the kubelet's files have them, which is not berth's choice.
        let is_takeover =
            notices.contains(&Notice::ModeChanged(Mode::Enforce)) && self.node.kubelet.is_midway;
        for notice in notices.iter().filter(|_| !is_takeover) {
            let Notice::Pod(name, uid, PodNotice::Placed(grant) | PodNotice::Moved(grant)) = notice else {
                continue;
            };
            // A container that restarts without berth is moved to the grant that it had, whatever the policy is now.
            let is_new = self.process.ledger.get(uid).and_then(|held| held.grant(&grant.container)).is_none();
            let held = self.node.listing.get(name).and_then(|devices| devices.get(&grant.container));
            let Some(device) = held.into_iter().flat_map(|held| held.values().flatten()).find(|_| is_new)
            else {
                continue;
            };
            let nodes = &self.node.hardware.nodes_of(&grant.cpus) | &grant.mems;
            let is_told = notices
                .iter()
                .any(|notice| matches!(notice, Notice::Pod(_, of, PodNotice::Misaligned(..)) if of == uid));
            let Some(pod) = self.pods.iter().find(|pod| pod.spec.uid == *uid) else { continue };
            let Policy { cpu, topology: policy, .. } =
                pod.allocator(self.view().unwrap(), &grant.container).policy().clone();
            // best-fit lets what needs several nodes have them, around the device.
            let allocator = pod.allocator(self.view().unwrap(), &grant.container);
            let (machine, allocatable) = (allocator.machine(), allocator.allocatable_cpus());
            let is_wide = |cpus: &CpuSet| {
                machine.nodes().iter().all(|node| node.cpus.overlap(&allocatable) < cpus.len())
            };
            let is_around = |own: &NodeSet, is_wide| {
                own.is_subset(&device.nodes) || (is_wide && device.nodes.is_subset(own))
            };
            // In pod scope it is the pod that lies around the device, and a container that is away from it is told.
            let pods = self.view().unwrap().ledger().get(uid).map(|held| held.cpus());
            let pods = pods.filter(|_| is_told && allocator.policy().scope == Scope::Pod);
            let is_nested = allocator.placement() == Placement::BestFit
                && pods
                    .iter()
                    .chain([&grant.cpus])
                    .any(|cpus| is_around(&machine.nodes_of(cpus), is_wide(cpus)))
                && is_around(&grant.mems, true);
            let is_near = nodes == device.nodes || is_nested;
            // As in the kubelet, these options can take CPUs from outside the nodes that were chosen.
            let may_spill = matches!(cpu, CpuPolicy::Static { options, .. }
                if options.contains(&CpuOption::FullCores) || options.contains(&CpuOption::AlignBySocket));
            let is_strict =
                matches!(policy, TopologyPolicy::Restricted | TopologyPolicy::SingleNode) && !may_spill;
            // A pod that is under way without its place is not refused for where its first containers have gone.
            let is_under_way = !pod.runs.is_empty() || self.process.ledger.get(uid).is_some();
            let is_fine =
                is_near || policy == TopologyPolicy::None || (is_told && (!is_strict || is_under_way));
            ensure!(
                is_fine,
                DevicesAreNear,
                "{uid} is on nodes {nodes} under {policy:?}, and has {device:?}"
            );
            let has_choice = self.node.hardware.nodes().len() > 1;
            self.story.count("containers aligned under a strict policy", is_strict && has_choice);
        }
        Ok(())
    }

    fn assign(&mut self, at: usize, device: Device) {
        let spec = &self.pods[at].spec;
        self.story.tell(format_args!("{} gets {}", spec.uid, device.id));
        let held = [(HOLDER.into(), [(RESOURCE.into(), vec![device])].into())].into();
        self.node.listing.insert(spec.name.clone(), held);
    }

    pub(crate) fn allocatable_devices(&self) -> Devices {
        [(RESOURCE.into(), self.all_devices())].into()
    }

    /// One on each NUMA node.
    fn all_devices(&self) -> Vec<Device> {
        let nodes = self.node.hardware.nodes().iter().map(|node| node.id);
        nodes
            .map(|id| Device { id: format!("gpu{id}").as_str().into(), nodes: NodeSet::from_iter([id]) })
            .collect()
    }

    fn free_devices(&self) -> Vec<Device> {
        let held = || self.node.listing.values().flat_map(PodDevices::values).flat_map(|held| held.values());
        self.all_devices().into_iter().filter(|device| held().all(|held| !held.contains(device))).collect()
    }
}

fn asks(spec: &PodSpec) -> bool {
    spec.containers.iter().any(|container| !container.devices.is_empty())
}
