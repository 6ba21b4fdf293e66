//! Pods, quantities and cgroup settings as plain data, shared by the allocator and the crates that do I/O.

mod cgroup;
mod claim;
mod error;
mod gate;
mod metadata;
mod pod;
mod prediction;
mod quantity;
mod token;
mod units;
mod watch;

pub use cgroup::{Bandwidth, CgroupSettings, Occupancy, SettingsByCgroup};
pub use claim::{ClaimError, ClaimedDevice, PodClaim};
pub use error::describe;
pub use gate::{GateRules, Unanswered};
pub use metadata::PodMetadata;
pub use pod::{
    CgroupPath, ContainerId, ContainerName, ContainerSpec, DeviceId, Owner, PodName, PodSpec, PodTraits,
    PodUid, Qos, Requests, ResourceName, Role, SandboxId,
};
pub use prediction::Prediction;
pub use quantity::{Quantity, QuantityError};
pub use token::Token;
pub use units::{MemoryKind, MilliCpu, UnknownMemoryKind};
pub use watch::{Manifest, PodEvent};
