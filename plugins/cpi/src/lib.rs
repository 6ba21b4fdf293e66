//! Cycles per instruction for each container, and noisy-neighbour detection.
//!
//! A [`Collector`] measures containers and yields a [`Round`] at a time, a [`Detector`] turns rounds into
//! [`Finding`]s, and a [`Responder`] decides what to do about each. The caller does it. See `docs/cpi.md`.

mod collect;
mod detect;
mod respond;
mod sample;

pub use collect::{
    Backend, Collector, Config, Counters, Group, Metrics, Reading, Sampler, Unavailable, try_counters,
};
pub use detect::{Detector, Finding, Shared};
pub use respond::{Action, Decision, Protection, Responder, Response};
pub use sample::{Counts, Round, Sample, Target};
