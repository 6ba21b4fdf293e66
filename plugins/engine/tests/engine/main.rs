//! The engine against a model of a node: one socket with the cores (0,4) (1,5) (2,6) (3,7), and CPU 0 reserved.

#![cfg(test)]

mod admission;
mod devices;
mod fallback;
mod handover;
mod memory;
mod node;
mod reconfigure;
mod resize;
mod restart;
mod sweep;
