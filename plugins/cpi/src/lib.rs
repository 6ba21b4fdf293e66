//! Cycles per instruction for each container, and noisy-neighbour detection.

mod collect;
mod detect;
mod respond;
mod sample;

pub use collect::{Backend, Collector, Config, Counters, Group, Metrics, Reading, Sampler};
pub use detect::{Detector, Finding, Shared};
pub use respond::{Action, Decision, Protection, Responder, Response};
pub use sample::{Counts, Round, Sample, Target};
