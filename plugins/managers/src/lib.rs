//! Pods, policies, admission and the ledger of who holds what.
//!
//! Nothing here does I/O or reads a clock. An [`Allocator`] looks at a [`Ledger`] and proposes an
//! [`Allocation`]; the caller makes it durable and only then acts on it. [`audit`] checks a ledger with code
//! that shares nothing with the allocator. [`Readmission`] foresees what a kubelet would make of one.

mod admission;
mod alignment;
mod allocator;
mod audit;
mod cgroup;
mod cpu;
mod device;
mod error;
mod explain;
mod ledger;
mod memory;
mod pod;
mod policy;
mod quantity;
mod readmission;
mod refusal;
mod steering;
mod units;

pub use admission::{FreeHugepages, Request};
pub use allocator::Allocator;
pub use audit::{Violation, audit};
pub use cgroup::{Bandwidth, Goal, Goals, Occupancy};
pub use device::{Device, DeviceListing, Devices, Misalignment, PodDevices};
pub use error::describe;
pub use ledger::{Allocation, Charge, Grant, Ledger};
pub use pod::{
    CgroupPath, ContainerId, ContainerName, ContainerSpec, DeviceId, Figures, Owner, PodName, PodSpec,
    PodTraits, PodUid, Qos, ResourceName, Role, SandboxId,
};
pub use policy::{
    CpuOption, CpuPolicy, MemoryPolicy, Policy, PolicyError, Reservation, Scope, TopologyPolicy,
};
pub use quantity::{Quantity, QuantityError};
pub use readmission::{Entry, Obstacle, Readmission, Resident};
pub use refusal::{Reason, Refusal};
pub use units::{MemoryKind, MilliCpu, UnknownMemoryKind};
