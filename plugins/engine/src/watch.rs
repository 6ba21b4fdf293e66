//! What the API server has said about the node's pods, and how far that can be trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use berth_managers::{ContainerName, PodSpec, PodUid, ResourceName};

use crate::books::Generation;
use crate::{Engine, Sandbox, Storage};

/// How long the watch may be away before berth goes by the runtime's word alone.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Watch {
    pods: BTreeMap<PodUid, Watched>,
    arrivals: u64,
    /// When the list now under way was asked for.
    asked_at: Generation,
    /// `None` while the watch has listed and is following changes.
    away_since: Option<Instant>,
}

#[derive(Debug)]
pub(crate) struct Watched {
    pub(crate) spec: PodSpec,
    pub(crate) finished: bool,
    /// Counts up in the order in which the watch first showed the pods.
    pub(crate) arrival: u64,
    /// The requests that the kubelet has been advised on.
    pub(crate) advised: BTreeSet<(ContainerName, ResourceName)>,
}

impl<S: Storage> Engine<S> {
    /// The watch is about to ask for a list. Call this before the request goes out.
    pub fn pod_list_asked(&mut self) {
        self.watch.asked_at = self.books.generation();
    }

    /// The list has come: every pod of the node, and whether it has finished.
    pub fn pods_listed(&mut self, pods: impl IntoIterator<Item = (PodSpec, bool)>) {
        self.watch.pods.clear();
        self.watch.away_since = None;
        pods.into_iter().for_each(|(spec, finished)| self.pod_changed(spec, finished));
        for (uid, record) in self.books.records_mut() {
            // A list cannot speak for a pod that was placed after it was asked for.
            if record.generation <= self.watch.asked_at && !self.watch.pods.contains_key(uid) {
                record.deleted = true;
            }
        }
    }

    /// A pod was added or changed.
    pub fn pod_changed(&mut self, spec: PodSpec, finished: bool) {
        let uid = spec.uid.clone();
        if let Some(known) = self.watch.pods.get_mut(&uid) {
            (known.spec, known.finished) = (spec, finished);
            return;
        }
        self.watch.arrivals += 1;
        let pod = Watched { spec, finished, arrival: self.watch.arrivals, advised: BTreeSet::new() };
        self.watch.pods.insert(uid.clone(), pod);
        self.apply_manifest(&uid);
    }

    /// A pod is gone from the API server. Its containers may still be running.
    pub fn pod_deleted(&mut self, uid: &PodUid) {
        self.watch.pods.remove(uid);
        self.runtime.pod_cgroups.remove(uid);
        if let Some(record) = self.books.record_mut(uid) {
            record.deleted = true;
        }
    }

    /// The watch has failed. What it showed so far stays in use.
    pub fn watch_broke(&mut self, now: Instant) {
        self.watch.away_since.get_or_insert(now);
    }

    /// The watch goes on from where it broke.
    pub fn watch_resumed(&mut self) {
        self.watch.away_since = None;
    }

    /// Whether a short wait for the watch could let this pod be admitted whole.
    pub fn awaits_manifest(&self, sandbox: &Sandbox, now: Instant) -> bool {
        self.may_pin(sandbox)
            && !sandbox.is_static
            && self.watch.get(&sandbox.uid).is_none()
            && !self.watch.is_overdue(now)
    }
}

impl Watch {
    pub(crate) fn new(now: Instant) -> Self {
        Self { pods: BTreeMap::new(), arrivals: 0, asked_at: Generation::default(), away_since: Some(now) }
    }

    pub(crate) fn get(&self, uid: &PodUid) -> Option<&Watched> {
        self.pods.get(uid)
    }

    pub(crate) fn get_mut(&mut self, uid: &PodUid) -> Option<&mut Watched> {
        self.pods.get_mut(uid)
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &Watched> {
        self.pods.values()
    }

    pub(crate) fn spec(&self, uid: &PodUid) -> Option<&PodSpec> {
        self.get(uid).map(|pod| &pod.spec)
    }

    pub(crate) fn is_following(&self) -> bool {
        self.away_since.is_none()
    }

    pub(crate) fn is_overdue(&self, now: Instant) -> bool {
        self.away_since.is_some_and(|since| now.saturating_duration_since(since) >= PATIENCE)
    }
}
