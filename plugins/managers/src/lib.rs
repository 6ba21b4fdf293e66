//! Pods, policies, admission and the ledger of who holds what.

mod cgroup;
mod pod;
mod policy;
mod quantity;
mod units;

pub use cgroup::{Goal, Goals, Occupancy};
pub use pod::{CgroupPath, ContainerId, ContainerName, ContainerSpec, PodName, PodSpec, PodUid, Qos, Role, SandboxId};
pub use policy::{CpuPolicy, Policy, Reservation};
pub use quantity::{Quantity, QuantityError};
pub use units::{MemoryKind, MilliCpu, UnknownMemoryKind};
