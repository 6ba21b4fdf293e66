//! Admission on regular and irregular machines.

#![cfg(test)]

mod cpu;
mod devices;
mod memory;
mod node;
mod promises;
mod refusals;
