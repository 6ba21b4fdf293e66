//! Which CPUs are to be quiet, and where the rest may go.

use berth_model::CgroupPath;
use berth_topology::{CpuSet, Machine};

use crate::{Part, Partition, Wishes};

/// All that is to be isolated. With no holders, everything is to be as berth found it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Goal {
    pub(crate) online: CpuSet,
    pub(crate) pool: CpuSet,
    /// Those of `isolcpus`.
    pub(crate) isolated: CpuSet,
    /// The CPUs of each NUMA node.
    pub(crate) nodes: Vec<CpuSet>,
    pub(crate) holders: Vec<Holder>,
    /// The CPUs of `isolated` partitions, which the kernel takes from unbound workqueues by itself.
    pub(crate) unbalanced: CpuSet,
}

/// A container with exclusive CPUs, which need not be running.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// All that it holds, with idle siblings and offline CPUs.
    pub held: CpuSet,
    /// Those that it runs on.
    pub running: CpuSet,
    /// Its pod's cgroup.
    pub pod: CgroupPath,
    /// Its own, from its creation to its end.
    pub cgroup: Option<CgroupPath>,
    /// What it wants.
    pub wishes: Wishes,
}

impl Holder {
    /// One that has not been created, and is to run on all that it holds.
    pub fn new(held: CpuSet, pod: CgroupPath, wishes: Wishes) -> Self {
        Self { running: held.clone(), held, pod, cgroup: None, wishes }
    }
}

impl Goal {
    /// What is displaced goes to the shared `pool` if it can.
    pub fn new(machine: &Machine, pool: CpuSet, holders: Vec<Holder>) -> Self {
        let unbalanced = holders.iter().filter(|it| it.wishes.partition == Some(Partition::Isolated));
        Self {
            online: machine.cpus().clone(),
            pool,
            isolated: machine.isolated_cpus().clone(),
            nodes: machine.nodes().iter().map(|node| node.cpus.clone()).collect(),
            unbalanced: unbalanced.map(|holder| &holder.running).collect(),
            holders,
        }
    }

    /// The goal without what means nothing to one part, so that the part is woken only by its own changes.
    pub(crate) fn of(&self, part: Part) -> Self {
        let holders = self.holders.iter().filter(|holder| holder.wishes.has(part));
        let holders: Vec<Holder> = match part {
            Part::Partition => holders.cloned().collect(),
            _ => holders.map(|holder| Holder { cgroup: None, ..holder.clone() }).collect(),
        };
        let displaces = matches!(part, Part::HostProcesses | Part::Interrupts) && !holders.is_empty();
        Self {
            online: self.online.clone(),
            pool: if displaces { self.pool.clone() } else { CpuSet::new() },
            isolated: self.isolated.clone(),
            nodes: self.nodes.clone(),
            unbalanced: if part == Part::HostProcesses { self.unbalanced.clone() } else { CpuSet::new() },
            holders,
        }
    }

    pub(crate) fn held(&self) -> CpuSet {
        self.holders.iter().map(|holder| &holder.held).collect()
    }

    /// The CPUs to clear. There are none if that would leave the host without a CPU.
    pub(crate) fn quiet(&self) -> CpuSet {
        Some(self.held()).filter(|held| !self.online.is_subset(held)).unwrap_or_default()
    }

    /// `mask` without the `quiet` CPUs. If that leaves none online, others stand in: as far as possible those that
    /// are `preferred`, in the shared pool, and on the mask's NUMA nodes, in that order.
    pub(crate) fn narrow(&self, mask: &CpuSet, quiet: &CpuSet, preferred: &[CpuSet]) -> CpuSet {
        let (rest, spare) = (mask - quiet, &self.online - quiet);
        if !mask.intersects(quiet) || rest.intersects(&self.online) {
            return rest;
        }
        if spare.is_empty() {
            return mask.clone();
        }
        let near: CpuSet = self.nodes.iter().filter(|node| node.intersects(mask)).collect();
        let choose =
            |spare: CpuSet, better: &CpuSet| if spare.intersects(better) { &spare & better } else { spare };
        preferred.iter().chain([&self.pool, &near]).fold(spare, choose)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_that_is_left_with_nothing_moves_to_the_nearest_allowed_shared_cpus() {
        let set = |list: &str| list.parse::<CpuSet>().unwrap();
        let goal = Goal {
            online: set("0-7"),
            pool: set("0-1,6-7"),
            nodes: vec![set("0-3"), set("4-7")],
            ..Goal::default()
        };
        for (mask, preferred, expected) in [
            ("0-7", "0-7", "0-3,5-7"),
            ("3-4", "0", "3"),
            ("4", "0-7", "6-7"),
            ("4", "0,2", "0"),
            ("4,9", "4", "6-7"),
            ("9", "0-7", "9"),
        ] {
            assert_eq!(goal.narrow(&set(mask), &set("4"), &[set(preferred)]), set(expected), "{mask}");
        }
    }
}
