//! How a placement is stated to the code that enforces it, and what that code reports back.

use std::collections::BTreeMap;

use berth_topology::{CpuSet, NodeSet};

use crate::CgroupPath;

/// The wanted state of every cgroup that berth has a say in, parents before their children.
pub type Goals = BTreeMap<CgroupPath, Goal>;

/// The wanted state of one cgroup. What it does not state is left alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Goal {
    /// The cgroup's own cpuset. Its tasks run on the part of it that the parent also has.
    pub cpus: Option<CpuSet>,
    /// The nodes that its memory may come from.
    pub mems: Option<NodeSet>,
    /// The cgroup must have no CFS quota.
    pub no_quota: bool,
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
