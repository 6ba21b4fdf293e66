//! Admission on regular and irregular machines.

#![cfg(test)]

mod changes;
mod cpu;
mod devices;
mod memory;
mod node;
mod promises;
mod refusals;
mod resize;
