//! Cpusets on v2, where the kernel itself narrows a cgroup's set to what its parent has.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use berth_topology::{CpuId, CpuSet, IdSet};

use super::Resource;
use crate::HierarchyError;
use crate::files::{read, read_value, write};

const EXCLUSIVE: &str = "cpuset.cpus.exclusive";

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
        // A partition takes its CPUs out of the effective set of every other cgroup, and fixes its own. So where one
        // has any of the wanted CPUs, it is the cgroup's own set that tells.
        if let Some(cpus) = T::as_cpus(wanted)
            && self.partitioned()?.intersects(cpus)
            && read_value(&self.directory.join(CpuId::OWN))?.is_some_and(|own: CpuSet| !own.is_empty())
        {
            return self.is_set_to(cpus);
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
        Ok(own == *cpus || self.online().map(|online| &own & &online == cpus & &online)?)
    }

    /// The root's effective set lacks the CPUs of partitions.
    pub(crate) fn online(&self) -> Result<CpuSet, HierarchyError> {
        Ok(&Cpuset { root: self.root, directory: self.root }.effective()? | &self.partitioned()?)
    }

    /// Takes `cpus` out of any sibling's partition. If a cpuset came to overlap one, the kernel would invalidate that
    /// without giving its CPUs back.
    pub(crate) fn make_way(&self, cpus: &CpuSet) -> Result<(), HierarchyError> {
        let exclusive =
            |cgroup: &Path| read_value(&cgroup.join(EXCLUSIVE)).map(Option::<CpuSet>::unwrap_or_default);
        let parent = self.directory.parent().unwrap_or(self.root);
        if !exclusive(parent)?.intersects(&(cpus - &exclusive(self.directory)?)) {
            return Ok(());
        }
        let siblings = fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path());
        for sibling in siblings.filter(|sibling| sibling != self.directory && sibling.is_dir()) {
            let (state, own) = (sibling.join("cpuset.cpus.partition"), exclusive(&sibling)?);
            if own.intersects(cpus) && read(&state)?.is_some_and(|state| state.trim() != "member") {
                if own.is_subset(cpus) {
                    write(&state, "member")?;
                }
                write(&sibling.join(EXCLUSIVE), &own - cpus)?;
            }
        }
        Ok(())
    }

    /// The CPUs that partitions among the pods may have. The topmost cgroup lists them all.
    fn partitioned(&self) -> Result<CpuSet, HierarchyError> {
        let top = self.levels().take_while(|&level| level != self.root).last().unwrap_or(self.root);
        Ok(read_value(&top.join(EXCLUSIVE))?.unwrap_or_default())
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
