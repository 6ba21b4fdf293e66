//! The four parts. Each is given the goal again and again, and brings the kernel a step closer or all the way.

mod host;
mod interrupts;
mod latency;
mod partitions;

use berth_topology::CpuSet;

use self::host::HostProcesses;
use self::interrupts::Interrupts;
use self::latency::WakeLatency;
use self::partitions::Partitions;
use crate::journal::Records;
use crate::kernel::{Fault, Kernel};
use crate::{Goal, Part};

pub(crate) trait Keeper {
    /// Returns what is not as the goal has it afterwards.
    fn pass(&mut self, goal: &Goal, depth: Depth, kernel: &mut dyn Kernel) -> Vec<Unmet>;

    /// Whether nothing is changed, and nothing is on record.
    fn is_at_rest(&self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The goal is new.
    Full,
    /// A look for drift. A large machine's settings take turns, so that it stays cheap.
    Routine,
}

/// Something that a part lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unmet {
    /// The held CPUs that it concerns. With none, something cannot be undone or made to last.
    pub cpus: CpuSet,
    /// What kind of lack it is.
    pub cause: Cause,
    /// For the operator.
    pub reason: String,
}

/// Why a part lacks something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Cause {
    /// It was tried, and cannot be had.
    Failed,
    /// The container has yet to get its cgroup or its cpuset, or irqbalance to answer.
    Pending,
    /// Nobody can move this interrupt. The part is in force all the same.
    Unmovable,
}

pub(crate) fn keeper(part: Part, saved: Records) -> Box<dyn Keeper> {
    match part {
        Part::HostProcesses => Box::new(HostProcesses::new(saved)),
        Part::Interrupts => Box::new(Interrupts::new(saved)),
        Part::Partition => Box::new(Partitions::new(saved)),
        Part::WakeLatency => Box::new(WakeLatency::new(saved)),
    }
}

impl Unmet {
    fn failed(cpus: CpuSet, fault: &Fault) -> Self {
        let cause = if matches!(fault, Fault::Pending(_)) { Cause::Pending } else { Cause::Failed };
        Self { cpus, cause, reason: fault.to_string() }
    }

    /// If the goal's CPUs cannot be cleared because they are all that is online.
    fn of_crowding(goal: &Goal) -> Option<Self> {
        let reason = "no other CPU is online, and the host must keep one".into();
        (goal.quiet() != goal.held()).then(|| Self { cpus: goal.held(), cause: Cause::Failed, reason })
    }
}

/// Goes round a list, some items at a time.
#[derive(Default)]
struct Turns(usize);

impl Turns {
    fn next<'a, T>(&mut self, all: &'a [T], count: usize) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let first = self.0.checked_rem(all.len()).unwrap_or(0);
        self.0 = first + count;
        all[first..].iter().chain(&all[..first]).take(count)
    }
}
