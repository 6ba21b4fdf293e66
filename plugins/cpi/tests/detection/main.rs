//! Detection and response, on written and on simulated traces.
#![cfg(test)]

mod accuracy;
mod findings;
mod node;
mod responses;
mod simulation;
