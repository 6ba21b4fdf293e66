//! A cgroup and its desired settings: what is missing, and how to write that on each version.

use std::path::Path;

use berth_model::{CgroupPath, CgroupSettings, Occupancy, SettingsByCgroup, describe};
use berth_topology::{CpuId, CpuSet, IdSet, NodeSet};
use tracing::warn;

use crate::cpuset::{Resource, v1, v2};
use crate::files::{read_value, unless_gone};
use crate::parts::Parts;
use crate::{Hierarchy, HierarchyError, PodCgroup, Version, names};

/// A cgroup, which need not exist. In its desired settings, an empty set of CPUs asks for no restriction.
pub(crate) struct Cgroup<'a> {
    pub(crate) hierarchy: &'a Hierarchy,
    pub(crate) path: &'a CgroupPath,
    /// The desired settings of all cgroups, since on v1 a change reaches above and below.
    pub(crate) settings: &'a SettingsByCgroup,
}

impl Hierarchy {
    /// Sets a cgroup's CPUs and memory nodes, without telling systemd. On v1 the cgroups above and below it
    /// change as far as they must to stay nested.
    pub fn set_cpuset(
        &self,
        cgroup: &CgroupPath,
        cpus: CpuSet,
        mems: Option<NodeSet>,
    ) -> Result<(), HierarchyError> {
        let change = CgroupSettings { mems, ..CgroupSettings::on(cpus) };
        Cgroup { hierarchy: self, path: cgroup, settings: &SettingsByCgroup::new() }.apply(&change)
    }
}

impl Cgroup<'_> {
    /// The parts that systemd would put back if it were not told. systemd leaves v1 cpusets alone.
    pub(crate) fn unit_parts(&self) -> Parts {
        let cpuset = (Parts::CPUS | Parts::MEMS).when(self.hierarchy.version() == Version::V2);
        (cpuset | Parts::QUOTA).when(names::unit(self.path).is_some())
    }

    /// The parts of `desired` that the cgroup does not meet, or `None` if there is no such cgroup.
    pub(crate) fn gap(&self, desired: &CgroupSettings) -> Result<Option<Parts>, HierarchyError> {
        let directory = self.hierarchy.directory("cpuset", self.path)?;
        let gap = self.gap_at(&directory, desired);
        // Last, so that a cgroup that is removed while it is being read does not seem to have drifted.
        unless_gone(&directory, directory.metadata())?.map(|_| gap).transpose()
    }

    fn gap_at(&self, directory: &Path, desired: &CgroupSettings) -> Result<Parts, HierarchyError> {
        let mut gap = Parts::QUOTA.when(desired.no_quota && self.hierarchy.has_quota(self.path)?);
        if let Some(cpus) = &desired.cpus {
            gap |= Parts::CPUS.when(if self.clears_cpus(cpus) {
                self.v2(directory).is_restricted(self.hierarchy.possible_cpus())?
            } else {
                !self.holds(directory, cpus)? || (desired.no_quota && self.leans_on_pod(directory, cpus)?)
            });
        }
        if let Some(mems) = &desired.mems {
            gap |= Parts::MEMS.when(!self.holds(directory, mems)?);
        }
        Ok(gap)
    }

    /// Writes what `change` states to the files. A part that fails does not stop the others.
    pub(crate) fn apply(&self, change: &CgroupSettings) -> Result<(), HierarchyError> {
        let directory = self.hierarchy.directory("cpuset", self.path)?;
        let cpus = change.cpus.as_ref().map(|cpus| self.set_cpus(&directory, cpus));
        let mems = change.mems.as_ref().map(|mems| self.set(&directory, mems));
        let quota = change.no_quota.then(|| self.hierarchy.clear_quota(self.path));
        [cpus, mems, quota].into_iter().flatten().collect()
    }

    /// To be called before the cgroup is given `cpus`, by whichever way.
    pub(crate) fn make_way(&self, cpus: &CpuSet) {
        // Only containers are partitions.
        if self.hierarchy.version() == Version::V2 && self.is_container() {
            let made =
                self.hierarchy.directory("cpuset", self.path).and_then(|it| self.v2(&it).make_way(cpus));
            made.unwrap_or_else(|error| warn!("{}", describe(&error)));
        }
    }

    /// `change` in a form for systemd, which cannot empty the cpuset of a cgroup with tasks.
    pub(crate) fn for_systemd(&self, mut change: CgroupSettings) -> CgroupSettings {
        if change.cpus.as_ref().is_some_and(|cpus| self.clears_cpus(cpus)) && self.is_populated() {
            change.cpus = Some(self.hierarchy.possible_cpus().clone());
        }
        change
    }

    fn set_cpus(&self, directory: &Path, cpus: &CpuSet) -> Result<(), HierarchyError> {
        if self.clears_cpus(cpus) {
            return self.v2(directory).clear_cpus(self.hierarchy.possible_cpus());
        }
        self.make_way(cpus);
        let was_emptied = self.hierarchy.version() == Version::V1
            && read_value::<CpuSet>(&directory.join(CpuId::OWN))?.is_some_and(|own| own.is_empty());
        self.set(directory, cpus)?;
        // Moving tasks back takes their ids, which berth's PID namespace hides.
        if was_emptied && self.is_populated() {
            warn!(
                cgroup = %self.path,
                "all of a cgroup's CPUs went offline, so cgroup v1 has moved its tasks to the cgroup above; \
                 restart the container to confine it again"
            );
        }
        Ok(())
    }

    fn holds<T: Resource>(&self, directory: &Path, wanted: &IdSet<T>) -> Result<bool, HierarchyError> {
        match self.hierarchy.version() {
            Version::V1 => self.v1(&self.hierarchy.mount("cpuset"), directory).holds(wanted),
            Version::V2 => self.v2(directory).holds(wanted),
        }
    }

    /// Whether a pinned container is on `cpus` only because its pod is, and would leave them once that is opened.
    fn leans_on_pod(&self, directory: &Path, cpus: &CpuSet) -> Result<bool, HierarchyError> {
        Ok(self.hierarchy.version() == Version::V2
            && self.is_container()
            && !self.v2(directory).is_set_to(cpus)?)
    }

    fn set<T: Resource>(&self, directory: &Path, wanted: &IdSet<T>) -> Result<(), HierarchyError> {
        match self.hierarchy.version() {
            Version::V1 => self.v1(&self.hierarchy.mount("cpuset"), directory).set(wanted),
            Version::V2 => self.v2(directory).set(wanted),
        }
    }

    fn clears_cpus(&self, cpus: &CpuSet) -> bool {
        self.hierarchy.version() == Version::V2 && cpus.is_empty()
    }

    fn is_container(&self) -> bool {
        PodCgroup::parse(self.path.as_str()).is_none() && !names::is_qos_cgroup(self.path.as_str())
    }

    fn is_populated(&self) -> bool {
        matches!(self.hierarchy.occupancy(self.path), Ok(Occupancy::Populated))
    }

    fn v1<'a>(&'a self, root: &'a Path, directory: &'a Path) -> v1::Cpuset<'a> {
        let path = self.path.as_str();
        let leads = names::is_qos_cgroup(path) || names::ancestors(path).any(names::is_qos_cgroup);
        v1::Cpuset { root, directory, settings: self.settings, leads }
    }

    fn v2<'a>(&'a self, directory: &'a Path) -> v2::Cpuset<'a> {
        v2::Cpuset { root: self.hierarchy.root(), directory }
    }
}
