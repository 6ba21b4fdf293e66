//! New settings or a changed machine. Nothing that runs moves; what no longer fits is reported.

use std::collections::BTreeMap;
use std::time::Instant;

use berth_managers::{Allocator, PodUid, Violation};
use berth_topology::CpuSet;

use crate::books::Entry;
use crate::{Engine, Mode, News, Notice, Storage};

impl<S: Storage> Engine<S> {
    /// Goes on with another policy, another machine, or both.
    pub fn reconfigure(&mut self, allocator: Allocator, now: Instant) {
        self.allocator = allocator;
        self.review();
        self.catch_up(None, now);
    }

    /// Holds the ledger against the settings and the machine.
    pub(crate) fn review(&mut self) {
        self.stale.extend(self.runtime.pods().map(|pod| pod.sandbox.uid.clone()));
        self.goals_changed = true;
        if self.synchronized && self.mode() == Mode::Enforce {
            self.report_conflicts();
            self.free_unusable();
        }
    }

    /// Tells each pod of its conflicts, once.
    fn report_conflicts(&mut self) {
        let found = self.audit();
        let mut lost: BTreeMap<&PodUid, CpuSet> = BTreeMap::new();
        let mut others: BTreeMap<&PodUid, Vec<Violation>> = BTreeMap::new();
        for violation in found.iter().filter(|violation| !self.conflicts.contains(violation)) {
            match (violation, violation.pod()) {
                (Violation::Offline(cpu, uid), _) => lost.entry(uid).or_default().insert(*cpu),
                (_, Some(uid)) => others.entry(uid).or_default().push(violation.clone()),
                (_, None) => self.notices.push(Notice::Conflict(violation.clone())),
            }
        }
        lost.into_iter().for_each(|(uid, cpus)| self.tell(uid, News::LostCpus(cpus)));
        others.into_iter().for_each(|(uid, violations)| self.tell(uid, News::Conflicts(violations)));
        self.conflicts = found;
    }

    /// Frees the grants that would not be made now and that nothing runs on. After a reboot with fewer CPUs, what
    /// is left of them would keep every pod from getting a whole new place.
    fn free_unusable(&mut self) {
        let mut corrected = Vec::new();
        for (uid, record) in self.books.records() {
            let mut entry = record.entry.clone();
            let grants = &mut entry.allocation.grants;
            grants.retain(|grant| {
                self.allocator.may_keep(grant) || self.runtime.is_live(uid, &grant.container)
            });
            if entry != record.entry {
                corrected.push((uid.clone(), Entry { whole: false, ..entry }));
            }
        }
        for (uid, entry) in corrected {
            self.put(&uid, Some(entry));
        }
    }
}
