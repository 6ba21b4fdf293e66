//! The node as a newly bound pod would find it, behind all reservations and the whole queue.

use std::collections::BTreeMap;

use berth_managers::{
    Charge, ContainerSpec, DeviceLot, FreeHugepages, MemoryKind, PodName, PodSpec, PodUid, Report,
    ReportedPod, Role, Standing,
};
use berth_topology::NodeId;
use itertools::Itertools;

use super::Planner;
use crate::Mode;
use crate::pods::Assignments;

impl Planner<'_> {
    pub(crate) fn report(&self, free_hugepages: &FreeHugepages) -> Report {
        let mut report = Report::of(self.allocator);
        report.is_enforcing = self.state.mode() == Mode::Enforce;
        // The scheduler gives out a finished pod's room at once, and the next admission will sweep it first.
        let is_finished = |uid: &PodUid| self.watch.get(uid).is_some_and(|pod| pod.finished);
        let mut behind = self.on(self.ledger.clone().into_owned());
        for (uid, _) in self.state.pods().filter(|(uid, _)| is_finished(uid)) {
            behind.ledger.to_mut().remove(uid);
        }
        if report.is_enforcing {
            behind.fall_behind_all(free_hugepages);
        }

        // A pod that is left out is replayed by the scheduler, which can guess its devices.
        let bound = self.watch.pods().filter(|pod| !pod.finished && pod.spec.needs_room());
        let (bound, unpicked): (Vec<_>, Vec<_>) =
            bound.map(|pod| &pod.spec).partition(|pod| self.has_its_devices(pod));
        let mut standings: BTreeMap<&PodUid, Standing> = self
            .state
            .pods()
            .filter(|(uid, _)| !is_finished(uid))
            .map(|(uid, _)| (uid, Standing::Local))
            .collect();
        standings.extend(bound.iter().map(|pod| (&pod.uid, Standing::Bound)));
        unpicked.iter().for_each(|pod| drop(standings.remove(&pod.uid)));

        let waiting =
            self.queue.in_order().filter_map(|(uid, _)| Some((uid, &self.watch.get(uid)?.spec.name)));
        let waiting: Vec<(&PodUid, Standing)> = waiting
            .filter(|(uid, _)| standings.remove(uid).is_some())
            .map(|(uid, name)| (uid, Standing::Waiting(name.clone())))
            .collect();
        let pod = |(uid, standing): (&PodUid, Standing)| {
            ReportedPod::new(uid.clone(), standing, behind.ledger.get(uid).cloned().unwrap_or_default())
        };
        report.pods = standings.into_iter().chain(waiting).map(pod).collect();
        report.devices = self.lots();
        report.other_hugepages =
            free_hugepages.iter().filter_map(|(&pool, &free)| self.mapped_by_others(pool, free)).collect();
        report
    }

    /// Whether the kubelet is done picking for the pod.
    fn has_its_devices(&self, pod: &PodSpec) -> bool {
        let Assignments { allocatable, held, .. } = self.assignments;
        let is_served = |container: &ContainerSpec| {
            let own = held.get(&pod.name).and_then(|pod| pod.get(&container.name));
            let mut asked = container.devices.keys().filter(|resource| allocatable.contains_key(resource));
            container.role == Role::Init
                || asked.all(|resource| own.is_some_and(|own| own.contains_key(resource)))
        };
        self.state.pod(&pod.uid).is_some()
            || self.runtime.pod(&pod.uid).is_some()
            || pod.containers.iter().all(is_served)
    }

    /// Leaves out the devices of pods that the API server does not show.
    pub(super) fn lots(&self) -> Vec<DeviceLot> {
        let Assignments { allocatable, held, .. } = self.assignments;
        if allocatable.is_empty() {
            return Vec::new();
        }
        let uids: BTreeMap<&PodName, &PodUid> =
            self.watch.pods().map(|pod| (&pod.spec.name, &pod.spec.uid)).collect();
        let mut holders = BTreeMap::new();
        for (pod, containers) in held {
            for (resource, devices) in containers.values().flatten() {
                holders.extend(devices.iter().map(|device| ((resource, &device.id), uids.get(pod).copied())));
            }
        }
        let all = allocatable
            .iter()
            .flat_map(|(resource, devices)| devices.iter().map(move |device| (resource, device)));
        let all = all.filter_map(|(resource, device)| match holders.get(&(resource, &device.id)) {
            Some(None) => None,
            holder => Some((resource, &device.nodes, holder.copied().flatten())),
        });
        let lots = all.sorted().dedup_with_count();
        lots.map(|(count, (resource, nodes, holder))| {
            DeviceLot::new(resource.clone(), nodes.clone(), holder.cloned(), count)
        })
        .collect()
    }

    fn mapped_by_others(&self, (node, kind): (NodeId, MemoryKind), free: u64) -> Option<Charge> {
        let (_, total) = self.allocator.allocatable(node).find(|(offered, _)| *offered == kind)?;
        let bytes = total.saturating_sub(self.ledger.charged(node, kind)).saturating_sub(free);
        (bytes > 0).then_some(Charge { node, kind, bytes })
    }
}
