//! How far each cgroup is on the way to its goal, and what systemd has yet to be told.

use std::collections::{BTreeMap, HashSet};
use std::error::Error;
use std::time::{Duration, Instant};
use std::{iter, mem};

use berth_managers::{CgroupPath, Goal, Goals};
use tracing::{debug, warn};

use crate::parts::Parts;
use crate::systemd::Answer;
use crate::{Hierarchy, HierarchyError, Settled, Unmet, names};

/// The goals and their progress. It uses the hierarchy's files itself, and leaves calls and time to its owner.
pub(crate) struct Tracker {
    hierarchy: Hierarchy,
    entries: BTreeMap<CgroupPath, Entry>,
}

/// How a pass makes its changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// They are queued for systemd.
    Systemd,
    /// They are written to the files, so nothing is left waiting after the pass.
    Direct,
}

/// One unit's change, on its way to systemd.
pub(crate) struct Call {
    path: CgroupPath,
    pub(crate) unit: String,
    pub(crate) change: Goal,
}

impl Tracker {
    pub(crate) fn new(hierarchy: Hierarchy) -> Self {
        Self { hierarchy, entries: BTreeMap::new() }
    }

    /// Takes new goals, keeping the progress of those that did not change.
    pub(crate) fn replace(&mut self, goals: Goals) {
        let mut old = mem::take(&mut self.entries);
        for (path, goal) in goals {
            let mut entry = old.remove(&path).unwrap_or_else(Entry::new);
            if entry.goal != goal {
                entry.owed = entry.owed & Parts::stated_in(&goal);
                entry.goal = goal;
                entry.stage = Stage::Unread;
            }
            self.entries.insert(path, entry);
        }
    }

    /// Makes the next pass read the cgroups that met their goals.
    pub(crate) fn doubt_all(&mut self) {
        for entry in self.entries.values_mut().filter(|entry| entry.stage == Stage::Confirmed) {
            entry.stage = Stage::Doubted;
        }
    }

    /// Takes every goal that is not confirmed as far as it can go now, and returns the repairs that ended.
    ///
    /// A cgroup is judged against its parent. So it waits while a cgroup above it is changing, and is read
    /// again afterwards: a parent that grows can uncover a child's narrow cpuset.
    pub(crate) fn pass(&mut self, route: Route, now: Instant) -> Vec<CgroupPath> {
        let mut repairs = Vec::new();
        let (mut changing, mut changed) = (HashSet::new(), HashSet::new());
        for (path, entry) in &mut self.entries {
            if is_below(path, &changing) {
                entry.stage = Stage::Unread;
                continue;
            }
            if entry.stage == Stage::Confirmed && is_below(path, &changed) {
                entry.stage = Stage::Unread;
            }
            let next = entry.advance(&self.hierarchy, path, route, now);
            if next.is_waiting() {
                changing.insert(path.as_str());
            } else if next != entry.stage {
                changed.insert(path.as_str());
            }
            if next == Stage::Confirmed && mem::take(&mut entry.drifted) {
                repairs.push(path.clone());
            }
            entry.stage = next;
        }
        repairs
    }

    /// The next thing to tell systemd: a change that is waited for, else one that it missed.
    pub(crate) fn next_call(&mut self) -> Option<Call> {
        let due = self.entries.iter_mut().filter_map(|(path, entry)| match entry.stage {
            Stage::Queued(gap) => Some((path, gap, entry)),
            Stage::Confirmed | Stage::Unmet(_) if !entry.owed.is_empty() => Some((path, Parts::NONE, entry)),
            _ => None,
        });
        let (path, gap, entry) = due.min_by_key(|(_, gap, _)| gap.is_empty())?;
        entry.owed |= gap;
        Some(Call { path: path.clone(), unit: names::unit(path)?.into(), change: entry.owed.of(&entry.goal) })
    }

    /// Notes the end of a call. One without an answer stays owed.
    pub(crate) fn answered(&mut self, call: &Call, answer: Option<&Answer>, now: Instant) {
        let Some(entry) = self.entries.get_mut(&call.path) else { return };
        let told = Parts::stated_in(&call.change);
        if told.of(&entry.goal) != call.change {
            // The goal changed meanwhile, and this call may have undone a direct write of the new one.
            entry.owed |= told & Parts::stated_in(&entry.goal);
            entry.stage = Stage::Unread;
            return;
        }
        let until = match answer {
            None => return,
            Some(Answer::Accepted) => now + PATIENCE,
            Some(Answer::Refused(reason)) => {
                // Routine when a container ends just then. Otherwise the direct write is reported.
                debug!(unit = call.unit, reason, "systemd refused a change");
                now
            }
        };
        entry.owed = entry.owed - told;
        if let Stage::Queued(gap) = entry.stage {
            entry.stage = if (gap - told).is_empty() { Stage::Told { until } } else { Stage::Unread };
        }
    }

    /// Whether some goal's outcome is still open.
    pub(crate) fn is_waiting(&self) -> bool {
        self.entries.values().any(|entry| entry.stage.is_waiting())
    }

