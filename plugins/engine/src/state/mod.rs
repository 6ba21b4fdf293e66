//! What is stored: the ledger, what must be known about each pod in it, and who manages the node.
//!
//! [`State::commit`] is the only way to change any of it.

mod format;
mod ownership;
mod plan;
mod throttle;

use std::collections::BTreeMap;

use berth_managers::{Allocation, CgroupPath, ContainerName, Grant, Ledger, PodClasses, PodName, PodUid};
use itertools::Itertools;

pub use self::format::{DecodeError, FORMAT_VERSION, Saved};
pub(crate) use self::ownership::Ownership;
pub use self::ownership::{Mode, Successor};
pub(crate) use self::plan::{Durability, Plan};
pub use self::throttle::{Quotas, Throttle};

#[derive(Debug)]
pub(crate) struct State {
    ownership: Ownership,
    ledger: Ledger,
    records: BTreeMap<PodUid, Record>,
    throttles: Vec<Throttle>,
    version: Version,
    saved: Version,
}

/// Counts the changes that were made ahead of the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(u64);

/// What is stored about one pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodState {
    pub(crate) name: PodName,
    pub(crate) cgroup: CgroupPath,
    pub(crate) is_static: bool,
    /// The pod was admitted from its manifest, so no container is still to be placed.
    pub(crate) fully_admitted: bool,
    /// The pod's sidecars and app containers, if its manifest has been seen.
    pub(crate) long_running: Vec<ContainerName>,
    /// As they were defined when the pod was admitted.
    pub(crate) classes: PodClasses,
    pub(crate) allocation: Allocation,
}

#[derive(Debug)]
struct Record {
    pod: PodState,
    /// Where each container's grant is in the allocation.
    positions: BTreeMap<ContainerName, usize>,
    /// The pod's grants are on disk once this version is.
    granted_at: Version,
    /// The pod as stored. Encoding it once keeps the cost of a save near that of its bytes.
    encoded: String,
}

impl Saved {
    /// The bytes that [`decode`](Self::decode) reads.
    pub fn encode(self) -> Vec<u8> {
        State::new(self).encode(&Plan::default())
    }
}

impl State {
    pub(crate) fn new(saved: Saved) -> Self {
        let mut state = Self {
            ownership: Ownership::new(saved.mode, saved.is_restricted),
            ledger: Ledger::default(),
            records: BTreeMap::new(),
            throttles: saved.throttles,
            version: Version::default(),
            saved: Version::default(),
        };
        saved.pods.into_iter().for_each(|(uid, pod)| state.insert(uid, pod, Version::default()));
        state
    }

    pub(crate) fn ownership(&self) -> &Ownership {
        &self.ownership
    }

    pub(crate) fn mode(&self) -> Mode {
        self.ownership.mode()
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn throttles(&self) -> &[Throttle] {
        &self.throttles
    }

    pub(crate) fn pod(&self, uid: &PodUid) -> Option<&PodState> {
        self.records.get(uid).map(|record| &record.pod)
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = (&PodUid, &PodState)> {
        self.records.iter().map(|(uid, record)| (uid, &record.pod))
    }

    pub(crate) fn grant(&self, uid: &PodUid, container: &ContainerName) -> Option<&Grant> {
        let record = self.records.get(uid)?;
        record.pod.allocation.grants.get(*record.positions.get(container)?)
    }

    /// Makes a plan's changes. A plan of [`Durability::Required`] must be on disk already.
    pub(crate) fn commit(&mut self, plan: Plan) {
        let is_ahead_of_disk = plan.durability == Durability::BestEffort;
        let changes_ownership = plan.ownership.as_ref().is_some_and(|new| !new.is_stored_as(&self.ownership));
        if is_ahead_of_disk && (changes_ownership || plan.throttles.is_some() || !plan.pods.is_empty()) {
            self.outdate_disk();
        }
        if let Some(ownership) = plan.ownership {
            self.ownership = ownership;
        }
        if let Some(throttles) = plan.throttles {
            self.throttles = throttles;
        }
        // All go first, since the ledger cannot count a CPU that two pods hold, even in passing.
        plan.pods.keys().for_each(|uid| drop(self.ledger.remove(uid)));
        for (uid, pod) in plan.pods {
            let gains = |pod: &PodState| {
                pod.allocation.grants.iter().any(|grant| self.grant(&uid, &grant.container).is_none())
            };
            let is_adoption = is_ahead_of_disk && pod.as_ref().is_some_and(gains);
            let before = self.records.remove(&uid).map(|record| record.granted_at).unwrap_or_default();
            if let Some(pod) = pod {
                self.insert(uid, pod, if is_adoption { self.version } else { before });
            }
        }
    }

    /// The stored form of the state as it would be after `plan`.
    pub(crate) fn encode(&self, plan: &Plan) -> Vec<u8> {
        let planned = plan.pods.iter().filter_map(|(uid, pod)| Some((uid, pod.as_ref()?)));
        let planned: Vec<_> = planned.map(|(uid, pod)| (uid, format::encode_pod(uid, pod))).collect();
        let kept = self.records.iter().filter(|(uid, _)| !plan.pods.contains_key(uid));
        let kept = kept.map(|(uid, record)| (uid, record.encoded.as_str()));
        let pods = kept.merge(planned.iter().map(|(uid, encoded)| (*uid, encoded.as_str())));
        let ownership = plan.ownership.as_ref().unwrap_or(&self.ownership);
        let throttles = plan.throttles.as_ref().unwrap_or(&self.throttles);
        format::encode(ownership.mode(), ownership.is_restricted(), throttles, pods.map(|(_, pod)| pod))
    }

    pub(crate) fn version(&self) -> Version {
        self.version
    }

    pub(crate) fn is_saved(&self, version: Version) -> bool {
        version <= self.saved
    }

    /// Whether the pod holds a grant that the disk may lack, as after an adoption.
    pub(crate) fn has_unsaved_grant(&self, uid: &PodUid) -> bool {
        self.records.get(uid).is_some_and(|record| !self.is_saved(record.granted_at))
    }

    /// The state as it was at `version` is on disk.
    pub(crate) fn mark_saved(&mut self, version: Version) {
        self.saved = version;
    }

    /// The disk may differ from the state, so another save is due.
    pub(crate) fn outdate_disk(&mut self) {
        self.version.0 += 1;
    }

    /// The disk may get less for this pod than it holds, so another save is due before any of that is handed out.
    pub(crate) fn outdate_grants(&mut self, uid: &PodUid) {
        self.outdate_disk();
        if let Some(record) = self.records.get_mut(uid) {
            record.granted_at = self.version;
        }
    }

    fn insert(&mut self, uid: PodUid, pod: PodState, granted_at: Version) {
        let names = pod.allocation.grants.iter().map(|grant| grant.container.clone());
        let positions = names.zip(0..).collect();
        self.ledger.insert(uid.clone(), pod.allocation.clone());
        let encoded = format::encode_pod(&uid, &pod);
        self.records.insert(uid, Record { pod, positions, granted_at, encoded });
    }
}
