//! Cpusets on v2, where the kernel itself narrows a cgroup's set to what its parent has.

use std::io::ErrorKind;
use std::path::Path;

use berth_topology::{CpuId, CpuSet, IdSet};

use super::Resource;
use crate::HierarchyError;
use crate::files::{read, read_value, write};

/// The cpuset of the cgroup at `directory`.
pub(crate) struct Cpuset<'a> {
    pub(crate) root: &'a Path,
    pub(crate) directory: &'a Path,
}

impl Cpuset<'_> {
    /// Where the controller is not enabled, the nearest cgroup above that has it decides.
    pub(crate) fn effective<T: Resource>(&self) -> Result<IdSet<T>, HierarchyError> {
        let found = self.levels().find_map(|level| read_value(&level.join(T::V2_EFFECTIVE)).transpose());
        found.ok_or_else(|| HierarchyError::NoCpuset { path: self.root.into() })?
    }

    /// Whether the cgroup's tasks get exactly as much of `wanted` as its parent has to give.
    pub(crate) fn holds<T: Resource>(&self, wanted: &IdSet<T>) -> Result<bool, HierarchyError> {
        let effective = read_value(&self.directory.join(T::V2_EFFECTIVE))?;
        // Tasks get nothing that the parent lacks, so the parent matters only if they have less than is wanted.
        if effective.as_ref() == Some(wanted) && !wanted.is_empty() {
            return Ok(true);
        }
        let parent = Cpuset { root: self.root, directory: self.directory.parent().unwrap_or(self.root) };
        let inherited = parent.effective()?;
        let expected = wanted & &inherited;
        Ok(!expected.is_empty() && effective.unwrap_or(inherited) == expected)
    }

    /// Whether the cgroup's own set, if it can have one, is `cpus`, apart from CPUs that are offline.
    pub(crate) fn is_set_to(&self, cpus: &CpuSet) -> Result<bool, HierarchyError> {
        let Some(own): Option<CpuSet> = read_value(&self.directory.join(CpuId::OWN))? else {
            return Ok(true);
        };
        let root = Cpuset { root: self.root, directory: self.root };
        Ok(own == *cpus || root.effective().map(|online: CpuSet| &own & &online == cpus & &online)?)
    }

    pub(crate) fn set<T: Resource>(&self, wanted: &IdSet<T>) -> Result<(), HierarchyError> {
        let path = self.directory.join(T::OWN);
        match write(&path, wanted) {
            Err(HierarchyError::Write { source, .. }) if source.kind() == ErrorKind::NotFound => {
                self.enable().and_then(|()| write(&path, wanted))
            }
            written => written,
        }
    }

    /// Whether the cgroup's own set shuts out one of the `possible` CPUs.
    pub(crate) fn is_restricted(&self, possible: &CpuSet) -> Result<bool, HierarchyError> {
        let own: CpuSet = read_value(&self.directory.join(CpuId::OWN))?.unwrap_or_default();
        Ok(!own.is_empty() && !possible.is_subset(&own))
    }

    /// The kernel refuses to empty the set of a cgroup with tasks, which then gets all `possible` CPUs.
    pub(crate) fn clear_cpus(&self, possible: &CpuSet) -> Result<(), HierarchyError> {
        let path = self.directory.join(CpuId::OWN);
        write(&path, "").or_else(|_| write(&path, possible))
    }

    /// A cgroup has cpuset files only once every cgroup above it hands the controller down.
    fn enable(&self) -> Result<(), HierarchyError> {
        for parent in self.levels().skip(1).collect::<Vec<_>>().into_iter().rev() {
            let path = parent.join("cgroup.subtree_control");
            if !read(&path)?.unwrap_or_default().split_whitespace().any(|name| name == "cpuset") {
                write(&path, "+cpuset")?;
            }
        }
        Ok(())
    }

    /// The directories from the cgroup's own up to the root.
    fn levels(&self) -> impl Iterator<Item = &Path> {
        self.directory.ancestors().take_while(|level| level.starts_with(self.root))
    }
}