    /// Whether systemd has accepted a change that does not show yet.
    pub(crate) fn is_reading_back(&self) -> bool {
        self.entries.values().any(|entry| matches!(entry.stage, Stage::Told { .. }))
    }

    /// Whether every goal is confirmed and there is nothing to report.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.entries.values().all(|entry| entry.stage == Stage::Confirmed && !entry.bypassed)
    }

    /// What is unmet now, and what was written directly since the last report.
    pub(crate) fn report(&mut self) -> Settled {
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

/// An error and its causes, on one line.
pub(crate) fn describe(error: &dyn Error) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// How long a change that systemd accepted may take to show.
const PATIENCE: Duration = Duration::from_secs(2);

struct Entry {
    goal: Goal,
    stage: Stage,
    /// The parts for which systemd may hold another value than the goal's, whatever the files say.
    owed: Parts,
    /// The unit's files were written directly, and no report has said so yet.
    bypassed: bool,
    /// It had met its goal and was found changed, and has not been set right yet.
    drifted: bool,
}

#[derive(Clone, PartialEq, Eq)]
enum Stage {
    /// Not read since its goal, or a cgroup above it, changed.
    Unread,
    /// It met its goal, and is due to be checked for drift.
    Doubted,
    /// These parts wait for a call to systemd, or for its answer.
    Queued(Parts),
    /// systemd has answered, and has until then to write the files.
    Told { until: Instant },
    /// It read back as wanted.
    Confirmed,
    /// There is no such cgroup.
    Absent,
    /// Even a direct write did not help. Each pass tries again, but nobody waits for it.
    Unmet(String),
}

impl Stage {
    fn is_waiting(&self) -> bool {
        matches!(self, Self::Unread | Self::Doubted | Self::Queued(_) | Self::Told { .. })
    }
}

impl Entry {
    fn new() -> Self {
        Self {
            goal: Goal::default(),
            stage: Stage::Unread,
            owed: Parts::NONE,
            bypassed: false,
            drifted: false,
        }
    }

    fn advance(&mut self, hierarchy: &Hierarchy, path: &CgroupPath, route: Route, now: Instant) -> Stage {
        if matches!((&self.stage, route), (Stage::Confirmed, _) | (Stage::Queued(_), Route::Systemd)) {
            return self.stage.clone();
        }
        let next = self.read_and_act(hierarchy, path, route, now);
        let next = next.unwrap_or_else(|error| Stage::Unmet(describe(&error)));
        match &next {
            Stage::Unmet(reason) if next != self.stage => {
                warn!(cgroup = %path, reason, "cannot set a cgroup")
            }
            Stage::Absent => (self.owed, self.drifted) = (Parts::NONE, false),
            _ => {}
        }
        next
    }

    fn read_and_act(
        &mut self,
        hierarchy: &Hierarchy,
        path: &CgroupPath,
        route: Route,
        now: Instant,
    ) -> Result<Stage, HierarchyError> {
        let Some(gap) = hierarchy.gap(path, &self.goal)? else { return Ok(Stage::Absent) };
        if self.stage == Stage::Doubted && !gap.is_empty() {
            warn!(cgroup = %path, "something else changed a cgroup's {gap}; repairing it");
            self.drifted = true;
        }
        let by_systemd = route == Route::Systemd && names::unit(path).is_some();
        Ok(match self.stage {
            // A good reading proves little while an older call may still land on top of it.
            Stage::Unread if by_systemd && !self.owed.is_empty() => Stage::Queued(gap | self.owed),
            _ if gap.is_empty() => Stage::Confirmed,
            Stage::Unread | Stage::Doubted | Stage::Absent if by_systemd => Stage::Queued(gap),
            Stage::Told { until } if by_systemd && now < until => Stage::Told { until },
            _ => self.write_directly(hierarchy, path, gap)?,
        })
    }

    fn write_directly(
        &mut self,
        hierarchy: &Hierarchy,
        path: &CgroupPath,
        gap: Parts,
    ) -> Result<Stage, HierarchyError> {
        let written = hierarchy.apply(path, &gap.of(&self.goal));
        // A write also fails when the cgroup has just been removed, which is no error.
        let Some(left) = hierarchy.gap(path, &self.goal)? else { return Ok(Stage::Absent) };
        let failed_again = matches!(self.stage, Stage::Unmet(_)) && left == gap;
        if names::unit(path).is_some() && !failed_again {
            self.owed |= gap;
            self.bypassed |= written.is_ok() || left != gap;
        }
        if left.is_empty() {
            return Ok(Stage::Confirmed);
        }
        written?;
        Ok(Stage::Unmet(format!("its {left} did not read back as written")))
    }
}

fn is_below(path: &CgroupPath, parents: &HashSet<&str>) -> bool {
    let path = path.as_str();
    !parents.is_empty() && path.rmatch_indices('/').any(|(end, _)| parents.contains(&path[..end]))
}
