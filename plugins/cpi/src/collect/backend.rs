//! The boundary between the sampler and the kernel's counters.

use std::fs::File;
use std::io;
use std::time::Duration;

use berth_topology::CpuId;

/// A source of counters.
pub trait Backend {
    /// What it opens.
    type Group: Group;

    /// Starts counting what the tasks in and below the directory `cgroup` do on `cpu`.
    fn open(&mut self, cgroup: &File, cpu: CpuId) -> io::Result<Self::Group>;
}

/// A cycle and an instruction counter that run together. It owns two descriptors, and dropping closes them.
pub trait Group {
    /// The counts since it was opened. Fails with `ENODEV` if its CPU has been offline since.
    fn read(&mut self) -> io::Result<Reading>;
}

/// What one [`Group`] counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// Cycles, unscaled.
    pub cycles: u64,
    /// Instructions retired, unscaled.
    pub instructions: u64,
    /// How long the cgroup ran on the CPU.
    pub enabled: Duration,
    /// For how much of that time the group had the hardware.
    pub running: Duration,
}

impl Reading {
    /// The counts as if the group had had the hardware all along, or `None` if it waited in vain.
    pub(super) fn scaled(self) -> Option<Self> {
        // Both times are zero where the cgroup never ran. They can also be zero beside true counts, where it
        // was already running at the opening and never left the CPU (seen on Linux 6.12).
        if self.running >= self.enabled {
            return Some(self);
        }
        let scale = |count: u64| {
            let estimate = u128::from(count).checked_mul(self.enabled.as_nanos())?;
            u64::try_from(estimate.checked_div(self.running.as_nanos())?).ok()
        };
        Some(Self { cycles: scale(self.cycles)?, instructions: scale(self.instructions)?, ..self })
    }
}

pub(super) const DESCRIPTORS_PER_GROUP: usize = 2;
