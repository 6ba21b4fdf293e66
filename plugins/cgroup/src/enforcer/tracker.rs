//! How far each cgroup is on the way to its desired settings, and what systemd has yet to be told.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use berth_model::{CgroupPath, CgroupSettings, SettingsByCgroup};
use berth_topology::CpuSet;
use tracing::debug;

use super::ancestors::{Ancestors, Change, is_below};
use super::entry::{Entry, Stage};
use super::systemd::Answer;
use crate::cgroup::Cgroup;
use crate::parts::Parts;
use crate::{Hierarchy, PodCgroup, Settled, Unmet, Version, names};

/// The desired settings and their progress. The tracker reads and writes files, and leaves calls and time to
/// its owner.
pub(super) struct Tracker {
    hierarchy: Hierarchy,
    /// The settings as they were submitted.
    settings: SettingsByCgroup,
    entries: BTreeMap<CgroupPath, Entry>,
    /// The online CPUs, on which the meaning of the settings depends. Only on v2.
    online: Option<CpuSet>,
}

/// How a pass makes its changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    /// Changes are queued for systemd.
    Systemd,
    /// Changes are written to the files, so nothing is left waiting after the pass.
    Direct,
}

/// A unit's change, on its way to systemd.
pub(super) struct Call {
    path: CgroupPath,
    pub(super) unit: String,
    change: CgroupSettings,
    /// The change in the form that systemd gets.
    pub(super) properties: CgroupSettings,
}

impl Tracker {
    pub(super) fn new(hierarchy: Hierarchy) -> Self {
        Self { hierarchy, settings: SettingsByCgroup::new(), entries: BTreeMap::new(), online: None }
    }

    /// Takes new settings, keeping the progress of those that did not change.
    pub(super) fn replace(&mut self, settings: SettingsByCgroup) {
        let dropped =
            self.settings.keys().filter(|path| !settings.contains_key(path)).map(|path| (path.clone(), None));
        let mut changes: BTreeMap<_, _> = dropped.collect();
        changes.extend(settings.into_iter().map(|(path, stated)| (path, Some(stated))));
        self.amend(changes);
    }

    /// Takes new settings for some cgroups, and forgets those that have none.
    pub(super) fn amend(&mut self, changes: BTreeMap<CgroupPath, Option<CgroupSettings>>) {
        let Some(any) = changes.keys().next() else { return };
        self.follow_online(any);
        for (path, stated) in changes {
            match stated {
                Some(stated) if self.settings.get(&path) == Some(&stated) => {}
                Some(stated) => {
                    let entry = self.entries.entry(path.clone()).or_insert_with(Entry::new);
                    entry.aim(cleared_if_open(&path, &stated, self.online.as_ref()));
                    self.settings.insert(path, stated);
                }
                None => self.remove(&path),
            }
        }
    }

    fn remove(&mut self, path: &CgroupPath) {
        self.settings.remove(path);
        if self.entries.remove(path).is_some_and(|entry| entry.stage.is_waiting()) {
            // No pass will see how this cgroup's change ends.
            let after = self
                .entries
                .range_mut(path..)
                .take_while(|(next, _)| next.as_str().starts_with(path.as_str()));
            for (_, entry) in after.filter(|(next, _)| is_below(next, path.as_str())) {
                entry.stage = Stage::Unread;
            }
        }
        if self.hierarchy.version() == Version::V1 {
            // The cgroup may now have to follow one above it.
            for above in names::ancestors(path.as_str()) {
                self.entries.entry(above.into()).and_modify(|entry| entry.stage = Stage::Unread);
            }
        }
    }

    /// Aims every entry anew if the online CPUs have changed.
    fn follow_online(&mut self, any: &CgroupPath) {
        // If the CPUs cannot be read the settings hold as stated, and it is the cgroups that report the error.
        let online =
            (self.hierarchy.version() == Version::V2).then(|| self.hierarchy.online_cpus(any).ok()).flatten();
        if online != self.online {
            self.online = online;
            // The two maps have the same keys.
            for ((path, stated), entry) in self.settings.iter().zip(self.entries.values_mut()) {
                entry.baseline = None;
                entry.aim(cleared_if_open(path, stated, self.online.as_ref()));
            }
        }
    }

    /// Makes the next pass read the cgroups that were confirmed.
    pub(super) fn doubt_all(&mut self) {
        if let Some(any) = self.settings.keys().next().cloned() {
            self.follow_online(&any);
        }
        for entry in self.entries.values_mut().filter(|entry| entry.stage == Stage::Confirmed) {
            entry.stage = Stage::Doubted;
        }
    }

