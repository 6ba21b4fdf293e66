//! The machine as plain data, and sets of its CPUs and NUMA nodes.

mod bytes;
mod machine;
mod set;
mod shape;

pub use bytes::Bytes;
pub use machine::{Cache, Core, InvalidMachine, Machine, NumaNode, Parts, Socket};
pub use set::{CpuId, CpuSet, Id, IdSet, NodeId, NodeSet, ParseSetError};
pub use shape::Shape;
