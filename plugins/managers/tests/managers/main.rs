//! Admission on regular and irregular machines.

#![cfg(test)]

mod best_fit;
mod changes;
mod class_promises;
mod classes;
mod cpu;
mod devices;
mod memory;
mod node;
mod promises;
mod refusals;
mod remedies;
mod resize;