    /// Takes every cgroup that is not confirmed as far as it can go now, and returns the repairs that ended.
    ///
    /// A cgroup is judged against its parent. So it waits while a cgroup above it is changing, and is read
    /// again afterwards if that change could have made it wrong.
    pub(super) fn pass(&mut self, route: Route, now: Instant) -> Vec<CgroupPath> {
        let mut repairs = Vec::new();
        let mut ancestors = Ancestors::default();
        for (path, entry) in &mut self.entries {
            let (mut must_wait, mut is_upset) = (false, false);
            for change in ancestors.of(path) {
                must_wait |= matches!(change, Change::Pending);
                // What systemd is owed is told again after any change above.
                is_upset |= change.may_upset(&entry.desired) || !entry.owed.is_empty();
            }
            let is_stale = if entry.stage == Stage::Confirmed { is_upset } else { must_wait };
            if is_stale {
                entry.stage = Stage::Unread;
            }
            if must_wait {
                continue;
            }
            let cgroup = Cgroup { hierarchy: &self.hierarchy, path, settings: &self.settings };
            let next = entry.advance(&cgroup, route, now);
            if next.is_waiting() {
                ancestors.push(path, Change::Pending);
            } else if next != entry.stage
                && let Some(change) = entry.conclude(&next, self.hierarchy.version())
            {
                ancestors.push(path, change);
            }
            if next == Stage::Confirmed && mem::take(&mut entry.drifted) {
                repairs.push(path.clone());
            }
            entry.stage = next;
        }
        repairs
    }

    /// The next thing to tell systemd: a change that is waited for, else one that it missed.
    pub(super) fn next_call(&mut self) -> Option<Call> {
        let due = self.entries.iter_mut().filter_map(|(path, entry)| match entry.stage {
            Stage::Queued(gap) => Some((path, gap, entry)),
            Stage::Confirmed | Stage::Unmet(_) if !entry.owed.is_empty() => {
                Some((path, Parts::empty(), entry))
            }
            _ => None,
        });
        let (path, gap, entry) = due.min_by_key(|(_, gap, _)| gap.is_empty())?;
        entry.owed |= gap;
        let change = entry.owed.of(&entry.desired);
        let cgroup = Cgroup { hierarchy: &self.hierarchy, path, settings: &self.settings };
        change.cpus.iter().for_each(|cpus| cgroup.make_way(cpus));
        let properties = cgroup.for_systemd(change.clone());
        Some(Call { path: path.clone(), unit: names::unit(path)?.into(), change, properties })
    }

    /// Notes the end of a call. A call without an answer stays owed.
    pub(super) fn answered(&mut self, call: &Call, answer: Option<&Answer>, now: Instant) {
        let Some(entry) = self.entries.get_mut(&call.path) else { return };
        let told = Parts::stated_in(&call.change);
        if told.of(&entry.desired) != call.change {
            // The settings changed meanwhile, and this call may have undone a direct write of the new ones.
            entry.owed |= told & Parts::stated_in(&entry.desired);
            entry.stage = Stage::Unread;
            return;
        }
        let until = match answer {
            None => return,
            Some(Answer::Accepted) => now + READ_BACK_TIMEOUT,
            Some(Answer::Refused(reason)) => {
                // Routine when a container ends just then. Otherwise the direct write is reported.
                debug!(unit = call.unit, reason, "systemd refused a change");
                now
            }
        };
        entry.owed -= told;
        if let Stage::Queued(gap) = entry.stage {
            entry.stage = if (gap - told).is_empty() { Stage::Told { until } } else { Stage::Unread };
        }
    }

    /// Whether some cgroup's outcome is still open.
    pub(super) fn is_waiting(&self) -> bool {
        self.entries.values().any(|entry| entry.stage.is_waiting())
    }

    /// Whether systemd has accepted a change that does not show yet.
    pub(super) fn is_reading_back(&self) -> bool {
        self.entries.values().any(|entry| matches!(entry.stage, Stage::Told { .. }))
    }

    /// Whether every cgroup is confirmed and there is nothing to report.
    pub(super) fn is_at_rest(&self) -> bool {
        self.entries.values().all(|entry| entry.stage == Stage::Confirmed && !entry.bypassed)
    }

    /// Whether systemd may hold another value than the desired one, which its next reload would bring back.
    pub(super) fn owes_systemd(&self) -> bool {
        self.entries.values().any(|entry| !entry.owed.is_empty())
    }

    /// What is unmet now, and what was written directly since the last report.
    pub(super) fn report(&mut self) -> Settled {
        let mut settled = Settled::default();
        for (path, entry) in &mut self.entries {
            if mem::take(&mut entry.bypassed) {
                settled.direct.push(path.clone());
            }
            if let Stage::Unmet(reason) = &entry.stage {
                settled.unmet.push(Unmet { path: path.clone(), reason: reason.clone() });
            }
        }
        settled
    }
}

/// How long a change that systemd accepted may take to show.
const READ_BACK_TIMEOUT: Duration = Duration::from_secs(2);

/// The settings, with the cpuset cleared where a QoS cgroup or pod is to have all `online` CPUs.
fn cleared_if_open(path: &CgroupPath, desired: &CgroupSettings, online: Option<&CpuSet>) -> CgroupSettings {
    let has_all = desired.cpus.as_ref().zip(online).is_some_and(|(cpus, online)| online.is_subset(cpus));
    // A container's cpuset is also stored by the runtime, which would only write it again.
    let clears =
        has_all && (names::is_qos_cgroup(path.as_str()) || PodCgroup::parse(path.as_str()).is_some());
    if clears { CgroupSettings { cpus: Some(CpuSet::new()), ..desired.clone() } } else { desired.clone() }
}
