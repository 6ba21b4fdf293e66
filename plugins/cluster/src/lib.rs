//! The Kubernetes API: a watch on one node's pods, and manifests from files, both reduced to what placement needs;
//! those pods' resource claims; events and evictions for them; and for scheduling, the nodes' reports, all pods and
//! their bindings.

mod api;
mod backoff;
mod client;
mod compat;
mod dra;
mod filter;
mod manifest;
mod recorder;
mod scheduling;
mod survey;
mod watch;

pub use api::Access;
pub use client::{ActError, ApiClient, Event, Eviction, Presence};
pub use compat::*;
pub use dra::{ClaimReader, DeviceAttributes};
pub use manifest::{ManifestError, Object, Script, Step, TooManyPods};
pub use recorder::Recorder;
pub use scheduling::{
    BindError, Binder, ClusterPod, Kubectl, NodeObject, PodPhase, RawReport, RequestError, Update,
    follow_all_pods, follow_phases, follow_reports, publish,
};
pub use survey::{Resident, Survey, SurveyError};
pub use watch::follow_pods;
