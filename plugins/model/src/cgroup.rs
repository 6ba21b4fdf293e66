//! How a placement is stated to the code that enforces it, and what that code reports back.

use std::collections::BTreeMap;

use berth_topology::{CpuSet, NodeSet};
use serde::{Deserialize, Serialize};

use crate::{CgroupPath, MilliCpu};

/// The wanted state of every cgroup that berth has a say in, parents before their children.
pub type SettingsByCgroup = BTreeMap<CgroupPath, CgroupSettings>;

/// The wanted state of one cgroup. What it does not state is left alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CgroupSettings {
    /// The cgroup's own cpuset. Its tasks run on the part of it that the parent also has.
    pub cpus: Option<CpuSet>,
    /// The nodes that its memory may come from.
    pub mems: Option<NodeSet>,
    /// The cgroup must have no CFS quota.
    pub no_quota: bool,
}

impl CgroupSettings {
    /// A goal of these CPUs and nothing else.
    pub fn on(cpus: CpuSet) -> Self {
        Self { cpus: Some(cpus), ..Self::default() }
    }

    /// The part of this goal that `present` does not state already.
    pub fn beyond(self, present: &Self) -> Self {
        Self {
            cpus: self.cpus.filter(|cpus| present.cpus.as_ref() != Some(cpus)),
            mems: self.mems.filter(|mems| present.mems.as_ref() != Some(mems)),
            no_quota: self.no_quota && !present.no_quota,
        }
    }

    /// Takes over whatever `change` states.
    pub fn overlay(&mut self, change: &Self) {
        self.cpus = change.cpus.clone().or(self.cpus.take());
        self.mems = change.mems.clone().or(self.mems.take());
        self.no_quota |= change.no_quota;
    }
}

/// A cgroup's CFS quota, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bandwidth {
    /// The CPU time that it may use in each period, if that is limited.
    pub quota: Option<u64>,
    /// The period.
    pub period: u64,
}

impl Bandwidth {
    /// The kernel accepts no smaller quota.
    const MIN_QUOTA: u64 = 1000;

    /// The same, but allowing no more than `cpu`.
    pub fn limited_to(self, cpu: MilliCpu) -> Self {
        let limit = (self.period.saturating_mul(cpu.0) / 1000).max(Self::MIN_QUOTA);
        Self { quota: Some(self.quota.map_or(limit, |quota| quota.min(limit))), ..self }
    }
}

/// Whether anything runs in a cgroup or below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupancy {
    /// It holds a process.
    Populated,
    /// It exists and holds none.
    Empty,
    /// It does not exist.
    Gone,
}
