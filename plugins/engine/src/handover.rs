//! Taking the node over from the kubelet, and leaving it again.

use std::collections::BTreeMap;
use std::time::Instant;

use berth_managers::{
    Allocation, CgroupSettings, ContainerName, ContainerSpec, Ledger, PodSpec, PodUid, Requests, Resident,
    Role,
};

use crate::books::Entry;
use crate::runtime::LivePod;
use crate::{Denied, Engine, Mode, Storage};

/// The size and place of each container in the kubelet's state files.
pub type KubeletPlacements = BTreeMap<(PodUid, ContainerName), (Requests, CgroupSettings)>;

/// Who has the node after berth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Successor {
    /// The kubelet's static policies, so shared containers stay on the pool.
    Kubelet,
    /// Nobody, so they get every CPU.
    Nobody,
}

impl<S: Storage> Engine<S> {
    /// Makes an observer's ledger a record of the kubelet's placements, for the pods that run.
    pub fn record(&mut self, placements: &KubeletPlacements) {
        if self.mode() == Mode::Enforce || !self.synchronized {
            return;
        }
        let mut ledger = Ledger::default();
        let mut entries = BTreeMap::new();
        for pod in self.runtime.pods() {
            let mut allocation = Allocation::default();
            for (spec, settings) in self.still_placed(pod, placements) {
                allocation.grants.extend(self.allocator.adopt(&ledger, &spec, &settings));
                ledger.insert(pod.sandbox.uid.clone(), allocation.clone());
            }
            if !allocation.grants.is_empty() {
                entries.insert(pod.sandbox.uid.clone(), Entry { allocation, ..Entry::new(&pod.sandbox) });
            }
        }
        // What is outdated goes first, so that no CPU is held twice even in passing.
        let outdated = self.books.records().filter(|(uid, record)| entries.get(*uid) != Some(&record.entry));
        for uid in outdated.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            self.put(&uid, None);
        }
        for (uid, entry) in entries {
            if self.books.entry(&uid).is_none() {
                self.put(&uid, Some(entry));
            }
        }
        self.save_or_report();
    }

    /// Begins to enforce, with the stopped kubelet's `placements`. It succeeds once that is stored.
    pub fn take_over(&mut self, placements: &KubeletPlacements, now: Instant) -> Result<(), Denied> {
        self.record(placements);
        self.set_mode(Mode::Enforce, now);
        self.books.save().map_err(|error| Denied::unsaved(&error))
    }

    /// Stops admitting, and sets goals that lift berth's cpusets from parent cgroups. It succeeds once that is
    /// stored.
    pub fn leave(&mut self, successor: Successor, now: Instant) -> Result<(), Denied> {
        self.parting_pool = Some(match successor {
            Successor::Kubelet => self.allocator.shared_pool(self.ledger()),
            Successor::Nobody => self.allocator.machine().cpus().clone(),
        });
        self.set_mode(Mode::Observe, now);
        self.books.save().map_err(|error| Denied::unsaved(&error))
    }

    /// Whether an observer's goals are still lifting what it set while it enforced.
    pub fn is_lifting(&self) -> bool {
        self.synchronized && self.mode() == Mode::Observe && self.books.is_fenced()
    }

    /// Shared containers are where the successor expects them, and from here on its business.
    pub fn parted(&mut self) {
        self.goals_changed |= self.parting_pool.take().is_some();
    }

    /// The lifting goals are met for good. From here on the observer touches no cgroup.
    pub fn lifted(&mut self) {
        if self.is_lifting() {
            self.books.unfence();
            self.goals_changed = true;
            self.save_or_report();
        }
    }

    /// Whether both the runtime and the API server have told all that is on the node.
    pub fn knows_all_pods(&self) -> bool {
        self.synchronized && self.watch.is_following()
    }

    /// The pods that a starting kubelet would admit. Of a pod without a manifest, only its live containers are known.
    pub fn residents(&self) -> Vec<Resident> {
        let watched = self.watch.pods().filter(|pod| !pod.finished).map(|pod| pod.spec.clone());
        let unwatched = self.runtime.pods().filter(|pod| self.watch.get(&pod.sandbox.uid).is_none());
        let resident = |spec: PodSpec| Resident {
            allocation: self.ledger().get(&spec.uid).cloned().unwrap_or_default(),
            is_running: self.runtime.pod(&spec.uid).is_some(),
            // The kubelet admits a pod again at its present size, whatever resize is still wished for.
            spec: if spec.is_pinnable() { self.as_run(&spec, None) } else { spec },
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
        let live = pod.containers.iter().map(|live| self.spec_of(&pod.sandbox, &live.container));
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
