//! The Kubernetes API: a watch on one node's pods, and manifests from files, both reduced to what placement needs;
//! and events and evictions for those pods.

mod actor;
mod api;
mod manifest;
mod survey;
mod watch;
mod wire;

pub use actor::{ActError, Actor, Event, Eviction, Presence};
pub use api::Access;
pub use manifest::{ManifestError, Object, Script, Step, TooManyPods};
pub use survey::{Resident, Survey, SurveyError};
pub use watch::{WatchEvent, WatchedPod, watch_pods};
