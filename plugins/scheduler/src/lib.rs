//! Scheduling pods only where their nodes will admit them. See `docs/scheduling.md`.
//!
//! Each node [publishes](publish) a report. A [`Cluster`] replays admissions on those reports with the nodes' own
//! allocator, and has no I/O or clock. An [`Extender`] keeps one up to date, and answers kube-scheduler from it.

mod cluster;
mod extender;
mod publisher;
mod report;
mod room;
mod topology;

pub use cluster::{Cluster, Filtered, NodeMode, NodeSummary, Obstacle, Outcome, Scoring, Veto, Wake};
pub use extender::Extender;
pub use publisher::publish;
pub use report::encode;
pub use room::{LargestPod, Room};
pub use topology::{fingerprint, resource_topology};
