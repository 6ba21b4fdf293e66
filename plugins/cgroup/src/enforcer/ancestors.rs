//! What the cgroups above a cgroup have done in a pass, and whether that calls for reading it again.

use berth_model::{CgroupPath, CgroupSettings};
use berth_topology::CpuSet;

/// How a cgroup's progress in a pass bears on those below it.
pub(super) enum Change {
    /// The outcome is still open, and is judged when it is known.
    Pending,
    /// On v2, the cpuset lost CPUs or stayed the same, and is now this. The memory nodes stayed the same.
    Narrowed(CpuSet),
    /// Any other change, or one from an unknown state.
    Other,
}

/// The changed cgroups above the current one, for a walk in the order of the paths.
#[derive(Default)]
pub(super) struct Ancestors<'a>(Vec<(&'a str, Change)>);

impl Change {
    /// The change of a v2 cgroup that was confirmed with `before` and now is with `after`, if there is any.
    pub(super) fn between(before: &CgroupSettings, after: &CgroupSettings) -> Option<Self> {
        match (&before.cpus, &after.cpus) {
            _ if before.mems != after.mems => Some(Self::Other),
            (before, after) if before == after => None,
            // An empty set is no restriction.
            (Some(before), Some(after))
                if !after.is_empty() && (before.is_empty() || after.is_subset(before)) =>
            {
                Some(Self::Narrowed(after.clone()))
            }
            _ => Some(Self::Other),
        }
    }

    /// The kernel narrows a child with its parent, so a child that was right stays right, unless it is left
    /// with none of its CPUs. A parent that grows can uncover a child's narrow cpuset.
    pub(super) fn may_upset(&self, child: &CgroupSettings) -> bool {
        match self {
            Self::Pending => false,
            Self::Narrowed(parent) => {
                child.cpus.as_ref().is_some_and(|cpus| !cpus.is_subset(parent) && !parent.is_subset(cpus))
            }
            Self::Other => true,
        }
    }
}

impl<'a> Ancestors<'a> {
    pub(super) fn push(&mut self, path: &'a CgroupPath, change: Change) {
        self.0.push((path.as_str(), change));
    }

    /// Moves on to `path`, and returns the changes above it.
    pub(super) fn of(&mut self, path: &CgroupPath) -> impl Iterator<Item = &Change> {
        // Paths with a common start are adjacent in the order, though `/a-b` lies between `/a` and `/a/b`.
        self.0.retain(|(start, _)| path.as_str().starts_with(start));
        self.0.iter().filter(|(start, _)| is_below(path, start)).map(|(_, change)| change)
    }
}

pub(super) fn is_below(path: &CgroupPath, parent: &str) -> bool {
    path.as_str().strip_prefix(parent).is_some_and(|rest| rest.starts_with('/'))
}
