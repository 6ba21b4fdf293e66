//! Policies, admission and the ledger of who holds what. The types of `berth_model` are re-exported.
//!
//! Nothing here does I/O or reads a clock. An [`Allocator`] looks at a [`Ledger`] and proposes an
//! [`Allocation`]; the caller makes it durable and only then acts on it. [`audit`] checks a ledger with code
//! that shares nothing with the allocator. [`Readmission`] foresees what a kubelet would make of one.

mod admission;
mod alignment;
mod allocator;
mod audit;
mod best_fit;
mod class;
mod compat;
mod cpu;
mod device;
mod explain;
mod ledger;
mod memory;
mod place;
mod pod_allocator;
mod policy;
mod readmission;
mod refusal;
mod remedy;
mod report;
mod steering;

pub use admission::{FreeHugepages, Request};
pub use allocator::{Allocator, ClassError};
pub use audit::{Violation, audit};
pub use berth_model::*;
pub use class::{Class, ClassOffer, Classes, LabelRule, Placement, PodClasses};
pub use compat::*;
pub use device::{Device, DeviceListing, Devices, Misalignment, PodDevices, as_listed};
pub use ledger::{Allocation, Charge, Grant, Ledger};
pub use place::Place;
pub use pod_allocator::PodAllocator;
pub use policy::{
    CpuOption, CpuPolicy, MemoryPolicy, Policy, PolicyError, Reservation, Scope, TopologyPolicy,
};
pub use readmission::{Entry, Obstacle, Readmission, Resident};
pub use refusal::{Reason, Refusal};
pub use report::{DeviceLot, Report, ReportedPod, Standing};
