//! From the ledger to cgroups: what each level of the tree should be set to.
//!
//! On cgroup v2 the shared pool is set on parent cgroups only, so a change of the pool updates no container. In a
//! pod with both kinds of container, the pod's cgroup gets the pool and the pod's own CPUs, and each shared
//! container gets everything but the pod's own CPUs. The kernel intersects the two, which leaves exactly the pool.
//!
//! On cgroup v1 the runtime could not set a cpuset wider than its parent's. There a Guaranteed pod's cgroup stays
//! open, and each of its shared containers gets the pool itself.

use berth_managers::{Allocation, CgroupSettings, Qos, SettingsByCgroup};
use berth_topology::CpuSet;

use crate::runtime::{Live, LivePod};
use crate::{Engine, Mode, Storage, Update};

/// How the kernel relates a cgroup's cpuset to its parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Nesting {
    /// Tasks run on what the two have in common, as on cgroup v2.
    #[default]
    Intersect,
    /// It must lie within the parent's, as on cgroup v1.
    Subset,
}

/// What every goal is derived from, besides its own pod.
struct Ground<'a> {
    nesting: Nesting,
    online: &'a CpuSet,
    pool: CpuSet,
}

impl<S: Storage> Engine<S> {
    /// Says what kind of cgroups the node has. Call it before anything else.
    pub fn set_nesting(&mut self, nesting: Nesting) {
        self.nesting = nesting;
    }

    /// The goals of all cgroups, if they may have changed since the last call.
    pub fn take_goals(&mut self) -> Option<SettingsByCgroup> {
        (self.synchronized && std::mem::take(&mut self.goals_changed)).then(|| match self.mode() {
            Mode::Enforce => self.enforcing_goals(),
            Mode::Observe if self.books.is_fenced() => self.lifting_goals(),
            Mode::Observe => SettingsByCgroup::new(),
        })
    }

    /// The changes that bring the runtime's stored settings in line. They must ride on a reply to the runtime.
    pub fn take_updates(&mut self) -> Vec<Update> {
        let mut updates = Vec::new();
        let stale = std::mem::take(&mut self.stale);
        if stale.is_empty() || self.mode() == Mode::Observe {
            return updates;
        }
        let pool = self.allocator.shared_pool(self.books.ledger());
        let ground = Ground { nesting: self.nesting, online: self.allocator.machine().cpus(), pool };
        for uid in stale {
            let Some(LivePod { sandbox, containers }) = self.runtime.pod_mut(&uid) else { continue };
            for live in containers.iter_mut().filter(|live| !live.foreign) {
                let wanted = ground.container_goal(live, sandbox.qos, self.books.ledger().get(&uid));
                let change = wanted.beyond(&live.container.settings);
                if change != CgroupSettings::default() {
                    live.container.settings.overlay(&change);
                    updates.push(Update { id: live.container.id.clone(), settings: change });
                }
            }
        }
        updates
    }

    fn enforcing_goals(&self) -> SettingsByCgroup {
        let ground = self.ground(self.allocator.shared_pool(self.ledger()));
        let mut goals = self.tiers_on(&ground.pool);
        for pod in self.runtime.pods().filter(|pod| pod.has_goals()) {
            let allocation = self.ledger().get(&pod.sandbox.uid);
            if pod.sandbox.qos == Qos::Guaranteed {
                goals.insert(pod.sandbox.cgroup.clone(), ground.pod_goal(pod, allocation));
            }
            for live in &pod.containers {
                let goal = if live.foreign {
                    ground.left_alone(live)
                } else {
                    let goal = ground.container_goal(live, pod.sandbox.qos, allocation);
                    // Its cgroup may have a cpuset from a direct write that the runtime never heard of.
                    let open = (pod.sandbox.qos == Qos::Guaranteed).then(|| ground.online.clone());
                    CgroupSettings { cpus: goal.cpus.or(open), ..goal }
                };
                state(&mut goals, live, goal);
            }
        }
        goals
    }

