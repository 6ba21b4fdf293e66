//! From the ledger to cgroups: what each level of the tree should be set to.
//!
//! The shared pool is set on parent cgroups only, so a change of the pool updates no container. In a pod with
//! both kinds of container, the pod's cgroup gets the pool and the pod's own CPUs, and each shared container gets
//! everything but the pod's own CPUs. The kernel intersects the two, which leaves exactly the pool.

use berth_managers::{Allocation, Goal, Goals, Qos};
use berth_topology::CpuSet;

use crate::runtime::{Live, LivePod};
use crate::{Engine, Mode, Storage, Update};

impl<S: Storage> Engine<S> {
    /// The goals of all cgroups, if they may have changed since the last call.
    pub fn take_goals(&mut self) -> Option<Goals> {
        (self.synchronized && std::mem::take(&mut self.goals_changed)).then(|| self.goals())
    }

    /// The changes that bring the runtime's stored settings in line. They must ride on a reply to the runtime.
    pub fn take_updates(&mut self) -> Vec<Update> {
        let mut updates = Vec::new();
        let online = self.allocator.machine().cpus();
        for uid in std::mem::take(&mut self.stale) {
            let Some(pod) = self.runtime.pod_mut(&uid).filter(|_| self.books.mode() == Mode::Enforce) else {
                continue;
            };
            for live in &mut pod.containers {
                let wanted = container_goal(live, self.books.ledger().get(&uid), online);
                let change = wanted.beyond(&live.container.settings);
                if change != Goal::default() {
                    live.container.settings.overlay(&change);
                    updates.push(Update { id: live.container.id.clone(), settings: change });
                }
            }
        }
        updates
    }

    fn goals(&self) -> Goals {
        let mut goals = Goals::new();
        let online = self.allocator.machine().cpus();
        // An observer changes nothing, except to lift what it has set itself.
        let pool = match self.mode() {
            Mode::Enforce => self.allocator.shared_pool(self.ledger()),
            Mode::Observe if self.books.has_enforced() => online.clone(),
            Mode::Observe => return goals,
        };
        goals.extend(self.runtime.tiers.iter().map(|tier| (tier.clone(), Goal::on(pool.clone()))));
        for pod in self.runtime.pods().filter(|pod| pod.has_goals()) {
            let allocation = self.ledger().get(&pod.sandbox.uid);
            if pod.sandbox.qos == Qos::Guaranteed {
                goals.insert(pod.sandbox.cgroup.clone(), pod_goal(pod, allocation, &pool, online));
            }
            for live in pod.containers.iter().filter(|_| self.mode() == Mode::Enforce) {
                let goal = container_goal(live, allocation, online);
                if let Some(cgroup) = live.container.cgroup.clone().filter(|_| goal != Goal::default()) {
                    goals.insert(cgroup, goal);
                }
            }
        }
        goals
    }
}

impl LivePod {
    /// Whether the pod needs more than its tier's cpuset.
    pub(crate) fn has_goals(&self) -> bool {
        self.sandbox.qos == Qos::Guaranteed
            || self.containers.iter().any(|live| live.container.settings.cpus.is_some())
    }
}

fn pod_goal(pod: &LivePod, allocation: Option<&Allocation>, pool: &CpuSet, online: &CpuSet) -> Goal {
    let own = &allocation.map(Allocation::cpus).unwrap_or_default() & online;
    let shares = pod.containers.iter().any(|live| exclusive_cpus(live, allocation, online).is_none());
    // A pod of exclusive containers alone needs no fence, and then no write when the pool changes.
    let cpus = if shares { pool | &own } else { online.clone() };
    Goal { no_quota: !own.is_empty(), ..Goal::on(cpus) }
}

fn container_goal(live: &Live, allocation: Option<&Allocation>, online: &CpuSet) -> Goal {
    if live.foreign {
        return Goal::default();
    }
    let grant = allocation.and_then(|allocation| allocation.grant(&live.container.name));
    let mems = grant.map(|grant| grant.mems.clone()).filter(|mems| !mems.is_empty());
    if let Some(cpus) = exclusive_cpus(live, allocation, online) {
        return Goal { cpus: Some(cpus), mems, no_quota: true };
    }
    let others = online - &allocation.map(Allocation::cpus).unwrap_or_default();
    // A stored cpuset cannot be cleared, only widened.
    let needs_cpuset = others != *online || live.container.settings.cpus.is_some();
    Goal { cpus: Some(others).filter(|others| needs_cpuset && !others.is_empty()), mems, no_quota: false }
}

/// The CPUs that a container has to itself, as far as they are online.
fn exclusive_cpus(live: &Live, allocation: Option<&Allocation>, online: &CpuSet) -> Option<CpuSet> {
    let grant = allocation?.grant(&live.container.name)?;
    Some(&grant.cpus & online).filter(|cpus| !cpus.is_empty())
}
