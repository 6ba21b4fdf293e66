//! Cpusets on v1, where a cgroup's set must lie within its parent's at every moment.

use std::fs;
use std::path::{Path, PathBuf};

use berth_model::SettingsByCgroup;
use berth_topology::IdSet;

use super::Resource;
use super::nesting::{Move, Tree};
use crate::HierarchyError;
use crate::files::{read_value, unless_gone, write};

/// The cpuset of the cgroup at `directory`, and of those around it.
pub(crate) struct Cpuset<'a> {
    /// Where the controller is mounted.
    pub(crate) root: &'a Path,
    pub(crate) directory: &'a Path,
    /// The desired settings of all cgroups.
    pub(crate) settings: &'a SettingsByCgroup,
    /// Whether the cgroups below it that have no settings of their own take its set.
    pub(crate) leads: bool,
}

impl Cpuset<'_> {
    /// Whether the cgroup, and any that follow it, have exactly as much of `wanted` as they can get.
    pub(crate) fn holds<T: Resource>(&self, wanted: &IdSet<T>) -> Result<bool, HierarchyError> {
        self.move_to(wanted).is_done(&Files)
    }

    pub(crate) fn set<T: Resource>(&self, wanted: &IdSet<T>) -> Result<(), HierarchyError> {
        self.move_to(wanted).make(&mut Files)
    }

    fn move_to<'a, T: Resource>(&'a self, wanted: &'a IdSet<T>) -> Move<'a, T, impl Fn(&Path) -> bool> {
        let has_settings = |directory: &Path| {
            let below_root = directory.strip_prefix(self.root).unwrap_or(directory);
            let path = format!("/{}", below_root.display());
            self.settings.get(&path.as_str().into()).and_then(T::stated_in).is_some()
        };
        Move { root: self.root, cgroup: self.directory, wanted, leads: self.leads, has_settings }
    }
}

struct Files;

impl<T: Resource> Tree<T> for Files {
    fn get(&self, cgroup: &Path) -> Result<Option<IdSet<T>>, HierarchyError> {
        read_value(&cgroup.join(T::OWN))
    }

    fn set(&mut self, cgroup: &Path, set: &IdSet<T>) -> Result<(), HierarchyError> {
        write(&cgroup.join(T::OWN), set)
    }

    fn children(&self, cgroup: &Path) -> Result<Vec<PathBuf>, HierarchyError> {
        let entries = fs::read_dir(cgroup).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = unless_gone(cgroup, entries)?.unwrap_or_default();
        let directories = entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        Ok(directories.map(fs::DirEntry::path).collect())
    }
}
