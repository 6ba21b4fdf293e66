//! The kernel's cgroup tree.

use std::collections::BTreeMap;

use berth_managers::{Bandwidth, CgroupPath, CgroupSettings, Occupancy};
use berth_topology::CpuSet;

pub(crate) const QOS_CGROUPS: [&str; 2] = ["/pods/burstable", "/pods/besteffort"];

/// Of berth's container.
pub(crate) const OWN_CGROUP: &str = "/pods/burstable/berth/run0";

const PERIOD: u64 = 100_000;

pub(crate) struct Cgroups {
    pub(crate) online: CpuSet,
    /// The CPUs that have been online ever since the boot.
    pub(crate) steady: CpuSet,
    tree: BTreeMap<CgroupPath, Cgroup>,
}

struct Cgroup {
    parent: Option<CgroupPath>,
    settings: CgroupSettings,
    has_process: bool,
    /// In microseconds, unless `settings` has none.
    quota: u64,
    /// What berth has written over the quota.
    throttle: Option<Bandwidth>,
}

impl Cgroup {
    fn own_bandwidth(&self) -> Bandwidth {
        Bandwidth { quota: (!self.settings.no_quota).then_some(self.quota), period: PERIOD }
    }
}

impl Cgroups {
    /// The tree as it is after a boot.
    pub(crate) fn new(online: CpuSet) -> Self {
        let mut cgroups = Self { steady: online.clone(), online, tree: BTreeMap::new() };
        QOS_CGROUPS.into_iter().for_each(|path| cgroups.create(&path.into()));
        cgroups.create(&OWN_CGROUP.into());
        cgroups.set_populated(&OWN_CGROUP.into(), true);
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
            quota: PERIOD,
            throttle: None,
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
        let Some(cgroup) = self.tree.get_mut(path) else { return false };
        cgroup.settings.overlay(change);
        cgroup.throttle.take_if(|_| change.no_quota);
        true
    }

    /// Gives `cpus` to every cgroup below `path` that has a cpuset, but no settings of its own.
    pub(crate) fn make_follow(
        &mut self,
        path: &CgroupPath,
        cpus: &CpuSet,
        has_own: impl Fn(&CgroupPath) -> bool,
    ) {
        let prefix = format!("{path}/");
        for (below, cgroup) in &mut self.tree {
            if below.as_str().starts_with(&prefix) && !has_own(below) && cgroup.settings.cpus.is_some() {
                cgroup.settings.cpus = Some(cpus.clone());
            }
        }
    }

    /// Imposes a new quota, if the cgroup exists.
    pub(crate) fn set_quota(&mut self, path: &CgroupPath) {
        if let Some(cgroup) = self.tree.get_mut(path) {
            (cgroup.settings.no_quota, cgroup.quota, cgroup.throttle) = (false, cgroup.quota + 1000, None);
        }
    }

    pub(crate) fn bandwidth(&self, path: &CgroupPath) -> Option<Bandwidth> {
        self.tree.get(path).map(|cgroup| cgroup.throttle.unwrap_or(cgroup.own_bandwidth()))
    }

    /// Anything but the cgroup's own quota counts as a throttle.
    pub(crate) fn set_bandwidth(&mut self, path: &CgroupPath, bandwidth: Bandwidth) -> Option<()> {
        let cgroup = self.tree.get_mut(path)?;
        cgroup.throttle = (bandwidth != cgroup.own_bandwidth()).then_some(bandwidth);
        Some(())
    }

    pub(crate) fn throttled(&self) -> impl Iterator<Item = &CgroupPath> {
        self.tree.iter().filter(|(_, cgroup)| cgroup.throttle.is_some()).map(|(path, _)| path)
    }

    pub(crate) fn clear_throttles(&mut self) {
        self.tree.values_mut().for_each(|cgroup| cgroup.throttle = None);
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
