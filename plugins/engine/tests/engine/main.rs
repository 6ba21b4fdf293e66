//! The engine against a model of a node: one socket with the cores (0,4) (1,5) (2,6) (3,7), and CPU 0 reserved.

#![cfg(test)]

mod admission;
mod devices;
mod fallback;
mod memory;
mod node;
mod restart;
mod sweep;
