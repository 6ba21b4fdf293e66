//! A cgroup's progress towards its desired settings.

use std::mem;
use std::time::Instant;

use berth_model::{CgroupSettings, describe};
use tracing::{debug, warn};

use super::ancestors::Change;
use super::tracker::Route;
use crate::cgroup::Cgroup;
use crate::parts::Parts;
use crate::{HierarchyError, Version};

pub(super) struct Entry {
    pub(super) desired: CgroupSettings,
    pub(super) stage: Stage,
    /// The settings against which the confirmed cgroups below were judged, if they are known.
    pub(super) baseline: Option<CgroupSettings>,
    /// The parts for which systemd may hold another value than the desired one, whatever the files say.
    pub(super) owed: Parts,
    /// The unit's files were written directly, and no report has said so yet.
    pub(super) bypassed: bool,
    /// The cgroup was confirmed, was then found changed, and has not been set right yet.
    pub(super) drifted: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Stage {
    /// Not read since its settings, or a cgroup above it, changed.
    Unread,
    /// The cgroup was confirmed, and is due to be checked for drift.
    Doubted,
    /// The parts that wait for a call to systemd, or for its answer.
    Queued(Parts),
    /// systemd has answered, and has until then to write the files.
    Told { until: Instant },
    /// The cgroup read back as wanted.
    Confirmed,
    /// There is no such cgroup.
    Absent,
    /// Even a direct write did not help. Each pass tries again, but nobody waits for it.
    Unmet(String),
}

impl Stage {
    pub(super) fn is_waiting(&self) -> bool {
        matches!(self, Self::Unread | Self::Doubted | Self::Queued(_) | Self::Told { .. })
    }
}

impl Entry {
    pub(super) fn new() -> Self {
        Self {
            desired: CgroupSettings::default(),
            stage: Stage::Unread,
            baseline: None,
            owed: Parts::empty(),
            bypassed: false,
            drifted: false,
        }
    }

    pub(super) fn aim(&mut self, desired: CgroupSettings) {
        if self.desired != desired {
            self.owed &= Parts::stated_in(&desired);
            self.desired = desired;
            self.stage = Stage::Unread;
        }
    }

    /// Notes that the cgroup's outcome is now `stage`, and returns what that changes for the cgroups below.
    pub(super) fn conclude(&mut self, stage: &Stage, version: Version) -> Option<Change> {
        // On v1 the kernel does not narrow a child with its parent.
        let is_known = *stage == Stage::Confirmed && version == Version::V2;
        match mem::replace(&mut self.baseline, is_known.then(|| self.desired.clone())) {
            Some(before) if is_known && !self.drifted => Change::between(&before, &self.desired),
            _ => Some(Change::Other),
        }
    }

    pub(super) fn advance(&mut self, cgroup: &Cgroup, route: Route, now: Instant) -> Stage {
        if matches!((&self.stage, route), (Stage::Confirmed, _) | (Stage::Queued(_), Route::Systemd)) {
            return self.stage.clone();
        }
        let next = self.read_and_act(cgroup, route, now).and_then(|next| match next {
            Stage::Confirmed => self.set_subgroup(cgroup),
            next => Ok(next),
        });
        let next = next.unwrap_or_else(|error| Stage::Unmet(describe(&error)));
        match &next {
            Stage::Unmet(reason) if next != self.stage => {
                warn!(cgroup = %cgroup.path, reason, "cannot set a cgroup")
            }
            Stage::Absent => (self.owed, self.drifted) = (Parts::empty(), false),
            _ => {}
        }
        next
    }

    fn read_and_act(&mut self, cgroup: &Cgroup, route: Route, now: Instant) -> Result<Stage, HierarchyError> {
        if self.has_only_new_cpus() && cgroup.unit_parts().is_empty() {
            return self.write_directly(cgroup, Parts::CPUS);
        }
        let Some(gap) = cgroup.gap(&self.desired)? else { return Ok(Stage::Absent) };
        if self.stage == Stage::Doubted && !gap.is_empty() {
            debug!(cgroup = %cgroup.path, "something else changed a cgroup's {gap}; repairing it");
            self.drifted = true;
        }
        let for_systemd = (gap & cgroup.unit_parts()).when(route == Route::Systemd);
        let by_systemd = !for_systemd.is_empty();
        Ok(match self.stage {
            // A good reading proves little while an older call may still land on top of it.
            Stage::Unread if route == Route::Systemd && !self.owed.is_empty() => {
                Stage::Queued(for_systemd | self.owed)
            }
            _ if gap.is_empty() => Stage::Confirmed,
            Stage::Unread | Stage::Doubted | Stage::Absent if by_systemd => Stage::Queued(for_systemd),
            Stage::Told { until } if by_systemd && now < until => Stage::Told { until },
            _ => self.write_directly(cgroup, gap)?,
        })
    }

    /// crun's subgroup is no unit, so it is written directly, once its scope is right.
    fn set_subgroup(&mut self, scope: &Cgroup) -> Result<Stage, HierarchyError> {
        let Some(path) = scope.hierarchy.subgroup(scope.path) else { return Ok(Stage::Confirmed) };
        let subgroup = Cgroup { path: &path, ..*scope };
        let Some(gap) = subgroup.gap(&self.desired)?.filter(|gap| !gap.is_empty()) else {
            return Ok(Stage::Confirmed);
        };
        self.drifted |= self.stage == Stage::Doubted;
        self.write_directly(&subgroup, gap)
    }

    /// Whether a confirmed cpuset is to change and nothing else is asked, so that a read could tell nothing new.
    /// Every change of the shared pool is of this kind, for each pod on it.
    fn has_only_new_cpus(&self) -> bool {
        let is_cpuset_alone = |settings: &CgroupSettings| {
            Parts::stated_in(settings) == Parts::CPUS
                && settings.cpus.as_ref().is_some_and(|cpus| !cpus.is_empty())
        };
        self.stage == Stage::Unread
            && is_cpuset_alone(&self.desired)
            && self.baseline.as_ref().is_some_and(|before| is_cpuset_alone(before) && *before != self.desired)
    }

    fn write_directly(&mut self, cgroup: &Cgroup, gap: Parts) -> Result<Stage, HierarchyError> {
        let written = cgroup.apply(&gap.of(&self.desired));
        // A write also fails when the cgroup has just been removed, which is no error.
        let Some(left) = cgroup.gap(&self.desired)? else { return Ok(Stage::Absent) };
        let failed_again = matches!(self.stage, Stage::Unmet(_)) && left == gap;
        let untold = gap & cgroup.unit_parts();
        if !untold.is_empty() && !failed_again {
            self.owed |= untold;
            self.bypassed |= written.is_ok() || !(untold - left).is_empty();
        }
        if left.is_empty() {
            return Ok(Stage::Confirmed);
        }
        written?;
        Ok(Stage::Unmet(format!("its {left} did not read back as written")))
    }
}
