//! The kernel's cgroup tree, and the thread that makes it meet the engine's goals.

use std::collections::{BTreeMap, BTreeSet};

use berth_managers::{CgroupPath, CgroupSettings, Occupancy, SettingsByCgroup};
use berth_topology::CpuSet;

pub(crate) const TIERS: [&str; 2] = ["/pods/burstable", "/pods/besteffort"];

pub(crate) struct Cgroups {
    pub(crate) online: CpuSet,
    tree: BTreeMap<CgroupPath, Cgroup>,
}

struct Cgroup {
    parent: Option<CgroupPath>,
    settings: CgroupSettings,
    has_process: bool,
}

/// Like the real one, it does not look again at a cgroup that has met its goal until it is told to.
#[derive(Default)]
pub(crate) struct Enforcer {
    pub(crate) goals: SettingsByCgroup,
    met: BTreeSet<CgroupPath>,
    pub(crate) is_behind: bool,
}

impl Cgroups {
    /// The tree as it is after a boot.
    pub(crate) fn new(online: CpuSet) -> Self {
        let mut cgroups = Self { online, tree: BTreeMap::new() };
        TIERS.into_iter().for_each(|tier| cgroups.create(&tier.into()));
        cgroups
    }

    /// Makes an empty cgroup, unless it exists.
    pub(crate) fn create(&mut self, path: &CgroupPath) {
        let parent = CgroupPath::from(path.as_str().rsplit_once('/').unwrap().0);
        let parent = self.tree.contains_key(&parent).then_some(parent);
        self.tree.entry(path.clone()).or_insert(Cgroup {
            parent,
            settings: CgroupSettings::default(),
            has_process: false,
        });
    }

    pub(crate) fn remove(&mut self, path: &CgroupPath) {
        self.tree.remove(path);
    }

    pub(crate) fn set_populated(&mut self, path: &CgroupPath, has_process: bool) {
        self.tree.get_mut(path).unwrap().has_process = has_process;
    }

    /// Sets what `change` states, and returns whether the cgroup exists.
    pub(crate) fn write(&mut self, path: &CgroupPath, change: &CgroupSettings) -> bool {
        self.tree.get_mut(path).map(|cgroup| cgroup.settings.overlay(change)).is_some()
    }

    /// Imposes a quota, if the cgroup exists.
    pub(crate) fn set_quota(&mut self, path: &CgroupPath) {
        self.tree.entry(path.clone()).and_modify(|cgroup| cgroup.settings.no_quota = false);
    }

    /// Whether cgroup v1 would let a child of `parent` have this cpuset.
    pub(crate) fn nests(&self, parent: &CgroupPath, settings: &CgroupSettings) -> bool {
        settings
            .cpus
            .as_ref()
            .is_none_or(|cpus| (cpus & &self.online).is_subset(&self.effective_cpus(parent)))
    }

    pub(crate) fn settings(&self, path: &CgroupPath) -> &CgroupSettings {
        &self.tree[path].settings
    }

    /// Where a cgroup's tasks run. One with no CPU in common with its parent gets all of the parent's.
    pub(crate) fn effective_cpus(&self, path: &CgroupPath) -> CpuSet {
        let Cgroup { parent, settings, .. } = &self.tree[path];
        let above = parent.as_ref().map_or_else(|| self.online.clone(), |parent| self.effective_cpus(parent));
        settings.cpus.as_ref().map(|own| own & &above).filter(|cpus| !cpus.is_empty()).unwrap_or(above)
    }

    pub(crate) fn occupancy(&self, path: &CgroupPath) -> Occupancy {
        let mut within = self
            .tree
            .range(path..)
            .take_while(|(other, cgroup)| *other == path || cgroup.parent.as_ref() == Some(path))
            .peekable();
        match within.peek() {
            None => Occupancy::Gone,
            Some(_) => match within.any(|(_, cgroup)| cgroup.has_process) {
                true => Occupancy::Populated,
                false => Occupancy::Empty,
            },
        }
    }
}

impl Enforcer {
    pub(crate) fn submit(&mut self, goals: SettingsByCgroup) {
        self.met.retain(|path| goals.get(path) == self.goals.get(path));
        self.goals = goals;
        self.is_behind = true;
    }

    pub(crate) fn recheck(&mut self) {
        self.met.clear();
        self.is_behind = true;
    }

    pub(crate) fn settle(&mut self, cgroups: &mut Cgroups) {
        for (path, goal) in &self.goals {
            if !self.met.contains(path) && cgroups.write(path, goal) {
                self.met.insert(path.clone());
            }
        }
        self.is_behind = false;
    }
}