    /// An observer changes nothing, except to lift what it has set itself.
    fn lifting_goals(&self) -> SettingsByCgroup {
        let ground = self.ground(self.allocator.machine().cpus().clone());
        let mut goals = self.tiers_on(ground.online);
        goals.extend(
            self.runtime
                .pod_cgroups
                .values()
                .map(|pod| (pod.clone(), CgroupSettings::on(ground.online.clone()))),
        );
        for pod in self.runtime.pods() {
            if pod.sandbox.qos == Qos::Guaranteed {
                goals.insert(pod.sandbox.cgroup.clone(), CgroupSettings::on(ground.online.clone()));
            }
            let allocation = self.ledger().get(&pod.sandbox.uid);
            for live in &pod.containers {
                let is_shared = !live.foreign && ground.exclusive_cpus(live, allocation).is_none();
                let parting = self.parting_pool.clone().filter(|_| is_shared);
                state(&mut goals, live, parting.map_or_else(|| ground.left_alone(live), CgroupSettings::on));
            }
        }
        goals
    }

    fn ground(&self, pool: CpuSet) -> Ground<'_> {
        Ground { nesting: self.nesting, online: self.allocator.machine().cpus(), pool }
    }

    fn tiers_on(&self, cpus: &CpuSet) -> SettingsByCgroup {
        self.runtime.tiers.iter().map(|tier| (tier.clone(), CgroupSettings::on(cpus.clone()))).collect()
    }
}

impl LivePod {
    /// Whether the pod needs more than its tier's cpuset.
    pub(crate) fn has_goals(&self) -> bool {
        self.sandbox.qos == Qos::Guaranteed
            || self.containers.iter().any(|live| live.container.settings.cpus.is_some())
    }
}

impl Ground<'_> {
    fn pod_goal(&self, pod: &LivePod, allocation: Option<&Allocation>) -> CgroupSettings {
        let own = &allocation.map(Allocation::cpus).unwrap_or_default() & self.online;
        let shares = pod.containers.iter().any(|live| self.exclusive_cpus(live, allocation).is_none());
        // A pod of exclusive containers alone needs no fence, and then no write when the pool changes.
        let is_fenced = shares && self.nesting == Nesting::Intersect;
        let cpus = if is_fenced { &self.pool | &own } else { self.online.clone() };
        CgroupSettings { no_quota: !own.is_empty(), ..CgroupSettings::on(cpus) }
    }

    fn container_goal(&self, live: &Live, qos: Qos, allocation: Option<&Allocation>) -> CgroupSettings {
        let mems = live.grant(allocation).map(|grant| grant.mems.clone()).filter(|mems| !mems.is_empty());
        if let Some(cpus) = self.exclusive_cpus(live, allocation) {
            return CgroupSettings { cpus: Some(cpus), mems, no_quota: true };
        }
        let (cpus, is_needed) = match self.nesting {
            Nesting::Intersect => {
                let others = self.online - &allocation.map(Allocation::cpus).unwrap_or_default();
                let is_needed = others != *self.online;
                (others, is_needed)
            }
            Nesting::Subset => (self.pool.clone(), qos == Qos::Guaranteed),
        };
        // A stored cpuset cannot be cleared, only widened.
        let is_needed = is_needed || live.container.settings.cpus.is_some();
        CgroupSettings {
            cpus: Some(cpus).filter(|cpus| is_needed && !cpus.is_empty()),
            mems,
            no_quota: false,
        }
    }

    /// For a container that another manager has placed. On cgroup v1 one without a goal would follow its tier.
    fn left_alone(&self, live: &Live) -> CgroupSettings {
        let cpus = live.container.settings.cpus.clone().filter(|_| self.nesting == Nesting::Subset);
        CgroupSettings { cpus, ..CgroupSettings::default() }
    }

    /// The CPUs that a container has to itself, as far as they are online.
    fn exclusive_cpus(&self, live: &Live, allocation: Option<&Allocation>) -> Option<CpuSet> {
        Some(&live.grant(allocation)?.cpus & self.online).filter(|cpus| !cpus.is_empty())
    }
}

fn state(goals: &mut SettingsByCgroup, live: &Live, goal: CgroupSettings) {
    if let Some(cgroup) = live.container.cgroup.clone().filter(|_| goal != CgroupSettings::default()) {
        goals.insert(cgroup, goal);
    }
}
