//! The operator's choices, as the kubelet's settings express them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use berth_topology::{Bytes, CpuSet, NodeId};
use serde::{Deserialize, Serialize};

use crate::MemoryKind;

/// How pods are placed. The default is the `static` CPU policy with one reserved CPU, and nothing else.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// `cpuManagerPolicy` and what goes with it.
    pub cpu: CpuPolicy,
    /// `memoryManagerPolicy` and what goes with it.
    pub memory: MemoryPolicy,
    /// `topologyManagerPolicy`.
    pub topology: TopologyPolicy,
    /// `topologyManagerScope`.
    pub scope: Scope,
    /// The topology option `prefer-closest-numa-nodes`.
    pub prefer_closest: bool,
}

/// Whether containers get exclusive CPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CpuPolicy {
    /// Every container runs on the shared pool.
    None,
    /// Containers of Guaranteed pods that ask for whole CPUs get them to themselves.
    Static {
        /// The CPUs that are never given out.
        reserved: Reservation,
        /// The `cpuManagerPolicyOptions` that are on.
        options: BTreeSet<CpuOption>,
    },
}

/// The CPUs kept for the system.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reservation {
    /// This many, chosen as for a container: `kubeReserved` plus `systemReserved`, rounded up.
    Count(usize),
    /// These: `reservedSystemCPUs`.
    List(CpuSet),
}

/// An option of the static CPU policy. It displays under the kubelet's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CpuOption {
    /// Give out whole cores only.
    FullCores,
    /// Split a request that needs several NUMA nodes evenly among them.
    DistributeAcrossNodes,
    /// Align to sockets where the topology manager would align to NUMA nodes.
    AlignBySocket,
    /// Take one thread of each core before any second.
    DistributeAcrossCores,
    /// Keep the reserved CPUs out of the shared pool.
    StrictReservation,
    /// Keep a container within one L3 cache where possible.
    AlignByCache,
}

/// Whether containers are bound to NUMA nodes for their memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum MemoryPolicy {
    /// They are not.
    #[default]
    None,
    /// Every container of a Guaranteed pod is.
    Static {
        /// `reservedMemory`, in bytes.
        reserved: BTreeMap<(NodeId, MemoryKind), u64>,
    },
}

/// How hard berth tries to take a container's resources from the same NUMA nodes. It displays under the
/// kubelet's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TopologyPolicy {
    /// Each manager chooses for itself.
    #[default]
    None,
    /// Align where possible, and admit the pod anyway.
    BestEffort,
    /// Refuse a pod that would need more nodes than on an idle machine.
    Restricted,
    /// Refuse a pod that would need more than one node.
    SingleNode,
}

/// What is aligned as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// Each container by itself.
    #[default]
    Container,
    /// The whole pod.
    Pod,
}

impl Default for CpuPolicy {
    fn default() -> Self {
        Self::Static { reserved: Reservation::Count(1), options: BTreeSet::new() }
    }
}

impl CpuOption {
    /// Every option.
    pub const ALL: [Self; 6] = [
        Self::FullCores,
        Self::DistributeAcrossNodes,
        Self::AlignBySocket,
        Self::DistributeAcrossCores,
        Self::StrictReservation,
        Self::AlignByCache,
    ];

    /// Its key in `cpuManagerPolicyOptions`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::FullCores => "full-pcpus-only",
            Self::DistributeAcrossNodes => "distribute-cpus-across-numa",
            Self::AlignBySocket => "align-by-socket",
            Self::DistributeAcrossCores => "distribute-cpus-across-cores",
            Self::StrictReservation => "strict-cpu-reservation",
            Self::AlignByCache => "prefer-align-cpus-by-uncorecache",
        }
    }
}

impl TopologyPolicy {
    /// Every policy.
    pub const ALL: [Self; 4] = [Self::None, Self::BestEffort, Self::Restricted, Self::SingleNode];

    /// Whether it refuses what is not aligned.
    pub const fn is_strict(self) -> bool {
        matches!(self, Self::Restricted | Self::SingleNode)
    }

    /// Its value for `topologyManagerPolicy`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::BestEffort => "best-effort",
            Self::Restricted => "restricted",
            Self::SingleNode => "single-numa-node",
        }
    }
}

impl fmt::Display for CpuOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for TopologyPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A policy that contradicts itself or cannot work on this machine.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum PolicyError {
    #[error("the static CPU policy needs a reserved CPU; set reservedSystemCPUs or kubeReserved.cpu")]
    NothingReserved,
    #[error(
        "kubeReserved.cpu and systemReserved.cpu come to {reserved} CPUs, but {online} are online; reserve fewer"
    )]
    TooManyReserved { reserved: usize, online: usize },
    #[error("reservedSystemCPUs names CPUs {missing}, which are not online; choose from {online}")]
    ReservedOffline { missing: CpuSet, online: CpuSet },
    #[error("cpuManagerPolicyOptions: {0} cannot be combined with {1}; turn one of them off")]
    OptionsClash(CpuOption, CpuOption),
    #[error(
        "cpuManagerPolicyOptions: align-by-socket cannot be combined with topologyManagerPolicy single-numa-node; turn it off, or use restricted"
    )]
    SocketsUnderSingleNode,
    #[error(
        "cpuManagerPolicyOptions: align-by-socket needs at least as many NUMA nodes as sockets, and this machine has {nodes} and {sockets}; turn it off"
    )]
    MoreSocketsThanNodes { sockets: usize, nodes: usize },
    #[error(
        "cpuManagerPolicyOptions: strict-cpu-reservation with every CPU reserved leaves none for pods; reserve fewer"
    )]
    NoSharedPool,
    #[error(
        "memoryManagerPolicy Static needs the size of the machine's memory, which is not known; export the topology from the machine itself"
    )]
    NoMemory,
    #[error(
        "reservedMemory names NUMA node {0}, which does not exist or has no memory for pods; `berth topology` lists the nodes"
    )]
    ReservedOnUnknownNode(NodeId),
    #[error("reservedMemory keeps {} of {kind} on NUMA node {node}, which has {}; reserve less", Bytes(*reserved), Bytes(*present))]
    TooMuchReserved { node: NodeId, kind: MemoryKind, reserved: u64, present: u64 },
}
