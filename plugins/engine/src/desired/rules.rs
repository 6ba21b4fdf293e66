//! From the ledger to cgroups: what each level of the tree should be set to.
//!
//! On cgroup v2 the shared pool is set on parent cgroups only, so a change of the pool updates no container. In a
//! pod with both kinds of container, the pod's cgroup gets the pool and the pod's own CPUs, and each shared
//! container gets everything but the pod's own CPUs. The kernel intersects the two, which leaves exactly the pool.
//!
//! On cgroup v1 the runtime could not set a cpuset wider than its parent's. There such a pod's cgroup stays
//! open, and each of its shared containers gets the pool itself.
//!
//! The cgroup of a pod whose containers are all exclusive gets just their CPUs. That confines its pause container,
//! and any container that restarts while berth is away.
//!
//! A container whose class has `sharedCPUs` is set like a shared one, with its own CPUs added.

use berth_managers::{
    Allocation, CgroupPath, CgroupSettings, Class, ContainerName, Grant, Qos, Role, SettingsByCgroup,
};
use berth_topology::{CpuSet, NodeSet};

use super::Nesting;
use crate::Mode;
use crate::planner::Inputs;
use crate::pods::{Live, LivePod};

/// What the settings of every cgroup are derived from, besides its own pod.
pub(super) struct Rules<'a> {
    inputs: Inputs<'a>,
    nesting: Nesting,
    online: &'a CpuSet,
    pool: CpuSet,
    /// A GPU's driver allocates on these nodes in the calling task, and fails if its cpuset lacks them.
    gpu_memory: NodeSet,
}

/// The rules for one pod.
pub(super) struct PodRules<'a> {
    node: &'a Rules<'a>,
    pod: &'a LivePod,
    /// The exclusive CPUs of all the pod's containers, as far as they are online.
    own: CpuSet,
}

impl<'a> Rules<'a> {
    pub(super) fn new(inputs: Inputs<'a>, nesting: Nesting) -> Self {
        let pool = inputs.allocator.shared_pool(inputs.state.ledger());
        let machine = inputs.allocator.machine();
        // cgroup v1 refuses a node that has no memory.
        let gpu_memory = machine.nodes().iter().filter(|node| node.gpu_memory && node.memory > 0);
        Self {
            inputs,
            nesting,
            online: machine.cpus(),
            pool,
            gpu_memory: gpu_memory.map(|node| node.id).collect(),
        }
    }

    pub(super) fn of(&'a self, pod: &'a LivePod) -> PodRules<'a> {
        let held = self.inputs.state.ledger().get(&pod.sandbox.uid).map(Allocation::cpus);
        PodRules { node: self, pod, own: &held.unwrap_or_default() & self.online }
    }

    pub(super) fn all_cgroups(&self) -> SettingsByCgroup {
        match self.inputs.state.mode() {
            Mode::Enforce => self.enforced(),
            Mode::Observe if self.inputs.state.ownership().is_clearing() => self.cleared(),
            Mode::Observe => SettingsByCgroup::new(),
        }
    }

    fn enforced(&self) -> SettingsByCgroup {
        let runtime = self.inputs.runtime;
        let mut all: Vec<_> = runtime.qos_cgroups().map(|path| on(path, &self.pool)).collect();
        let has_own_settings =
            |pod: &&LivePod| pod.containers().any(|live| live.has_own_settings(pod.sandbox.qos));
        for pod in runtime.pods().filter(has_own_settings) {
            let rules = self.of(pod);
            if pod.sandbox.qos == Qos::Guaranteed {
                all.push((pod.sandbox.cgroup.clone(), rules.pod_cgroup()));
            }
            all.extend(
                pod.containers()
                    .filter_map(|live| live.container.cgroup.clone().zip(rules.container_cgroup(live))),
            );
        }
        all.into_iter().collect()
    }

    /// An observer changes nothing, except to clear what it has set itself.
    fn cleared(&self) -> SettingsByCgroup {
        let Inputs { runtime, state, .. } = self.inputs;
        let parents = runtime.qos_cgroups().chain(runtime.pod_cgroups());
        let mut all: SettingsByCgroup = parents.map(|path| on(path, self.online)).collect();
        for pod in runtime.pods() {
            all.extend((pod.sandbox.qos == Qos::Guaranteed).then(|| on(&pod.sandbox.cgroup, self.online)));
            let rules = self.of(pod);
            for live in
                pod.containers().filter(|live| !live.is_being_created || self.nesting == Nesting::Subset)
            {
                let is_shared =
                    !live.is_foreign && live.pin().is_none() && rules.exclusive_cpus(live).is_none();
                let parting = state.ownership().parting_pool().filter(|_| is_shared).cloned();
                let settings = parting.map(CgroupSettings::on).or_else(|| rules.left_alone(live));
                all.extend(live.container.cgroup.clone().zip(settings));
            }
        }
        all
    }
}

