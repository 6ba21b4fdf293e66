//! Who holds what.

use std::collections::BTreeMap;
use std::fmt;

use berth_topology::{CpuSet, Machine, NodeId, NodeSet, PerNode};

use crate::{ContainerName, MemoryKind, PodUid, Role};

/// Every pod's allocation. The shared pool is derived from it and never stored.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pods: BTreeMap<PodUid, Allocation>,
    usage: Usage,
}

/// What one pod holds. Containers with no grant run on the shared pool, with memory from anywhere.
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
    /// Its exclusive CPUs. With none it runs on the shared pool.
    pub cpus: CpuSet,
    /// The nodes that its memory comes from. With none it comes from anywhere.
    pub mems: NodeSet,
    /// What is set aside for it on those nodes. A later container takes over an init container's charges, so
    /// that each byte is counted once.
    pub charges: Vec<Charge>,
}

/// Memory of one kind, set aside on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    /// Where.
    pub node: NodeId,
    /// What.
    pub kind: MemoryKind,
    /// How much.
    pub bytes: u64,
}

/// The sum of some allocations, kept so that a decision takes no longer with more pods.
#[derive(Clone, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) cpus: CpuSet,
    pub(crate) memory: BTreeMap<MemoryKind, PerNode>,
    /// The number of grants on each set of memory nodes.
    pub(crate) groups: BTreeMap<NodeSet, usize>,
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

    /// The bytes of one kind that pods hold on a node.
    pub fn charged(&self, node: NodeId, kind: MemoryKind) -> u64 {
        self.usage.charged(node, kind)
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

    pub(crate) fn usage(&self) -> &Usage {
        &self.usage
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

    /// The NUMA nodes of all the pod's CPUs and memory.
    pub fn nodes(&self, machine: &Machine) -> NodeSet {
        self.grants.iter().fold(NodeSet::new(), |all, grant| &all | &grant.nodes(machine))
    }

    /// The CPUs that only init containers hold, which later containers of the pod may take.
    pub(crate) fn reusable_cpus(&self) -> CpuSet {
        let lasting = self.grants.iter().filter(|grant| grant.role != Role::Init);
        &self.cpus() - &lasting.map(|grant| &grant.cpus).collect()
    }
}

impl Grant {
    /// The bytes of one kind that are set aside for it.
    pub fn bytes(&self, kind: MemoryKind) -> u64 {
        self.charges
            .iter()
            .filter(|charge| charge.kind == kind)
            .fold(0, |sum, charge| sum.saturating_add(charge.bytes))
    }

    /// The NUMA nodes of its CPUs and memory.
    pub fn nodes(&self, machine: &Machine) -> NodeSet {
        &machine.nodes_of(&self.cpus) | &self.mems
    }

    /// Whether its charges are its container's memory. An init container's pass to the containers after it.
    pub(crate) fn has_own_charges(&self) -> bool {
        !self.mems.is_empty() && self.role != Role::Init
    }

    /// Whether it places its container in any way.
    pub fn is_empty(&self) -> bool {
        self.cpus.is_empty() && self.mems.is_empty()
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "container {} on ", self.container)?;
        if self.cpus.is_empty() { f.write_str("shared CPUs") } else { write!(f, "CPUs {}", self.cpus) }?;
        if self.mems.is_empty() { Ok(()) } else { write!(f, " and memory nodes {}", self.mems) }
    }
}

/// Bytes wrap, so that subtracting undoes adding even for absurd amounts from a state file.
impl Usage {
    pub(crate) fn charged(&self, node: NodeId, kind: MemoryKind) -> u64 {
        self.memory.get(&kind).map_or(0, |bytes| bytes[node])
    }

    pub(crate) fn charge(&mut self, charge: Charge) {
        let bytes = self.memory.entry(charge.kind).or_default().at(charge.node);
        *bytes = bytes.wrapping_add(charge.bytes);
    }

    pub(crate) fn add(&mut self, allocation: &Allocation) {
        for grant in &allocation.grants {
            self.cpus |= &grant.cpus;
            grant.charges.iter().for_each(|&charge| self.charge(charge));
            if !grant.mems.is_empty() {
                *self.groups.entry(grant.mems.clone()).or_default() += 1;
            }
        }
    }

    pub(crate) fn subtract(&mut self, allocation: &Allocation) {
        for grant in &allocation.grants {
            self.cpus -= &grant.cpus;
            for &charge in &grant.charges {
                self.charge(Charge { bytes: charge.bytes.wrapping_neg(), ..charge });
            }
            match self.groups.get_mut(&grant.mems) {
                Some(grants @ 2..) => *grants -= 1,
                _ => drop(self.groups.remove(&grant.mems)),
            }
        }
    }
}
