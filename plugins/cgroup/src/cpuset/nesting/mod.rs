//! The order of writes that changes a v1 cpuset without ever leaving a child outside its parent.
//!
//! A cgroup first grows to hold its old set and its new one, then its children move, and then it shrinks.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use berth_topology::{Id, IdSet};

use crate::HierarchyError;

/// The kernel's tree of cpusets, in which cgroups come and go at any moment.
pub(super) trait Tree<T: Id> {
    /// A cgroup's set, or `None` if it is gone.
    fn get(&self, cgroup: &Path) -> Result<Option<IdSet<T>>, HierarchyError>;
    fn set(&mut self, cgroup: &Path, set: &IdSet<T>) -> Result<(), HierarchyError>;
    fn children(&self, cgroup: &Path) -> Result<Vec<PathBuf>, HierarchyError>;
}

/// A change of one cgroup's set, with all that it takes above and below.
pub(super) struct Move<'a, T: Id, F> {
    pub(super) root: &'a Path,
    pub(super) cgroup: &'a Path,
    pub(super) wanted: &'a IdSet<T>,
    /// Whether descendants without settings of their own take the same set. Others change only to stay within it.
    pub(super) leads: bool,
    pub(super) has_settings: F,
}

type Writes<T> = Vec<(PathBuf, IdSet<T>)>;

/// A cgroup that appears or vanishes after the tree was read spoils an attempt.
const ATTEMPTS: usize = 4;

impl<T: Id + Eq, F: Fn(&Path) -> bool> Move<'_, T, F> {
    pub(super) fn is_done(&self, tree: &impl Tree<T>) -> Result<bool, HierarchyError> {
        Ok(self.plan(tree)?.is_some_and(|writes| writes.is_empty()))
    }

    /// Fails with the first error of the last attempt. A cgroup that fails does not stop the others.
    pub(super) fn make(&self, tree: &mut impl Tree<T>) -> Result<(), HierarchyError> {
        let mut outcome = Ok(());
        for _ in 0..ATTEMPTS {
            let writes = self.plan(tree)?.ok_or_else(|| HierarchyError::OutOfReach {
                path: self.cgroup.into(),
                wanted: self.wanted.to_string(),
            })?;
            if writes.is_empty() {
                return Ok(());
            }
            outcome = Ok(());
            for (cgroup, set) in writes {
                outcome = outcome.and(tree.set(&cgroup, &set));
            }
        }
        outcome
    }

    /// The writes that are left, in order, or `None` if the cgroup can have nothing of what is wanted.
    fn plan(&self, tree: &impl Tree<T>) -> Result<Option<Writes<T>>, HierarchyError> {
        let mut writes = Writes::new();
        let mut above = Vec::new();
        for cgroup in self.cgroup.ancestors().skip(1).take_while(|cgroup| cgroup.starts_with(self.root)) {
            let Some(set) = tree.get(cgroup)? else { return Ok(Some(writes)) };
            above.push((cgroup, set));
        }
        // A desired set above is a bound. Otherwise only the root is: the rest lose an offlined CPU for good.
        let is_bounded = above.iter().any(|(cgroup, _)| (self.has_settings)(cgroup));
        let bound = if is_bounded { above.first() } else { above.last() };
        let target = bound.map(|(_, bound)| self.wanted & bound).unwrap_or_default();
        if target.is_empty() {
            return Ok(None);
        }
        if let Some(present) = tree.get(self.cgroup)? {
            let too_narrow = above.iter().rev().filter(|(_, set)| !target.is_subset(set));
            writes.extend(too_narrow.map(|(cgroup, set)| (cgroup.into(), set | &target)));
            writes.extend(self.descend(tree, self.cgroup, &present, &target, self.leads)?);
        }
        Ok(Some(writes))
    }

    /// The writes that take a cgroup from `present` to `target`, given that its parent has both.
    fn descend(
        &self,
        tree: &impl Tree<T>,
        cgroup: &Path,
        present: &IdSet<T>,
        target: &IdSet<T>,
        leads: bool,
    ) -> Result<Writes<T>, HierarchyError> {
        let mut writes = Writes::new();
        for child in tree.children(cgroup)? {
            let Some(own) = tree.get(&child)? else { continue };
            if leads && !(self.has_settings)(&child) {
                writes.extend(self.descend(tree, &child, &own, target, true)?);
            } else if !own.is_subset(target) {
                // As on v2, a child with nothing in common with its parent gets the parent's whole set.
                let kept = if own.intersects(target) { &own & target } else { target.clone() };
                writes.extend(self.descend(tree, &child, &own, &kept, false)?);
            }
        }
        let meanwhile = if writes.is_empty() { present.clone() } else { present | target };
        if meanwhile != *present {
            writes.insert(0, (cgroup.into(), meanwhile.clone()));
        }
        if meanwhile != *target {
            writes.push((cgroup.into(), target.clone()));
        }
        Ok(writes)
    }
}