impl PodRules<'_> {
    /// For a Guaranteed pod.
    pub(super) fn pod_cgroup(&self) -> CgroupSettings {
        let Rules { nesting, online, pool, .. } = self.node;
        let cpus = match nesting {
            _ if self.is_wholly_exclusive() => self.without_idle_siblings(),
            Nesting::Intersect => pool | &self.without_idle_siblings(),
            Nesting::Subset => (*online).clone(),
        };
        CgroupSettings { no_quota: !self.own.is_empty(), ..CgroupSettings::on(cpus) }
    }

    pub(super) fn container_cgroup(&self, live: &Live) -> Option<CgroupSettings> {
        if live.is_foreign {
            return self.left_alone(live);
        }
        let mut settings = self.stored_settings(live);
        if live.is_fragile || live.is_being_created {
            // On cgroup v1 a cpuset is a hierarchy of its own, and is written without systemd.
            return settings.cpus.filter(|_| self.node.nesting == Nesting::Subset).map(CgroupSettings::on);
        }
        if self.pod.sandbox.qos == Qos::Guaranteed {
            // The cgroup may have a cpuset from a direct write that the runtime never heard of.
            settings.cpus.get_or_insert_with(|| self.node.online.clone());
        }
        (settings != CgroupSettings::default()).then_some(settings)
    }

    /// What the runtime should have stored for a container, and so apply at its start and at every update.
    pub(super) fn stored_settings(&self, live: &Live) -> CgroupSettings {
        let bound = self.grant(live).map(|grant| &grant.mems).filter(|mems| !mems.is_empty());
        let mems = bound.map(|mems| mems | &self.node.gpu_memory);
        let (cpus, is_needed) = match self.node.nesting {
            Nesting::Intersect => (self.node.online - &self.own, !self.own.is_empty()),
            Nesting::Subset => (self.node.pool.clone(), self.pod.sandbox.qos == Qos::Guaranteed),
        };
        if let Some(own) = self.exclusive_cpus(live) {
            let cpus = if self.shares_pool(&live.container.name) { &own | &cpus } else { own };
            return CgroupSettings { cpus: Some(cpus), mems, no_quota: true };
        }
        // A stored cpuset cannot be cleared, only widened.
        let is_needed = is_needed || live.container.settings.cpus.is_some();
        CgroupSettings {
            cpus: Some(cpus).filter(|cpus| is_needed && !cpus.is_empty()),
            mems,
            no_quota: false,
        }
    }

    /// Whether no container runs shared, or would if it were restarted.
    fn is_wholly_exclusive(&self) -> bool {
        let (Inputs { state, watch, .. }, sandbox) = (self.node.inputs, &self.pod.sandbox);
        let has_cpus = |name| {
            !self.shares_pool(name)
                && state.grant(&sandbox.uid, name).is_some_and(|grant| grant.cpus.intersects(&self.own))
        };
        let long_running = state.pod(&sandbox.uid).map_or(&[][..], |pod| &pod.long_running);
        // An update to a starting container can be lost, and on cgroup v1 its wider cpuset would then fail the start.
        let is_inside = |live: &Live| {
            self.node.nesting == Nesting::Intersect || live.has_started() || live.is_created_pinned
        };
        self.pod.containers().all(|live| {
            !live.is_foreign
                && is_inside(live)
                && self.exclusive_cpus(live).is_some()
                && !self.shares_pool(&live.container.name)
        }) && match watch.readable(&sandbox.uid) {
            Some(pod) => {
                pod.spec.containers.iter().all(|spec| spec.role == Role::Init || has_cpus(&spec.name))
            }
            None if long_running.is_empty() => sandbox.totals.cpu.rounded_up() <= self.own.len(),
            None => long_running.iter().all(has_cpus),
        }
    }

    /// Keeps a container where it is. On cgroup v1 it would otherwise follow its parent.
    fn left_alone(&self, live: &Live) -> Option<CgroupSettings> {
        // The runtime hears of a move only with the next reply, and an observer's replies carry nothing.
        let is_pinned = live.pin().is_some() && live.container.settings.no_quota;
        let moved_to = self.exclusive_cpus(live).filter(|_| !live.is_foreign && !is_pinned);
        let cpus = moved_to.or_else(|| live.container.settings.cpus.clone());
        cpus.filter(|_| self.node.nesting == Nesting::Subset).map(CgroupSettings::on)
    }

    /// The CPUs that a container runs on alone, as far as they are online.
    fn exclusive_cpus(&self, live: &Live) -> Option<CpuSet> {
        Some(self.running_cpus(self.grant(live)?)).filter(|cpus| !cpus.is_empty())
    }

    fn running_cpus(&self, grant: &Grant) -> CpuSet {
        let (held, machine) = (&grant.cpus & self.node.online, self.node.inputs.allocator.machine());
        self.class(&grant.container).map(|class| class.running_cpus(machine, &held)).unwrap_or(held)
    }

    /// Those of the pod's own CPUs that some container is to run on.
    fn without_idle_siblings(&self) -> CpuSet {
        let held =
            self.node.inputs.state.ledger().get(&self.pod.sandbox.uid).into_iter().flat_map(|it| &it.grants);
        let resized = self.pod.containers().filter_map(Live::resized_grant);
        &held.chain(resized).fold(CpuSet::new(), |all, grant| &all | &self.running_cpus(grant)) & &self.own
    }

    fn shares_pool(&self, container: &ContainerName) -> bool {
        self.class(container).is_some_and(|class| class.shares_pool)
    }

    fn class(&self, container: &ContainerName) -> Option<&Class> {
        self.node.inputs.state.pod(&self.pod.sandbox.uid)?.classes.of(container)
    }

    /// Where a container is to run, which during a resize may be less than it holds.
    fn grant<'g>(&'g self, live: &'g Live) -> Option<&'g Grant> {
        live.resized_grant()
            .or_else(|| self.node.inputs.state.grant(&self.pod.sandbox.uid, &live.container.name))
    }
}

fn on(path: &CgroupPath, cpus: &CpuSet) -> (CgroupPath, CgroupSettings) {
    (path.clone(), CgroupSettings::on(cpus.clone()))
}
