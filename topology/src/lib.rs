//! The machine as plain data, and sets of its CPUs and NUMA nodes.

mod bytes;
#[cfg(feature = "hwloc")]
mod hwloc;
mod machine;
mod set;
mod shape;

pub use bytes::Bytes;
#[cfg(feature = "hwloc")]
pub use hwloc::{LoadError, Source};
pub use machine::{Cache, Core, InvalidMachine, Machine, NumaNode, Parts, Socket};
pub use set::{CpuId, CpuSet, Id, IdSet, NodeId, NodeSet, ParseSetError};
pub use shape::Shape;
