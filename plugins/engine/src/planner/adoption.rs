//! Containers that berth did not see created: those in a place of their own keep it.

use std::collections::BTreeMap;

use berth_managers::{Allocator, CgroupSettings, ContainerName, Grant, PodUid};
use berth_topology::CpuSet;

use super::Planner;
use crate::pods::Live;
use crate::state::Plan;
use crate::{Container, Notice, PodNotice, Sandbox};

impl Planner<'_> {
    /// Drops grants that running containers contradict, as when another manager had the node since the last
    /// save. A grant whose own container runs on it stays.
    pub(crate) fn drop_contradicted(self) -> Plan {
        let state = self.state;
        let mut pinned: BTreeMap<(&PodUid, &ContainerName), CpuSet> = BTreeMap::new();
        for pod in self.runtime.pods().filter(|pod| self.may_pin(&pod.sandbox)) {
            // A cpuset with a quota is a shared one of berth's, unless an older kubelet may have set it. That
            // never gives a container other CPUs than its files have recorded.
            let has_cpus = |name: &ContainerName| {
                state.grant(&pod.sandbox.uid, name).is_some_and(|grant| !grant.cpus.is_empty())
            };
            let may_be_pinned = |live: &&Live| {
                let Container { name, settings, .. } = &live.container;
                let is_as_recorded =
                    state.grant(&pod.sandbox.uid, name).map(|grant| &grant.cpus) == settings.cpus.as_ref();
                settings.no_quota || (state.ownership().has_observed() && (is_as_recorded || !has_cpus(name)))
            };
            for live @ Live { container, .. } in pod.containers().filter(may_be_pinned) {
                // A container whose own CPUs are all offline has been put on the pool.
                let is_displaced = state.grant(&pod.sandbox.uid, &container.name).is_some_and(|grant| {
                    !grant.cpus.is_empty() && !grant.cpus.intersects(self.allocator.machine().cpus())
                });
                if let Some(cpus) = self.pin(&pod.sandbox.uid, live).filter(|_| !is_displaced) {
                    pinned.insert((&pod.sandbox.uid, &container.name), cpus);
                }
            }
        }
        let granted = |uid, name| state.grant(uid, name).map(|grant| &grant.cpus);
        let unexplained = pinned.iter().filter(|&(&(uid, name), cpus)| granted(uid, name) != Some(cpus));
        let unexplained: CpuSet = unexplained.map(|(_, cpus)| cpus).collect();
        self.retain_grants(|uid, grant| match pinned.get(&(uid, &grant.container)) {
            Some(cpus) => *cpus == grant.cpus,
            None => !grant.cpus.intersects(&unexplained),
        })
    }

    /// Records the place of every container that has one of its own and no grant.
    pub(crate) fn adopt_all(mut self) -> Plan {
        let mut found = self.managed();
        found.retain(|(sandbox, live)| self.has_unrecorded_place(sandbox, live));
        // A shared cpuset can look like a pin, but it comes with a quota.
        found.sort_by_key(|(_, live)| !live.container.settings.no_quota);
        found.into_iter().for_each(|(sandbox, live)| self.adopt(sandbox, &live.container));
        if self.enters_all_pods() { self.enter_all() } else { self.plan }
    }

    /// Stores the running pods that hold nothing, so that no later label or class can move them.
    pub(crate) fn enter_all(mut self) -> Plan {
        for (sandbox, _) in self.managed() {
            let uid = &sandbox.uid;
            if self.pod(uid).is_none() && self.is_pinnable(uid) && self.classes(uid).is_ok() {
                self.assume(uid, self.pod_or_new(sandbox));
            }
        }
        self.plan
    }

    pub(super) fn has_unrecorded_place(&self, sandbox: &Sandbox, live: &Live) -> bool {
        let Container { name, figures, settings, .. } = &live.container;
        let pins = || self.allocator_of(&sandbox.uid, name).pins_requests(figures);
        let is_bound = || settings.mems.is_some() && (settings.cpus.is_some() || pins());
        self.grant(&sandbox.uid, name).is_none() && (self.pin(&sandbox.uid, live).is_some() || is_bound())
    }

    /// Records the place that a container has, if it can be its own.
    pub(super) fn adopt(&mut self, sandbox: &Sandbox, container: &Container) {
        if !self.is_pinnable(&sandbox.uid) {
            return;
        }
        let (spec, mut pod) = (self.spec_of(sandbox, container), self.pod_or_new(sandbox));
        let allocator = self.allocator_of(&sandbox.uid, &spec.name);
        let (class, cpuset) = (allocator.class(), container.settings.cpus.clone());
        let cpuset = cpuset.filter(|_| self.may_show_a_pin(&sandbox.uid, container));
        let on = |allocator: &Allocator, cpus| {
            allocator.adopt(&self.ledger, &spec, &CgroupSettings { cpus, ..container.settings.clone() })
        };
        let held = cpuset.as_ref().and_then(|cpus| class.held_cpus(allocator.machine(), cpus));
        let has_cpus = |grant: &Grant| !grant.cpus.is_empty();
        // Its class would give it another cpuset, and running work stays put. One that has lost its grant is on the
        // pool, which can come to have just its size.
        let cpuset = cpuset.filter(|cpus| *cpus != self.allocator.shared_pool(&self.ledger));
        let as_found = || on(self.allocator, cpuset).filter(|grant| has_cpus(grant) && class.changes_a_pin());
        let grant = (on(&allocator, held).filter(has_cpus))
            .or_else(|| as_found().inspect(|_| pod.classes.exempt(&spec.name)))
            .or_else(|| on(&allocator, None));
        if let Some(grant) = grant {
            pod.allocation.grants.push(grant.clone());
            self.assume(&sandbox.uid, pod);
            self.plan.notices.push(Notice::of(sandbox, PodNotice::Adopted(grant)));
        }
    }
}
