//! Who holds what.

use std::collections::BTreeMap;
use std::fmt;

use berth_topology::CpuSet;

use crate::{ContainerName, PodUid, Role};

/// Every pod's allocation. The shared pool is derived from it and never stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    pods: BTreeMap<PodUid, Allocation>,
    usage: Usage,
}

/// What one pod holds. Containers with no grant run on the shared pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    /// In the order they were made.
    pub grants: Vec<Grant>,
}

/// What one container holds, through all its restarts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The holder.
    pub container: ContainerName,
    /// An init container's grant may overlap those of containers that never run beside it.
    pub role: Role,
    /// Its exclusive CPUs.
    pub cpus: CpuSet,
}

/// The sum of some allocations, kept so that a decision takes no longer with more pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) cpus: CpuSet,
}

impl Ledger {
    /// A pod's allocation.
    pub fn get(&self, pod: &PodUid) -> Option<&Allocation> {
        self.pods.get(pod)
    }

    /// All allocations, by UID.
    pub fn iter(&self) -> impl Iterator<Item = (&PodUid, &Allocation)> {
        self.pods.iter()
    }

    /// The CPUs that some pod holds.
    pub fn exclusive_cpus(&self) -> &CpuSet {
        &self.usage.cpus
    }

    /// Sets a pod's allocation and returns the one it replaces.
    pub fn insert(&mut self, pod: PodUid, allocation: Allocation) -> Option<Allocation> {
        let replaced = self.remove(&pod);
        self.usage.add(&allocation);
        self.pods.insert(pod, allocation);
        replaced
    }

    /// Frees a pod's allocation and returns it.
    pub fn remove(&mut self, pod: &PodUid) -> Option<Allocation> {
        self.pods.remove(pod).inspect(|allocation| self.usage.subtract(allocation))
    }

    /// What would be in use if `pod` held `allocation` in place of what it holds now.
    pub(crate) fn usage_with(&self, pod: &PodUid, allocation: &Allocation) -> Usage {
        let mut usage = self.usage.clone();
        if let Some(held) = self.get(pod) {
            usage.subtract(held);
        }
        usage.add(allocation);
        usage
    }
}

impl Allocation {
    /// A container's grant.
    pub fn grant(&self, container: &ContainerName) -> Option<&Grant> {
        self.grants.iter().find(|grant| grant.container == *container)
    }

    /// The exclusive CPUs of all the pod's containers.
    pub fn cpus(&self) -> CpuSet {
        self.grants.iter().map(|grant| &grant.cpus).collect()
    }

    /// The CPUs that only init containers hold, which later containers of the pod may take.
    pub(crate) fn reusable_cpus(&self) -> CpuSet {
        let lasting = self.grants.iter().filter(|grant| grant.role != Role::Init);
        &self.cpus() - &lasting.map(|grant| &grant.cpus).collect()
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "container {} on CPUs {}", self.container, self.cpus)
    }
}

impl Usage {
    pub(crate) fn add_grant(&mut self, grant: &Grant) {
        self.cpus |= &grant.cpus;
    }

    fn add(&mut self, allocation: &Allocation) {
        allocation.grants.iter().for_each(|grant| self.add_grant(grant));
    }

    fn subtract(&mut self, allocation: &Allocation) {
        for grant in &allocation.grants {
            self.cpus -= &grant.cpus;
        }
    }
}
