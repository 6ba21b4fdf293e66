//! The Kubernetes API: a watch on one node's pods, reduced to what placement needs.

mod api;
mod manifest;
mod watch;
mod wire;

pub use api::Access;
pub use watch::{WatchEvent, WatchedPod, watch_pods};
