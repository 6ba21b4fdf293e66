//! The cluster's decisions, on nodes that the tests report for.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod binding;
mod classes;
mod exactness;
mod http;
mod preemption;
mod reports;
mod sampling;
mod waking;
mod world;
