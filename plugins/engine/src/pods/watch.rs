//! What the API server has said about the node's pods, and how far that can be trusted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use berth_managers::{
    ContainerName, ContainerSpec, Manifest, PodMetadata, PodSpec, PodTraits, PodUid, Prediction, Qos,
    ResourceName,
};

/// How long the watch may be away before berth goes by the runtime's word alone.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(10);

/// Far more static pods than a node has. An edited one has a new UID, and the old is never taken back.
const MAX_MIRRORS: usize = 256;

#[derive(Debug)]
pub(crate) struct Watch {
    pods: BTreeMap<PodUid, Watched>,
    /// The static pods whose mirrors are node-critical, latest first.
    critical_mirrors: VecDeque<PodUid>,
    arrivals: u64,
    has_listed: bool,
    /// `None` while the watch has listed and is following changes.
    away_since: Option<Instant>,
    /// The scheduler replays the node's admissions, so they must not depend on the order in which pods start.
    pub(crate) is_replayed: bool,
}

#[derive(Debug)]
pub(crate) struct Watched {
    pub(crate) spec: PodSpec,
    pub(crate) traits: PodTraits,
    pub(crate) priority: i32,
    pub(crate) created: Option<i64>,
    pub(crate) finished: bool,
    pub(crate) is_terminating: bool,
    pub(crate) prediction: Prediction,
    pub(crate) metadata: PodMetadata,
    /// Counts up in the order in which the watch first showed the pods.
    pub(crate) arrival: u64,
    /// The requests that the kubelet has been advised on.
    pub(crate) advised: BTreeSet<(ContainerName, ResourceName)>,
    /// Where each container is in `spec`. Empty unless the pod is Guaranteed.
    positions: BTreeMap<ContainerName, usize>,
}

impl Watch {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            pods: BTreeMap::new(),
            critical_mirrors: VecDeque::new(),
            arrivals: 0,
            has_listed: false,
            away_since: Some(now),
            is_replayed: false,
        }
    }

    pub(crate) fn get(&self, uid: &PodUid) -> Option<&Watched> {
        self.pods.get(uid)
    }

    /// The pod, unless it has to be placed as if it had no manifest.
    pub(crate) fn readable(&self, uid: &PodUid) -> Option<&Watched> {
        self.get(uid).filter(|pod| pod.is_readable())
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &Watched> {
        self.pods.values()
    }

    pub(crate) fn spec(&self, uid: &PodUid) -> Option<&PodSpec> {
        self.get(uid).map(|pod| &pod.spec)
    }

    pub(crate) fn is_node_critical(&self, uid: &PodUid) -> bool {
        self.spec(uid).map_or_else(|| self.critical_mirrors.contains(uid), |spec| spec.node_critical)
    }

    pub(crate) fn note_critical_mirror(&mut self, uid: PodUid) {
        self.critical_mirrors.retain(|known| *known != uid);
        self.critical_mirrors.push_front(uid);
        self.critical_mirrors.truncate(MAX_MIRRORS);
    }

    pub(crate) fn has_listed(&self) -> bool {
        self.has_listed
    }

    pub(crate) fn is_following(&self) -> bool {
        self.away_since.is_none()
    }

    pub(crate) fn is_overdue(&self, now: Instant) -> bool {
        self.away_since.is_some_and(|since| now.saturating_duration_since(since) >= OUTAGE_TIMEOUT)
    }

    /// A list has come, whose pods are about to be [`put`](Self::put).
    pub(crate) fn start_over(&mut self) {
        self.pods.clear();
        self.has_listed = true;
        self.resumed();
    }

    /// Returns whether the pod is new.
    pub(crate) fn put(&mut self, manifest: Manifest) -> bool {
        let Manifest {
            spec, traits, priority, created, finished, is_terminating, prediction, metadata, ..
        } = manifest;
        let indexed = spec.containers.iter().filter(|_| spec.qos == Qos::Guaranteed);
        let positions = indexed.map(|container| container.name.clone()).zip(0..).collect();
        let known = self.pods.remove(&spec.uid).map(|known| (known.arrival, known.advised));
        let is_new = known.is_none();
        self.arrivals += u64::from(is_new);
        let (arrival, advised) = known.unwrap_or((self.arrivals, BTreeSet::new()));
        let pod = Watched {
            spec,
            traits,
            priority,
            created,
            finished,
            is_terminating,
            prediction,
            metadata,
            arrival,
            advised,
            positions,
        };
        self.pods.insert(pod.spec.uid.clone(), pod);
        is_new
    }

    pub(crate) fn remove(&mut self, uid: &PodUid) {
        self.pods.remove(uid);
    }

    /// The watch has failed. What it showed so far stays in use.
    pub(crate) fn broke(&mut self, now: Instant) {
        self.away_since.get_or_insert(now);
    }

    pub(crate) fn resumed(&mut self) {
        self.away_since = None;
    }

    pub(crate) fn note_advised(&mut self, uid: &PodUid, container: ContainerName, resource: ResourceName) {
        if let Some(pod) = self.pods.get_mut(uid) {
            pod.advised.insert((container, resource));
        }
    }
}

impl Watched {
    /// A spec that was too large or made no sense has no containers.
    pub(crate) fn is_readable(&self) -> bool {
        !self.spec.containers.is_empty()
    }

    /// A container of a Guaranteed pod, and its position in the manifest.
    pub(crate) fn declared(&self, name: &ContainerName) -> Option<(usize, &ContainerSpec)> {
        let position = *self.positions.get(name)?;
        Some((position, self.spec.containers.get(position)?))
    }
}
