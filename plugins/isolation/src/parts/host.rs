//! Host processes: the cgroups beside the pods', their units, and unbound workqueues.

use std::collections::BTreeSet;

use berth_model::CgroupPath;
use berth_topology::CpuSet;

use super::{Depth, Keeper, Unmet};
use crate::Goal;
use crate::journal::Records;
use crate::kernel::{Kernel, Knob, Value};
use crate::knobs::{Knobs, Reading};
use crate::units::Units;

pub(super) struct HostProcesses {
    knobs: Knobs,
    units: Units,
}

impl HostProcesses {
    pub(super) fn new(saved: Records) -> Self {
        Self { knobs: Knobs::new(saved), units: Units::default() }
    }
}

impl Keeper for HostProcesses {
    fn pass(&mut self, goal: &Goal, _: Depth, kernel: &mut dyn Kernel) -> Vec<Unmet> {
        let (quiet, mut unmet) = (goal.quiet(), Vec::from_iter(Unmet::of_crowding(goal)));
        let mut knobs: BTreeSet<Knob> = self.knobs.entries().keys().cloned().collect();
        knobs.extend(self.knobs.journal().records().units.keys().cloned().map(Knob::Cpuset));
        if let Some(holder) = goal.holders.first().filter(|_| !quiet.is_empty()) {
            // Only a Guaranteed pod has exclusive CPUs, and its cgroup lies right below that of all pods.
            let kubepods = CgroupPath::from(holder.pod.as_str().rsplit_once('/').unwrap_or_default().0);
            match kernel.host_cpusets(&kubepods) {
                Ok(cpusets) => knobs.extend(cpusets),
                Err(fault) => unmet.push(Unmet::failed(quiet.clone(), &fault)),
            }
            knobs.insert(Knob::Workqueues);
        }

        // A write of the workqueues' mask would give them back the CPUs that partitions have taken.
        let unused = &quiet | &goal.unbalanced;
        // A displaced process would stay for good on a CPU of `isolcpus`, where it has not been so far.
        let shunned =
            Some(&quiet | &goal.isolated).filter(|it| !quiet.is_empty() && !goal.online.is_subset(it));
        let shunned = shunned.unwrap_or_else(|| quiet.clone());
        let want = |Reading { knob, original, .. }: &Reading| {
            let original = original.cpus();
            Value::Cpus(match knob {
                Knob::HostCpuset if quiet.is_empty() => CpuSet::new(),
                Knob::HostCpuset => &goal.online - &shunned,
                Knob::Workqueues => goal.narrow(&original, &unused, &[]),
                _ if goal.online.is_subset(&original) => &original - &shunned,
                _ => goal.narrow(&original, &quiet, &[]),
            })
        };
        self.knobs.retain(|knob| knobs.contains(knob));
        // The workqueues are slow to move, and matter least.
        let readings = self.knobs.read(knobs.into_iter().rev(), kernel);
        self.units.notice(&readings);
        self.knobs.converge(readings, want, kernel);
        // The files take effect at once, so none of them waits for systemd.
        let untold = self.units.follow(&mut self.knobs, kernel);
        self.knobs.forget_restored(|_| quiet.is_empty() && untold.is_empty());
        self.knobs.save(kernel);

        unmet.extend(self.knobs.faults().map(|(knob, fault, left)| {
            // On cgroup v1 the cpuset can be right while processes have failed to move into it.
            let left = left.filter(|_| *knob != Knob::HostCpuset).map(Value::cpus);
            Unmet::failed(left.map_or(quiet.clone(), |left| &left & &quiet), fault)
        }));
        unmet.extend(untold.iter().map(|fault| Unmet::failed(CpuSet::new(), fault)));
        unmet
    }

    fn is_at_rest(&self) -> bool {
        self.knobs.is_closed()
    }
}
