//! The kubelet's placements in berth's terms, and berth's pods as a kubelet would find them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_managers::{
    Allocation, CgroupSettings, Class, ContainerName, ContainerSpec, Ledger, PodSpec, PodUid, Requests,
    Resident, Role,
};
use itertools::Itertools;

use super::{Planner, empty_state};
use crate::Mode;
use crate::pods::{LivePod, Watched};
use crate::state::{Plan, PodState};

/// The size and place of each container in the kubelet's state files.
pub type KubeletPlacements = BTreeMap<(PodUid, ContainerName), (Requests, CgroupSettings)>;

impl Planner<'_> {
    /// Makes an observer's ledger a record of the kubelet's placements, for the pods that run.
    pub(crate) fn record(mut self, placements: &KubeletPlacements) -> Plan {
        if self.state.mode() == Mode::Enforce || !self.runtime.is_synchronized() {
            return self.plan;
        }
        let mut pods: BTreeMap<_, _> = self.state.pods().map(|(uid, _)| (uid.clone(), None)).collect();
        let mut ledger = Ledger::default();
        for pod in self.runtime.pods() {
            let mut allocation = Allocation::default();
            for (spec, settings) in self.still_placed(pod, placements) {
                allocation.grants.extend(self.allocator.adopt(&ledger, &spec, &settings));
                ledger.insert(pod.sandbox.uid.clone(), allocation.clone());
            }
            if !allocation.grants.is_empty() {
                let mut classes = self.classes(&pod.sandbox.uid).unwrap_or_default().into_owned();
                for grant in allocation.grants.iter().filter(|grant| !grant.cpus.is_empty()) {
                    if classes.of(&grant.container).is_some_and(Class::changes_a_pin) {
                        classes.exempt(&grant.container);
                    }
                }
                pods.insert(
                    pod.sandbox.uid.clone(),
                    Some(PodState { allocation, classes, ..empty_state(&pod.sandbox) }),
                );
            }
        }
        pods.retain(|uid, pod| pod.as_ref() != self.state.pod(uid));
        self.plan.pods = pods;
        self.plan
    }

    /// The pods that a starting kubelet would admit. Of a pod without a manifest, only its live containers are known.
    pub(crate) fn residents(&self) -> Vec<Resident> {
        // The kubelet admits a pod again at its present size, whatever resize is still wished for.
        let at_present_size =
            |pod: &Watched| if pod.spec.is_pinnable() { self.as_run(pod, None) } else { pod.spec.clone() };
        let watched = self.watch.pods().filter(|pod| !pod.finished && pod.is_readable()).map(at_present_size);
        let unwatched = self.runtime.pods().filter(|pod| self.watch.readable(&pod.sandbox.uid).is_none());
        let resident = |spec: PodSpec| Resident {
            allocation: self.ledger.get(&spec.uid).cloned().unwrap_or_default(),
            is_running: self.runtime.pod(&spec.uid).is_some(),
            spec,
        };
        watched.chain(unwatched.map(LivePod::guessed_spec)).map(resident).collect()
    }

    /// A pod's containers that the kubelet has placed, live ones first. It also keeps the places of init containers
    /// that are done, and those are left out.
    fn still_placed(
        &self,
        pod: &LivePod,
        placements: &KubeletPlacements,
    ) -> Vec<(ContainerSpec, CgroupSettings)> {
        let uid = &pod.sandbox.uid;
        // An init container whose events are overdue may have ended, and passed its CPUs to one that came later.
        let live = pod.containers().sorted_by_key(|live| live.pending_until.map(Reverse));
        let live = live.map(|live| self.spec_of(&pod.sandbox, &live.container));
        // A handback may have given an init container a sidecar's CPUs too, and the sidecar is the one that lasts.
        let live = live.sorted_by_key(|spec| spec.role != Role::Sidecar);
        let declared = self.watch.spec(uid).into_iter().flat_map(|spec| &spec.containers);
        let waiting =
            declared.filter(|spec| spec.role != Role::Init && !self.runtime.is_live(uid, &spec.name));
        let placed = |spec: ContainerSpec| {
            let (Requests { cpu, memory }, settings) = placements.get(&(uid.clone(), spec.name.clone()))?;
            // The files name exclusive CPUs only, so these count as a pin whatever the quota is.
            let pin = CgroupSettings { no_quota: true, ..settings.clone() };
            Some((ContainerSpec { cpu: *cpu, memory: memory.clone(), ..spec }, pin))
        };
        live.chain(waiting.cloned()).filter_map(placed).collect()
    }
}
