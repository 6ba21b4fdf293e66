//! Partitions: each container's cgroup is made a remote one, which takes its CPUs from every other cgroup.
//!
//! For that the CPUs must be among the exclusive ones of each cgroup from the top down to the container. They are
//! added from the top and removed from the bottom, and removed first, since no two siblings may have one in common.

use std::collections::BTreeMap;

use berth_model::CgroupPath;
use berth_topology::CpuSet;
use tracing::debug;

use super::{Cause, Depth, Keeper, Turns, Unmet};
use crate::journal::{Journal, Records};
use crate::kernel::{Fault, Kernel, Knob, Value};
use crate::{Goal, Partition};

/// How many partitions a routine pass reads.
const PARTITIONS_A_TURN: usize = 16;

const MEMBER: &str = "member";

type Wanted = BTreeMap<CgroupPath, (CpuSet, Partition)>;

pub(super) struct Partitions {
    journal: Journal,
    /// Those that have read back as valid.
    confirmed: Wanted,
    turns: Turns,
}

impl Partitions {
    pub(super) fn new(saved: Records) -> Self {
        Self { journal: Journal::new(saved), confirmed: Wanted::new(), turns: Turns::default() }
    }

    /// Takes out of every cgroup what berth has put there beyond what is to be `kept` in the containers' cgroups.
    fn shrink(&mut self, kept: &BTreeMap<&CgroupPath, CpuSet>, kernel: &mut dyn Kernel) -> Vec<Unmet> {
        let mut needed: BTreeMap<&str, CpuSet> = BTreeMap::new();
        for (cgroup, cpus) in kept {
            levels(cgroup).for_each(|level| *needed.entry(level).or_default() |= cpus);
        }
        let none = CpuSet::new();
        let needed = |cgroup: &CgroupPath| needed.get(cgroup.as_str()).unwrap_or(&none);
        let own = self.journal.records().exclusive.iter().rev();
        let own = own.filter(|(cgroup, own)| !own.is_subset(needed(cgroup)));
        let mut unmet = Vec::new();
        for (cgroup, own) in own.map(|(cgroup, own)| (cgroup.clone(), own.clone())).collect::<Vec<_>>() {
            let rest = &own & needed(&cgroup);
            let ends = rest.is_empty() && self.journal.records().partitions.contains(&cgroup);
            let ended = if ends { set_state(&cgroup, MEMBER, kernel).map(drop) } else { Ok(()) };
            match ended.and_then(|()| edit_exclusive(&cgroup, |found| found - &(&own - &rest), kernel)) {
                Ok(()) if rest.is_empty() => {
                    let records = self.journal.edit();
                    records.exclusive.remove(&cgroup);
                    records.partitions.remove(&cgroup);
                }
                Ok(()) => drop(self.journal.edit().exclusive.insert(cgroup, rest)),
                Err(fault) => unmet.push(Unmet::failed(CpuSet::new(), &fault)),
            }
        }
        unmet
    }

    fn record(&mut self, cgroup: &CgroupPath, cpus: &CpuSet) {
        for level in levels(cgroup).map(CgroupPath::from) {
            if !self.journal.records().exclusive.get(&level).is_some_and(|own| cpus.is_subset(own)) {
                let records = self.journal.edit();
                *records.exclusive.entry(level).or_default() |= cpus;
                records.partitions.insert(cgroup.clone());
            }
        }
    }
}

