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
