//! Devices that a pod gets through Dynamic Resource Allocation.

use berth_topology::NodeId;

use crate::{ContainerName, DeviceId, Role};

/// A ResourceClaim of a pod, which is in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodClaim {
    /// The object's name. For a template it is that of the claim which was made from it.
    pub name: String,
    /// The containers that name the claim, each with the one request that it uses if it names one.
    pub users: Vec<(ContainerName, Option<String>)>,
}

/// A device that the scheduler has allocated to a pod's claim.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClaimedDevice {
    /// The claim's name.
    pub claim: String,
    /// The driver's name.
    pub driver: String,
    /// The driver's pool.
    pub pool: String,
    /// Its name in that pool.
    pub name: String,
    /// Those that use it. With none it serves the whole pod, as a network interface does.
    pub containers: Vec<ContainerName>,
    /// The NUMA nodes that it is said to be on, by the most reliable source first. `None` if no ResourceSlice of the
    /// node has shown the device.
    pub candidates: Option<Vec<NodeId>>,
}

/// Why a pod's claims could not be read, as a sentence for the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClaimError {
    /// The cluster lacks the API, or berth the right to read it. No pod should wait for that to change.
    #[error("{0}")]
    Unavailable(String),
    /// The next try may succeed.
    #[error("{0}")]
    Failed(String),
}

impl PodClaim {
    /// A claim that no container names yet.
    pub fn new(name: String) -> Self {
        Self { name, users: Vec::new() }
    }
}

impl ClaimedDevice {
    /// Whether this container of its pod uses it. One that serves the whole pod has no say for an init container.
    pub fn serves(&self, container: &ContainerName, role: Role) -> bool {
        self.containers.contains(container) || (self.containers.is_empty() && role != Role::Init)
    }

    /// Unique among its driver's devices.
    pub fn id(&self) -> DeviceId {
        format!("{}/{}", self.pool, self.name).as_str().into()
    }
}
