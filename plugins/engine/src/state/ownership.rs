//! Who manages the node, and how far berth has come in taking it or leaving it.

use std::fmt;

use berth_topology::CpuSet;

/// Whether berth manages the node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// The kubelet's own static policies are on, or have not been ruled out yet.
    #[default]
    Observe,
    /// berth places containers.
    Enforce,
}

/// Who has the node after berth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Successor {
    /// The kubelet's static policies, so shared containers stay on the pool.
    Kubelet,
    /// Nobody, so they get every CPU.
    Nobody,
}

/// Only the mode, and whether berth may have cpusets on parent cgroups, are stored.
#[derive(Clone, Debug)]
pub(crate) struct Ownership {
    phase: Phase,
    /// Another manager may have placed containers since the ledger was last compared with them.
    has_observed: bool,
    /// berth was told to leave the node alone, whatever the kubelet's policies are.
    is_released: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Phase {
    Enforcing,
    /// berth observes, and is clearing the cpusets that it set. Shared containers are to be left on `pool`.
    Clearing {
        pool: Option<CpuSet>,
    },
    /// berth touches no cgroup.
    Observing,
}

impl Ownership {
    pub(super) fn new(mode: Mode, is_restricted: bool) -> Self {
        let phase = match mode {
            Mode::Enforce => Phase::Enforcing,
            Mode::Observe if is_restricted => Phase::Clearing { pool: None },
            Mode::Observe => Phase::Observing,
        };
        Self { phase, has_observed: mode == Mode::Observe, is_released: false }
    }

    pub(crate) fn mode(&self) -> Mode {
        if self.phase == Phase::Enforcing { Mode::Enforce } else { Mode::Observe }
    }

    pub(crate) fn is_clearing(&self) -> bool {
        matches!(self.phase, Phase::Clearing { .. })
    }

    /// Where shared containers are to be left, while berth leaves the node.
    pub(crate) fn parting_pool(&self) -> Option<&CpuSet> {
        if let Phase::Clearing { pool } = &self.phase { pool.as_ref() } else { None }
    }

    pub(crate) fn has_observed(&self) -> bool {
        self.has_observed
    }

    pub(crate) fn is_released(&self) -> bool {
        self.is_released
    }

    pub(super) fn is_restricted(&self) -> bool {
        self.phase != Phase::Observing
    }

    pub(super) fn is_stored_as(&self, other: &Self) -> bool {
        (self.mode(), self.is_restricted()) == (other.mode(), other.is_restricted())
    }

    pub(crate) fn enforcing(&self) -> Self {
        Self { phase: Phase::Enforcing, is_released: false, ..*self }
    }

    /// Observing, with shared containers to be left on `pool` if berth has anything to clear.
    pub(crate) fn leaving(&self, pool: Option<CpuSet>) -> Self {
        let phase = if self.is_restricted() { Phase::Clearing { pool } } else { Phase::Observing };
        Self { phase, has_observed: true, ..*self }
    }

    pub(crate) fn released(&self) -> Self {
        Self { is_released: true, ..self.clone() }
    }

    pub(crate) fn cleared(&self) -> Self {
        Self { phase: Phase::Observing, ..*self }
    }

    /// The ledger has been compared with all that runs.
    pub(crate) fn resynced(&self) -> Self {
        Self { has_observed: self.mode() == Mode::Observe, ..self.clone() }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Observe => {
                "only observing: berth places nothing until the kubelet shows that its cpuManagerPolicy and \
                 memoryManagerPolicy are none"
            }
            Self::Enforce => "enforcing: berth places this node's containers",
        })
    }
}
