//! The controller against a model of a node: one socket with the cores (0,4) (1,5) (2,6) (3,7), and CPU 0 reserved.

#![cfg(test)]

mod admission;
mod claims;
mod classes;
#[path = "../common/mod.rs"]
mod common;
mod containment;
mod cost;
mod devices;
mod disk;
mod fallback;
mod gate;
mod gpus;
mod handover;
mod host;
mod memory;
mod node;
mod pods;
mod queue;
mod reconfigure;
mod reports;
mod rescue;
mod reservations;
mod resize;
mod restart;
mod sweep;
mod throttle;
mod tokens;
mod unpinned;
