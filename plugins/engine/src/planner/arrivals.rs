//! The pods that are bound to the node and have no place yet, and the room that they are going to take.
//!
//! The kubelet picks a pod's devices when it admits the pod, and the first container may come an image pull later.
//! Meanwhile the pod has a reservation: it is placed on trial, on a copy of the ledger, before any later pod is. Nothing
//! is recorded, so nothing can leak.
//!
//! Where the scheduler replays admissions, every such pod has one, with devices or without.

use berth_managers::{Allocation, FreeHugepages, PodDevices, PodUid, Request};

use super::Planner;
use super::turns::MAX_AHEAD;
use crate::Mode;
use crate::pods::Watched;

impl<'a> Planner<'a> {
    /// The pods that have neither started nor ended, in the order in which they came.
    pub(super) fn unplaced(&self) -> Vec<&'a Watched> {
        self.unplaced_among(self.watch.pods())
    }

    /// Whether a pod other than this may have a reservation, which only the kubelet can tell.
    pub(crate) fn may_be_reserved(&self, uid: &PodUid) -> bool {
        self.state.mode() == Mode::Enforce && self.may_reserve().iter().any(|pod| pod.spec.uid != *uid)
    }

    /// The pods that have a reservation, in the order in which they came.
    pub(super) fn reservations(&self) -> Vec<&'a Watched> {
        let mut pods =
            if self.watch.is_replayed { self.untried(self.watch.pods()) } else { self.may_reserve() };
        pods.retain(|pod| self.watch.is_replayed || self.is_tied(&pod.spec.uid));
        pods.truncate(MAX_AHEAD);
        pods
    }

    /// Takes the room that `pod` would get now, beside its devices as they were last listed.
    pub(super) fn reserve(&mut self, pod: &Watched, free_hugepages: &FreeHugepages) {
        self.reserve_beside(pod, self.assignments.picked(&pod.spec.uid), free_hugepages);
    }

    pub(super) fn reserve_beside(
        &mut self,
        pod: &Watched,
        picked: Option<&PodDevices>,
        free_hugepages: &FreeHugepages,
    ) {
        if let Some(allocation) = self.try_whole(pod, picked, &self.less_set_aside(free_hugepages)) {
            self.ledger.to_mut().insert(pod.spec.uid.clone(), allocation);
        }
    }

    fn try_whole(
        &self,
        Watched { spec, .. }: &Watched,
        picked: Option<&PodDevices>,
        free_hugepages: &FreeHugepages,
    ) -> Option<Allocation> {
        let place = |devices: Option<&PodDevices>| {
            let request = Request::new(&spec.uid, &spec.containers);
            self.extend(&Request { devices, free_hugepages: Some(free_hugepages), ..request })
        };
        spec.is_pinnable().then(|| self.beside_claims(&spec.uid, picked, place).ok()).flatten()
    }

    /// Whether the kubelet has admitted the pod, with devices that are near some NUMA nodes only.
    pub(super) fn is_tied(&self, uid: &PodUid) -> bool {
        self.assignments.picked(uid).is_some() && self.has_local_devices(uid)
    }

    fn may_reserve(&self) -> Vec<&'a Watched> {
        self.untried(
            self.assignments.pods().filter(|uid| self.aligns(uid)).filter_map(|uid| self.watch.get(uid)),
        )
    }

    /// Once a pod has been refused, the queue keeps its room.
    pub(super) fn untried(&self, pods: impl Iterator<Item = &'a Watched>) -> Vec<&'a Watched> {
        self.unplaced_among(pods.filter(|pod| {
            pod.spec.is_pinnable() && !pod.is_terminating && self.queue.get(&pod.spec.uid).is_none()
        }))
    }

    fn unplaced_among(&self, pods: impl Iterator<Item = &'a Watched>) -> Vec<&'a Watched> {
        let is_new = |pod: &&Watched| {
            !pod.finished
                && self.runtime.pod(&pod.spec.uid).is_none()
                && self.state.pod(&pod.spec.uid).is_none()
        };
        let mut pods: Vec<&Watched> = pods.filter(is_new).collect();
        pods.sort_by_key(|pod| pod.arrival);
        pods
    }
}
