//! What a container wants kept off its CPUs.

use std::fmt;

/// A part of isolation. Each works, and fails, on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Part {
    /// Services, logins, PID 1 and unbound workqueues.
    HostProcesses,
    /// Movable IRQs.
    Interrupts,
    /// A cpuset partition.
    Partition,
    /// A cap on idle states.
    WakeLatency,
}

/// A kind of cpuset partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Partition {
    /// The scheduler balances load among its CPUs.
    Root,
    /// It does not.
    Isolated,
}

/// The parts that are on for a container. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wishes {
    /// [`Part::HostProcesses`].
    pub host_processes: bool,
    /// [`Part::Interrupts`].
    pub interrupts: bool,
    /// [`Part::Partition`].
    pub partition: Option<Partition>,
    /// [`Part::WakeLatency`], in microseconds.
    pub max_wake_latency: Option<u32>,
}

impl Part {
    /// Every part.
    pub const ALL: [Self; 4] = [Self::HostProcesses, Self::Interrupts, Self::Partition, Self::WakeLatency];

    /// Its key in the settings.
    pub const fn name(self) -> &'static str {
        match self {
            Self::HostProcesses => "hostProcesses",
            Self::Interrupts => "interrupts",
            Self::Partition => "partition",
            Self::WakeLatency => "maxWakeLatency",
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Partition {
    /// Its word in `cpuset.cpus.partition`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Isolated => "isolated",
        }
    }
}

impl Wishes {
    /// Whether a part is on.
    pub fn has(&self, part: Part) -> bool {
        match part {
            Part::HostProcesses => self.host_processes,
            Part::Interrupts => self.interrupts,
            Part::Partition => self.partition.is_some(),
            Part::WakeLatency => self.max_wake_latency.is_some(),
        }
    }

    /// The parts that are on.
    pub fn parts(self) -> impl Iterator<Item = Part> {
        Part::ALL.into_iter().filter(move |&part| self.has(part))
    }
}
