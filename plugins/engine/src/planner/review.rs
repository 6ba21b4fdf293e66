//! The ledger against new settings or a changed machine. Nothing that runs moves; what no longer fits is reported.

use std::collections::BTreeMap;

use berth_managers::{PodUid, Violation};
use berth_topology::CpuSet;

use super::Planner;
use crate::state::Plan;
use crate::{Notice, PodNotice};

impl Planner<'_> {
    /// Tells of `new_conflicts`, and frees the grants that would not be made now and that nothing runs on. After a
    /// reboot with fewer CPUs, what is left of those would keep every pod from getting a whole new place.
    pub(crate) fn review<'v>(mut self, new_conflicts: impl Iterator<Item = &'v Violation>) -> Plan {
        let mut lost: BTreeMap<&PodUid, CpuSet> = BTreeMap::new();
        let mut others: BTreeMap<&PodUid, Vec<Violation>> = BTreeMap::new();
        for violation in new_conflicts {
            match (violation, violation.pod()) {
                (Violation::Offline(cpu, uid), _) => lost.entry(uid).or_default().insert(*cpu),
                (_, Some(uid)) => others.entry(uid).or_default().push(violation.clone()),
                (_, None) => self.plan.notices.push(Notice::Conflict(violation.clone())),
            }
        }
        lost.into_iter().for_each(|(uid, cpus)| self.tell(uid, PodNotice::LostCpus(cpus)));
        others.into_iter().for_each(|(uid, violations)| self.tell(uid, PodNotice::Conflicts(violations)));

        let (allocator, runtime) = (self.allocator, self.runtime);
        self.retain_grants(|uid, grant| allocator.may_keep(grant) || runtime.is_live(uid, &grant.container))
    }
}
