//! The pods that the scheduler has asked about and not bound. A binding comes without the pod's spec, and a pod that was
//! turned down must be woken: the scheduler does not watch reports.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::time::Instant;

use berth_cluster::ClusterPod;
use berth_managers::{Manifest, PodClasses, PodName, PodUid};
use itertools::Itertools;

use super::ListNumber;
use super::nodes::{Nodes, Slots};

/// Beyond this all are forgotten. The scheduler asks again in time.
const MAX_ATTEMPTS: usize = 50_000;

/// Only so many are tried on each node that changes.
const MAX_WAITING: usize = 1000;

/// A pod with more passes everywhere, since trying it on every node would hold up all others.
const MAX_CONTAINERS: usize = 64;

/// The same for pods that any node treats alike.
pub(super) type Shape = u64;

/// A pod that is to be judged.
#[derive(Debug)]
pub(super) struct Candidate {
    pub(super) manifest: Manifest,
    shape: Shape,
}

/// A pod that the scheduler should try again.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wake {
    /// Its name.
    pub pod: PodName,
    /// Its UID.
    pub uid: PodUid,
    ticket: u64,
}

#[derive(Debug, Default)]
pub(super) struct Attempts {
    pods: HashMap<PodUid, Attempt>,
    tickets: u64,
    shapes: RandomState,
    /// Some may be due although no node has changed.
    has_inherited: bool,
}

#[derive(Debug)]
struct Attempt {
    pod: Candidate,
    list: ListNumber,
    ticket: u64,
    wait: Wait,
}

#[derive(Debug)]
enum Wait {
    No,
    /// For room on one of these.
    For(Slots),
    /// An earlier extender turned it down.
    Inherited,
}

impl Candidate {
    /// Its shape on a node that gives it these classes.
    pub(super) fn shape_in(&self, classes: &PodClasses) -> Shape {
        if classes.is_empty() {
            return self.shape;
        }
        let mut hasher = DefaultHasher::new();
        for container in &self.manifest.spec.containers {
            (self.shape, classes.of(&container.name).map(|class| &class.name)).hash(&mut hasher);
        }
        hasher.finish()
    }

    pub(super) fn is_judged(&self) -> bool {
        self.manifest.spec.is_pinnable() && self.manifest.spec.containers.len() <= MAX_CONTAINERS
    }
}

impl Attempts {
    pub(super) fn candidate(&self, ClusterPod { manifest, .. }: ClusterPod) -> Candidate {
        let containers = manifest.spec.containers.iter();
        let requests = containers.map(|it| (it.role as u8, it.cpu.0, &it.memory, &it.devices)).collect_vec();
        Candidate { shape: self.shapes.hash_one(requests), manifest }
    }

    /// `refused_by` is `None` if some node has passed.
    pub(super) fn put(&mut self, pod: Candidate, refused_by: Option<Slots>, list: ListNumber) {
        self.insert(pod, refused_by.map_or(Wait::No, Wait::For), list);
    }

    pub(super) fn inherit(&mut self, pod: Candidate, list: ListNumber) {
        self.has_inherited = true;
        self.insert(pod, Wait::Inherited, list);
    }

    pub(super) fn remove(&mut self, uid: &PodUid) -> Option<Candidate> {
        self.pods.remove(uid).map(|attempt| attempt.pod)
    }

    pub(super) fn mark(&mut self, uid: &PodUid, list: ListNumber) {
        self.pods.get_mut(uid).into_iter().for_each(|attempt| attempt.list = list);
    }

    pub(super) fn drop_older(&mut self, list: ListNumber) {
        self.pods.retain(|_, attempt| attempt.list == list);
    }

    /// The most urgent pod that would fit now where it did not. One at a time, since it may take all the room.
    pub(super) fn next_wake(&mut self, nodes: &mut Nodes, now: Instant) -> Option<Wake> {
        let changed = nodes.changed.clone();
        if changed.is_empty() && !self.has_inherited {
            return None;
        }
        let may_be_due = |attempt: &&Attempt| match &attempt.wait {
            Wait::No => false,
            Wait::For(slots) => slots.intersects(&changed),
            Wait::Inherited => true,
        };
        let urgency = |attempt: &&Attempt| {
            (Reverse(attempt.pod.manifest.priority), attempt.pod.manifest.created, attempt.ticket)
        };
        let due =
            self.pods.values().filter(may_be_due).k_smallest_by_key(MAX_WAITING, urgency).find(|attempt| {
                let Wait::For(slots) = &attempt.wait else { return true };
                (slots & &changed).iter().any(|slot| nodes.verdict(slot, &attempt.pod, now).is_ok())
            });
        let Some(Attempt { pod: Candidate { manifest, .. }, ticket, .. }) = due else {
            (nodes.changed, self.has_inherited) = (Slots::new(), false);
            return None;
        };
        Some(Wake { pod: manifest.spec.name.clone(), uid: manifest.spec.uid.clone(), ticket: *ticket })
    }

    /// Unless the pod has been turned down again meanwhile, it waits no more.
    pub(super) fn woken(&mut self, wake: &Wake) {
        if let Some(attempt) = self.pods.get_mut(&wake.uid).filter(|attempt| attempt.ticket == wake.ticket) {
            attempt.wait = Wait::No;
        }
    }

    fn insert(&mut self, pod: Candidate, wait: Wait, list: ListNumber) {
        if self.pods.len() >= MAX_ATTEMPTS {
            self.pods.clear();
        }
        self.tickets += 1;
        self.pods.insert(pod.manifest.spec.uid.clone(), Attempt { pod, list, ticket: self.tickets, wait });
    }
}
