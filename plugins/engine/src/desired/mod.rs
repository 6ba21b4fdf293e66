//! The settings that cgroups and the runtime should have, handed out as changes.

mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use berth_managers::{CgroupPath, CgroupSettings, ContainerId, Qos, SettingsByCgroup};
use itertools::{EitherOrBoth, Itertools};

use self::rules::Rules;
use crate::Mode;
use crate::planner::Inputs;
use crate::pods::{Live, LivePod};

/// How the kernel relates a cgroup's cpuset to its parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Nesting {
    /// Tasks run on what the two have in common, as on cgroup v2.
    #[default]
    Intersect,
    /// The cpuset must lie within the parent's, as on cgroup v1.
    Subset,
}

/// The cgroups whose desired settings are new. With `None`, berth no longer has a say in the cgroup.
pub type CgroupChanges = BTreeMap<CgroupPath, Option<CgroupSettings>>;

/// New settings for an existing container, to be carried by a reply to the runtime.
#[derive(Debug, PartialEq, Eq)]
pub struct Update {
    /// The container.
    pub id: ContainerId,
    /// What changes.
    pub settings: CgroupSettings,
}

/// The desired settings as last handed out, and what may have changed since. A change of the ledger can touch
/// every cgroup, and a container's start or end only its own and its pod's.
#[derive(Debug, Default)]
pub(crate) struct Desired {
    nesting: Nesting,
    cgroups: SettingsByCgroup,
    is_all_stale: bool,
    /// Cgroups to drop, unless a stale container still has a say in them.
    left: Vec<CgroupPath>,
    /// Containers whose cgroups, or whose pods' cgroups, may need other settings.
    stale: BTreeSet<ContainerId>,
    /// Containers for which the runtime may have stored other settings than they need.
    unsent: BTreeSet<ContainerId>,
}

impl Desired {
    pub(crate) fn set_nesting(&mut self, nesting: Nesting) {
        self.nesting = nesting;
    }

    pub(crate) fn nesting(&self) -> Nesting {
        self.nesting
    }

    pub(crate) fn cgroups(&self) -> &SettingsByCgroup {
        &self.cgroups
    }

    pub(crate) fn doubt_cgroups(&mut self) {
        self.is_all_stale = true;
    }

    pub(crate) fn doubt_pod(&mut self, pod: &LivePod) {
        pod.containers().for_each(|live| self.doubt_container(pod, live));
    }

    /// A pod's cgroup is worked out through any of its containers.
    pub(crate) fn doubt_pod_cgroup(&mut self, pod: &LivePod) {
        let any = pod.containers().next().filter(|_| pod.sandbox.qos == Qos::Guaranteed);
        self.stale.extend(any.map(|live| live.container.id.clone()));
    }

    pub(crate) fn doubt_container(&mut self, pod: &LivePod, live: &Live) {
        if live.has_own_settings(pod.sandbox.qos) {
            self.stale.insert(live.container.id.clone());
            self.unsent.insert(live.container.id.clone());
        }
    }

    /// `live` is about to be forgotten, or to be replaced by what the runtime says of it.
    pub(crate) fn forget_container(&mut self, pod: &LivePod, live: &Live) {
        if live.has_own_settings(pod.sandbox.qos) {
            self.stale.remove(&live.container.id);
            self.unsent.remove(&live.container.id);
            self.left.extend(live.container.cgroup.iter().chain([&pod.sandbox.cgroup]).cloned());
            // The pod's cgroup is worked out again through any container that stays.
            let sibling = pod.containers().find(|other| other.container.id != live.container.id);
            self.stale.extend(sibling.map(|sibling| sibling.container.id.clone()));
        }
    }

    /// What has changed since the last call. `None` if nothing can have, or if not all containers are known.
    pub(crate) fn refresh(&mut self, inputs: Inputs<'_>) -> Option<CgroupChanges> {
        // On cgroup v1 a container that the kubelet pins unseen would be made to follow its pod's cgroup.
        if inputs.state.mode() == Mode::Observe && !inputs.runtime.is_synchronized() {
            return Some(difference(&mem::take(&mut self.cgroups), &self.cgroups))
                .filter(|gone| !gone.is_empty());
        }
        // Clearing also covers the cgroups of pods without a container, whose end marks nothing as stale.
        self.is_all_stale |= inputs.state.ownership().is_clearing();
        let is_stale = self.is_all_stale || !self.stale.is_empty() || !self.left.is_empty();
        if !inputs.runtime.is_synchronized() || !is_stale {
            return None;
        }
        let (stale, left) = (mem::take(&mut self.stale), mem::take(&mut self.left));
        let rules = Rules::new(inputs, self.nesting);
        if mem::take(&mut self.is_all_stale) || inputs.state.mode() == Mode::Observe {
            let before = mem::replace(&mut self.cgroups, rules.all_cgroups());
            return Some(difference(&before, &self.cgroups));
        }
        let mut changes: CgroupChanges = left.into_iter().map(|path| (path, None)).collect();
        for (pod, live) in stale.iter().filter_map(|id| inputs.runtime.find(id)) {
            let rules = rules.of(pod);
            if pod.sandbox.qos == Qos::Guaranteed {
                changes.insert(pod.sandbox.cgroup.clone(), Some(rules.pod_cgroup()));
            }
            changes.extend(live.container.cgroup.clone().map(|path| (path, rules.container_cgroup(live))));
        }
        changes.retain(|path, settings| match settings {
            Some(settings) => self.cgroups.insert(path.clone(), settings.clone()).as_ref() != Some(settings),
            None => self.cgroups.remove(path).is_some(),
        });
        Some(changes)
    }

    /// The changes that bring the runtime's stored settings in line. They must ride on a reply to the runtime.
    pub(crate) fn take_updates(&mut self, inputs: Inputs<'_>) -> Vec<Update> {
        let unsent = mem::take(&mut self.unsent);
        if unsent.is_empty() || inputs.state.mode() == Mode::Observe {
            return Vec::new();
        }
        let rules = Rules::new(inputs, self.nesting);
        let update = |id: ContainerId| {
            let (pod, live) =
                inputs.runtime.find(&id).filter(|(_, live)| !live.is_foreign && !live.is_fragile)?;
            let settings = rules.of(pod).stored_settings(live).beyond(&live.container.settings);
            (settings != CgroupSettings::default()).then_some(Update { id, settings })
        };
        unsent.into_iter().filter_map(update).collect()
    }
}

fn difference(before: &SettingsByCgroup, after: &SettingsByCgroup) -> CgroupChanges {
    let pairs = before.iter().merge_join_by(after, |(old, _), (new, _)| old.cmp(new));
    let change = |pair: EitherOrBoth<(&CgroupPath, &CgroupSettings)>| match pair {
        EitherOrBoth::Both((_, old), (_, new)) if old == new => None,
        EitherOrBoth::Both(_, (path, new)) | EitherOrBoth::Right((path, new)) => {
            Some((path.clone(), Some(new.clone())))
        }
        EitherOrBoth::Left((path, _)) => Some((path.clone(), None)),
    };
    pairs.filter_map(change).collect()
}
