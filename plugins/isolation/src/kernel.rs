//! How the parts reach the machine. Linux is one side of it, and the simulation's model another.

use std::fmt;

use berth_cgroup::UnitError;
use berth_model::CgroupPath;
use berth_topology::{CpuId, CpuSet};
use serde::{Deserialize, Serialize};

use crate::journal::Records;

pub(crate) trait Kernel {
    /// The IRQs that exist, in order.
    fn irqs(&mut self) -> Result<Vec<Knob>, Fault>;

    /// The bans of the irqbalance daemons that may be running.
    fn irqbalance(&mut self) -> Vec<Knob>;

    /// The cpusets that confine all processes outside the cgroup `kubepods`.
    fn host_cpusets(&mut self, kubepods: &CgroupPath) -> Result<Vec<Knob>, Fault>;

    /// `None` if there is no such thing, or no longer.
    fn read(&mut self, knob: &Knob) -> Result<Option<Value>, Fault>;

    fn write(&mut self, knob: &Knob, value: &Value) -> Result<(), Fault>;

    /// Sets the `AllowedCPUs` of a cgroup's unit, if it has one. Without that, a reload would undo a write.
    fn allow_cpus(&mut self, cgroup: &CgroupPath, cpus: &CpuSet) -> Result<(), UnitError>;

    /// Whether a write has yet to be taken in, so that a later berth would still read the value before it.
    fn is_in_flight(&mut self, knob: &Knob) -> bool;

    /// The names of an IRQ's handlers, and the CPUs that it is routed to. `None` if it has no handler.
    fn route(&mut self, irq: u32) -> Option<(String, CpuSet)>;

    /// Whether a partition could be made below this pod's cgroup.
    fn check_partitions(&mut self, pod: &CgroupPath) -> Result<(), Fault>;

    /// Empties the cpuset of each sibling of `cgroup` that has no process and `is_in_the_way`.
    fn clear_siblings(&mut self, cgroup: &CgroupPath, is_in_the_way: &dyn Fn(&CpuSet) -> bool);

    /// Keeps the records until the next boot, all or nothing.
    fn save(&mut self, records: &Records) -> Result<(), Fault>;

    /// Whether what was last saved has since been removed.
    fn is_journal_lost(&mut self) -> bool;
}

/// One setting of the machine. The journal holds it in this form, so a variant cannot be renamed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Knob {
    /// The mask that new IRQs start with.
    DefaultAffinity,
    Irq(u32),
    /// The CPUs that the irqbalance with this socket does not use.
    IrqbalanceBan(String),
    Workqueues,
    /// A cgroup's own cpuset. One without any has all possible CPUs.
    Cpuset(CgroupPath),
    /// On cgroup v1: the cpuset that berth makes for the host's processes. Empty while there is none.
    HostCpuset,
    ResumeLatency(CpuId),
    /// A cgroup's `cpuset.cpus.exclusive`.
    Exclusive(CgroupPath),
    /// A cgroup's `cpuset.cpus.partition`.
    Partition(CgroupPath),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Value {
    Cpus(CpuSet),
    /// In microseconds, if there is a cap.
    Latency(Option<u32>),
    Partition(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the kernel does not let it be moved")]
    Unmovable,
    /// An answer that may still come.
    #[error("{0}")]
    Pending(String),
    /// A sentence for the operator.
    #[error("{0}")]
    Failed(String),
}

impl Knob {
    /// Whether a write goes to more than what a read shows, so that one which was cut short can look complete.
    pub(crate) fn has_hidden_state(&self) -> bool {
        matches!(self, Self::IrqbalanceBan(_) | Self::HostCpuset)
    }

    /// Whether an earlier value can still turn up after a write has succeeded: in a new IRQ, or in an irqbalance that
    /// has yet to take in the ban.
    pub(crate) fn echoes(&self) -> bool {
        matches!(self, Self::DefaultAffinity | Self::IrqbalanceBan(_))
    }
}

impl Value {
    /// Empty for a value of another kind.
    pub(crate) fn cpus(&self) -> CpuSet {
        if let Self::Cpus(cpus) = self { cpus.clone() } else { CpuSet::new() }
    }
}

impl fmt::Display for Knob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DefaultAffinity => f.write_str("the default IRQ affinity"),
            Self::Irq(number) => write!(f, "IRQ {number}"),
            Self::IrqbalanceBan(_) => f.write_str("irqbalance's ban"),
            Self::Workqueues => f.write_str("the mask of unbound workqueues"),
            Self::Cpuset(cgroup) => write!(f, "the cpuset of {cgroup}"),
            Self::HostCpuset => f.write_str("the cpuset of the host's processes"),
            Self::ResumeLatency(cpu) => write!(f, "the wake-up latency of CPU {cpu}"),
            Self::Exclusive(cgroup) => write!(f, "the exclusive CPUs of {cgroup}"),
            Self::Partition(cgroup) => write!(f, "the partition of {cgroup}"),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpus(cpus) => write!(f, "CPUs [{cpus}]"),
            Self::Latency(Some(micros)) => write!(f, "{micros} us"),
            Self::Latency(None) => f.write_str("no cap"),
            Self::Partition(state) => f.write_str(state),
        }
    }
}
