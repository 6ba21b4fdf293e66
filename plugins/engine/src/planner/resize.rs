//! In-place resize.
//!
//! The runtime says nothing when it fails to carry one out. So growth is granted and stored before the answer,
//! and what a container gives back stays its own until the runtime confirms.

use berth_managers::{Allocation, ContainerSpec, Grant, MemoryKind, Requests, Role};

use super::{Lookups, Planner};
use crate::pods::Live;
use crate::state::{Durability, Plan, PodState};
use crate::{Container, Denied, Notice, PodNotice, Sandbox};

impl<'a> Planner<'a> {
    /// Sets aside enough for both the container's present requests and `requests`. Also returns its share of that
    /// once it has the new ones, unless its place is not affected.
    pub(crate) fn resize(
        mut self,
        sandbox: &Sandbox,
        container: &Container,
        requests: &Requests,
        lookups: &Lookups,
    ) -> Result<(Plan, Option<Grant>), Denied> {
        let before = self.spec_of(sandbox, container);
        let after = ContainerSpec { cpu: requests.cpu, memory: requests.memory.clone(), ..before.clone() };
        let held = self.state.grant(&sandbox.uid, &container.name);
        let allocator = self.allocator_of(&sandbox.uid, &container.name);
        let is_affected = match held {
            // An init container's charges have passed to the containers after it, and so do not tell its size.
            Some(grant)
                if grant.role == Role::Init && !grant.mems.is_empty() && after.memory != before.memory =>
            {
                true
            }
            Some(grant) => !allocator.has_size_of(grant, requests),
            // A container that lacks its place already is not held up for it now.
            None => self.is_pinnable(&sandbox.uid) && allocator.pins(&after) && !allocator.pins(&before),
        };
        let is_managed = self.runtime.find(&container.id).is_some_and(|(_, live)| !live.is_foreign);
        if !self.may_pin(sandbox) || !is_managed || !is_affected {
            return Ok((self.plan, None));
        }

        let mut both = after.clone();
        if let Some(grant) = held {
            if requests.cpu.whole().map_or(0, usize::from) < grant.cpus.len() {
                both.cpu.0 = grant.cpus.len() as u64 * 1000;
            }
            let bytes = grant.bytes(MemoryKind::Ordinary);
            both.memory.entry(MemoryKind::Ordinary).and_modify(|asked| *asked = bytes.max(*asked));
        }
        self.hold(sandbox, &both, lookups)?;
        if self.state.has_unsaved_grant(&sandbox.uid) {
            self.plan.durability = Durability::Required;
        }
        let allocation = allocator.resize(&self.ledger, &sandbox.uid, &after, None)?;
        Ok((self.plan, Some(grant_in(&allocation, &after))))
    }

    /// Frees all that a container holds beyond `grant`.
    pub(crate) fn reduce_to(mut self, sandbox: &Sandbox, grant: Grant) -> Plan {
        let mut pod = self.pod_or_new(sandbox);
        for held in pod.allocation.grants.iter_mut().filter(|held| held.container == grant.container) {
            *held = Grant { role: held.role, ..grant.clone() };
        }
        pod.allocation.grants.retain(|held| !held.is_empty());
        self.put(&sandbox.uid, pod);
        self.plan.notices.push(Notice::of(sandbox, PodNotice::Resized(grant)));
        self.plan
    }

    /// The running containers whose grants are not of their size, with no resize under way: after a resize that
    /// failed, or one that berth was not there for.
    pub(crate) fn misfits(&self) -> Vec<(&'a Sandbox, &'a Live)> {
        self.managed().into_iter().filter(|(sandbox, live)| self.is_misfit(sandbox, live)).collect()
    }

    /// Whether a misfit can go back to the grant that it had before a resize.
    pub(crate) fn can_return_to(&self, sandbox: &Sandbox, container: &Container, former: &Grant) -> bool {
        let covers = |held: &Grant| {
            former.cpus.is_subset(&held.cpus)
                && former.bytes(MemoryKind::Ordinary) <= held.bytes(MemoryKind::Ordinary)
        };
        self.has_size_of(&sandbox.uid, former, &container.figures)
            && self.grant(&sandbox.uid, &container.name).is_some_and(covers)
    }

    pub(super) fn is_misfit(&self, sandbox: &Sandbox, live: &Live) -> bool {
        let grant = self.grant(&sandbox.uid, &live.container.name);
        // An init container that runs again may have been left on the pool for want of room.
        let grant = grant.filter(|grant| grant.role != Role::Init || !grant.cpus.is_empty());
        grant.is_some_and(|grant| !self.has_size_of(&sandbox.uid, grant, &live.container.figures))
    }

    /// Gives a misfit the size that the runtime has for it.
    pub(super) fn match_size(
        &mut self,
        sandbox: &Sandbox,
        container: &Container,
        lookups: &Lookups,
    ) -> Result<(), Denied> {
        let narrowed = self.narrow_to_cpuset(sandbox, container);
        let resized = self.hold(sandbox, &self.spec_of(sandbox, container), lookups)?.or(narrowed);
        self.plan.notices.extend(resized.map(|grant| Notice::of(sandbox, PodNotice::Resized(grant))));
        Ok(())
    }

    /// If berth ended during a resize, the grant has CPUs that the container is not on. Those go first, so that
    /// it stays where it runs. Returns the grant if that is a change.
    fn narrow_to_cpuset(&mut self, sandbox: &Sandbox, container: &Container) -> Option<Grant> {
        let (cpuset, mut pod) = (container.settings.cpus.as_ref()?, self.pod_or_new(sandbox));
        let class = pod.classes.of(&container.name).unwrap_or(self.allocator.class());
        let cpuset = class.held_cpus(self.allocator.machine(), cpuset)?;
        let grant = pod.allocation.grants.iter_mut().find(|grant| grant.container == container.name)?;
        let suffices = usize::from(container.figures.cpu.whole()?) <= cpuset.len();
        (suffices && cpuset.len() < grant.cpus.len() && cpuset.is_subset(&grant.cpus)).then_some(())?;
        grant.cpus = cpuset;
        let grant = grant.clone();
        self.assume(&sandbox.uid, pod);
        Some(grant)
    }

    /// Makes a running container's grant the size of `spec`, and returns it if that is a change.
    fn hold(
        &mut self,
        sandbox: &Sandbox,
        spec: &ContainerSpec,
        lookups: &Lookups,
    ) -> Result<Option<Grant>, Denied> {
        self.classes(&sandbox.uid)?;
        let allocator = self.allocator_of(&sandbox.uid, &spec.name);
        let allocation = self.beside_devices(sandbox, lookups, |devices| {
            allocator.resize(&self.ledger, &sandbox.uid, spec, devices)
        })?;
        if self.ledger.get(&sandbox.uid) == Some(&allocation) {
            return Ok(None);
        }
        let grant = grant_in(&allocation, spec);
        self.assume(&sandbox.uid, PodState { allocation, ..self.pod_or_new(sandbox) });
        self.plan.durability = Durability::Required;
        Ok(Some(grant))
    }
}

/// A container's grant, which is an empty one if it runs shared.
fn grant_in(allocation: &Allocation, spec: &ContainerSpec) -> Grant {
    allocation.grant(&spec.name).cloned().unwrap_or_else(|| Grant {
        container: spec.name.clone(),
        role: spec.role,
        cpus: Default::default(),
        mems: Default::default(),
        charges: Vec::new(),
    })
}
