//! Pods, policies, admission and the ledger of who holds what.
//!
//! Nothing here does I/O or reads a clock. An [`Allocator`] looks at a [`Ledger`] and proposes an
//! [`Allocation`]; the caller makes it durable and only then acts on it. [`audit`] checks a ledger with code
//! that shares nothing with the allocator.

mod allocator;
mod audit;
mod cgroup;
mod cpu;
mod ledger;
mod pod;
mod policy;
mod quantity;
mod refusal;
mod units;

pub use allocator::Allocator;
pub use audit::{Violation, audit};
pub use cgroup::{Goal, Goals, Occupancy};
pub use ledger::{Allocation, Grant, Ledger};
pub use pod::{
    CgroupPath, ContainerId, ContainerName, ContainerSpec, PodName, PodSpec, PodUid, Qos, Role, SandboxId,
};
pub use policy::{CpuPolicy, Policy, PolicyError, Reservation};
pub use quantity::{Quantity, QuantityError};
pub use refusal::{Reason, Refusal};
pub use units::{MemoryKind, MilliCpu, UnknownMemoryKind};
