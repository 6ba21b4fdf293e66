//! The collector on a made-up node. No test here opens a real counter.
#![cfg(test)]

mod counting;
mod node;
mod series;
mod thread;
mod turns;