impl Keeper for Partitions {
    fn pass(&mut self, goal: &Goal, depth: Depth, kernel: &mut dyn Kernel) -> Vec<Unmet> {
        let (mut wanted, mut unmet) = (Wanted::new(), Vec::new());
        match goal.holders.first().map_or(Ok(()), |holder| kernel.check_partitions(&holder.pod)) {
            Ok(()) => wanted.extend(
                goal.holders
                    .iter()
                    .filter(|it| !it.running.is_empty())
                    .filter_map(|it| Some((it.cgroup.clone()?, (it.running.clone(), it.wishes.partition?)))),
            ),
            Err(fault) => unmet.push(Unmet::failed(goal.held(), &fault)),
        }
        self.confirmed.retain(|cgroup, confirmed| wanted.get(cgroup) == Some(confirmed));
        if depth == Depth::Routine {
            for cgroup in self.turns.next(&Vec::from_iter(wanted.keys()), PARTITIONS_A_TURN) {
                self.confirmed.remove(*cgroup);
            }
        }

        // A partition moves the container, and hides its CPUs from the cgroups that have yet to give them up. So it
        // waits until the container has its cpuset, which the others have given up by then.
        let (mut kept, mut ready) = (BTreeMap::new(), Vec::new());
        for (cgroup, (cpus, kind)) in &wanted {
            kept.insert(cgroup, cpus.clone());
            if self.confirmed.contains_key(cgroup) {
                continue;
            }
            match kernel.read(&Knob::Cpuset(cgroup.clone())) {
                Ok(Some(own)) if &own.cpus() & &goal.online == *cpus => ready.push((cgroup, cpus, *kind)),
                Ok(_) => unmet.push(pending(cpus)),
                Err(fault) => unmet.push(Unmet::failed(cpus.clone(), &fault)),
            }
        }
        unmet.extend(self.shrink(&kept, kernel));

        ready.iter().for_each(|(cgroup, cpus, _)| self.record(cgroup, cpus));
        let saved = self.journal.save(kernel).inspect_err(|fault| debug!("{fault}"));
        for (cgroup, cpus, kind) in ready {
            let made = saved.clone().and_then(|()| {
                make(cgroup, cpus, kind, kernel).or_else(|_| {
                    clear_way(cgroup, cpus, kernel);
                    make(cgroup, cpus, kind, kernel)
                })
            });
            match made {
                Ok(true) => drop(self.confirmed.insert(cgroup.clone(), (cpus.clone(), kind))),
                Ok(false) => unmet.push(pending(cpus)),
                Err(fault) => unmet.push(Unmet::failed(cpus.clone(), &fault)),
            }
        }
        unmet
    }

    fn is_at_rest(&self) -> bool {
        self.journal.is_closed()
    }
}

fn pending(cpus: &CpuSet) -> Unmet {
    Unmet {
        cpus: cpus.clone(),
        cause: Cause::Pending,
        reason: "the container's cgroup does not have its CPUs yet".into(),
    }
}

/// The cgroups from the top down to this one, without the root.
fn levels(cgroup: &CgroupPath) -> impl Iterator<Item = &str> {
    let path = cgroup.as_str();
    path.match_indices('/').skip(1).map(|(end, _)| &path[..end]).chain([path])
}

/// Returns whether the cgroup is still there.
fn make(cgroup: &CgroupPath, cpus: &CpuSet, kind: Partition, kernel: &mut dyn Kernel) -> Result<bool, Fault> {
    for level in levels(cgroup).map(CgroupPath::from) {
        edit_exclusive(&level, |found| if level == *cgroup { cpus.clone() } else { found | cpus }, kernel)?;
    }
    set_state(cgroup, kind.name(), kernel)
}

/// The cpuset of a container or pod that has ended rules a partition out for as long as its cgroup is there.
fn clear_way(cgroup: &CgroupPath, cpus: &CpuSet, kernel: &mut dyn Kernel) {
    for level in levels(cgroup).map(CgroupPath::from) {
        let is_in_the_way =
            |other: &CpuSet| if level == *cgroup { other.intersects(cpus) } else { other.is_subset(cpus) };
        kernel.clear_siblings(&level, &is_in_the_way);
    }
}

fn edit_exclusive(
    cgroup: &CgroupPath,
    edit: impl Fn(&CpuSet) -> CpuSet,
    kernel: &mut dyn Kernel,
) -> Result<(), Fault> {
    set(&Knob::Exclusive(cgroup.clone()), |found| Value::Cpus(edit(&found.cpus())), kernel).map(drop)
}

fn set_state(cgroup: &CgroupPath, state: &str, kernel: &mut dyn Kernel) -> Result<bool, Fault> {
    set(&Knob::Partition(cgroup.clone()), |_| Value::Partition(state.into()), kernel)
}

/// Returns whether the knob exists. The kernel refuses a partition by accepting the write, so only a read tells.
fn set(knob: &Knob, want: impl Fn(&Value) -> Value, kernel: &mut dyn Kernel) -> Result<bool, Fault> {
    let Some(found) = kernel.read(knob)? else { return Ok(false) };
    let wanted = want(&found);
    if found == wanted {
        return Ok(true);
    }
    let written = kernel.write(knob, &wanted);
    match kernel.read(knob)? {
        None => Ok(false),
        Some(found) if found == wanted => Ok(true),
        Some(found) => written.and(Err(Fault::Failed(format!("the kernel has made {knob} {found}")))),
    }
}
