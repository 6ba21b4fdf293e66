//! The machine as plain data, sets of its CPUs and NUMA nodes, and the merge of hints over those nodes.
//!
//! With the `hwloc` feature it reads a machine and its PCI devices from the host, from XML or from a description.

mod bytes;
mod hints;
#[cfg(feature = "hwloc")]
mod hwloc;
mod kinds;
mod machine;
mod pci;
mod set;
mod shape;

pub use bytes::Bytes;
pub use hints::{Affinity, Hints, Merger, Need, PerNode, Ranking};
#[cfg(feature = "hwloc")]
pub use hwloc::{LoadError, Source};
pub use kinds::{CoreType, MemoryTraits, MemoryType};
pub use machine::{Cache, Core, InvalidMachine, Machine, NumaNode, Parts, Socket};
pub use pci::PciDevice;
pub use set::{CpuId, CpuSet, Id, IdSet, NodeId, NodeSet, ParseSetError};
pub use shape::Shape;
