//! A node's pods as the API server shows them.

use crate::{PodClaim, PodMetadata, PodSpec, PodTraits, PodUid, Prediction};

/// All that berth reads of a pod in the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Manifest {
    /// What the pod asks for. A spec that cannot be read, or whose container names and resources take over
    /// 256 KiB, appears as a Burstable pod with no containers.
    pub spec: PodSpec,
    /// What bears on measuring the pod and on acting against it.
    pub traits: PodTraits,
    /// `spec.priority`.
    pub priority: i32,
    /// `metadata.creationTimestamp`, in seconds since the epoch.
    pub created: Option<i64>,
    /// The pod's phase is Succeeded or Failed, so none of its containers will start again.
    pub finished: bool,
    /// The pod is being deleted.
    pub is_terminating: bool,
    /// One of its containers shows `CreateContainerError`.
    pub is_refused: bool,
    /// Its ResourceClaims, as far as they have names yet.
    pub claims: Vec<PodClaim>,
    /// Where the scheduler expects it.
    pub prediction: Prediction,
    /// What decides its class. Empty unless it can be pinned.
    pub metadata: PodMetadata,
}

impl Manifest {
    /// A pod of which nothing else is known.
    pub fn new(spec: PodSpec) -> Self {
        Self {
            spec,
            traits: PodTraits::default(),
            priority: 0,
            created: None,
            finished: false,
            is_terminating: false,
            is_refused: false,
            claims: Vec::new(),
            prediction: Prediction::default(),
            metadata: PodMetadata::default(),
        }
    }
}

/// A change in the node's pods, or in the watch on them. Mirror pods are not among the pods.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a change, which a box would only slow")]
pub enum PodEvent {
    /// A list is about to be asked for. This is in the queue before the request goes out, and comes again
    /// with each attempt, but not with an attempt's later pages.
    ListAsked,
    /// All of the node's pods, as of some moment after the last [`ListAsked`](Self::ListAsked). A list ends
    /// an outage.
    Listed(Vec<Manifest>),
    /// A pod was added or changed.
    Changed(Manifest),
    /// A pod is gone from the API server. Its containers may still run.
    Deleted(PodUid),
    /// The mirror of the static pod that the runtime knows by this UID is node-critical.
    CriticalMirror(PodUid),
    /// An outage began, so changes are not arriving. Sent once for each outage.
    Broken,
    /// The outage ended without a new list. The changes that were missed follow.
    Resumed,
}
