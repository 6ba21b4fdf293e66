//! The operator's choices, as the kubelet's settings express them.

use berth_topology::CpuSet;

/// How pods are placed. The default is the `static` CPU policy with one reserved CPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// `cpuManagerPolicy` and what goes with it.
    pub cpu: CpuPolicy,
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
    },
}

impl Default for CpuPolicy {
    fn default() -> Self {
        Self::Static { reserved: Reservation::Count(1) }
    }
}

/// The CPUs kept for the system.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reservation {
    /// This many, chosen as for a container: `kubeReserved` plus `systemReserved`, rounded up.
    Count(usize),
    /// These: `reservedSystemCPUs`.
    List(CpuSet),
}

/// A policy that cannot work on this machine.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    /// Without a reserved CPU the shared pool could become empty.
    #[error("the static CPU policy needs a reserved CPU; set reservedSystemCPUs or kubeReserved.cpu")]
    NothingReserved,
    /// The count is above the machine's.
    #[error(
        "kubeReserved.cpu and systemReserved.cpu come to {reserved} CPUs, but {online} are online; reserve fewer"
    )]
    TooManyReserved {
        /// The count asked for.
        reserved: usize,
        /// The machine's count.
        online: usize,
    },
    /// The list names CPUs that the machine lacks.
    #[error("reservedSystemCPUs names CPUs {missing}, which are not online; choose from {online}")]
    ReservedOffline {
        /// The CPUs that are not there.
        missing: CpuSet,
        /// Those that are.
        online: CpuSet,
    },
}
