//! Admission on regular and irregular machines.

#![cfg(test)]

mod cpu;
mod memory;
mod node;
mod promises;
mod refusals;
