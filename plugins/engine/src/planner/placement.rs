//! What a Guaranteed pod should hold, given that one of its containers is about to run.

use std::collections::BTreeSet;

use berth_managers::{
    Allocation, ContainerName, ContainerSpec, Grant, MemoryKind, PodSpec, PodUid, Reason, Refusal, Request,
    Requests, Role,
};
use berth_topology::CpuSet;

use super::{Lookups, Planner, is_same_place};
use crate::pods::Watched;
use crate::state::{Durability, Plan, PodState};
use crate::{Container, Denied, PodNotice, Sandbox};

/// Which containers of a pod with a manifest are placed together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// All that are still to come, or the one alone if the pod is under way and they do not fit.
    WholePod,
    OneContainer,
}

impl Planner<'_> {
    /// Whether `container` can run on what its pod holds, with nothing to look up or to change.
    pub(crate) fn is_decided(&self, sandbox: &Sandbox, container: &Container) -> bool {
        if !self.may_pin(sandbox) {
            return true;
        }
        let (uid, allocator) = (&sandbox.uid, self.allocator_of(&sandbox.uid, &container.name));
        let pins = allocator.pins_requests(&container.figures);
        let Some(pod) = self.pod(uid) else {
            let mut declared = self.watch.spec(uid).into_iter().flat_map(|spec| &spec.containers);
            let has_classes = self.enters_all_pods() || self.classes(uid).is_err();
            return !self.is_pinnable(uid)
                || !(has_classes || pins || declared.any(|other| allocator.pins(other)));
        };
        let fits = |grant| allocator.may_keep(grant) && allocator.has_size_of(grant, &container.figures);
        pod.fully_admitted
            && pod.allocation.grants.iter().all(|grant| grant.role != Role::Init)
            && self.grant(uid, &container.name).map_or(!pins, fits)
    }

    /// The plan that lets `container` run. A container that another manager has pinned is only recorded, so that
    /// its CPUs are not given to another.
    pub(crate) fn admit(
        mut self,
        sandbox: &Sandbox,
        container: &Container,
        lookups: &Lookups,
    ) -> Result<Plan, Denied> {
        if container.settings.cpus.is_some() {
            if self.may_pin(sandbox) && self.grant(&sandbox.uid, &container.name).is_none() {
                self.adopt(sandbox, container);
            }
        } else if !self.is_decided(sandbox, container)
            && let Some(pod) = self.state_in_turn(sandbox, container, lookups)?
        {
            self.note_new_grants(sandbox, &pod, lookups);
            self.put_and_retire(&sandbox.uid, pod);
        }
        Ok(self.plan)
    }

    /// For a container that starts although its pod could not be admitted.
    pub(crate) fn release_unusable(mut self, uid: &PodUid, container: &Container) -> Plan {
        if let Some(held) = self.state.pod(uid) {
            let mut pod = held.clone();
            self.drop_unusable(uid, container, &mut pod);
            if pod != *held {
                self.put(uid, pod);
            }
        }
        self.plan
    }

    /// Returns what the init containers hold, for a container after them that starts without an admission.
    pub(crate) fn retire_before(mut self, uid: &PodUid, starting: &ContainerName) -> Plan {
        if let (Some(watched), Some(held)) = (self.watch.readable(uid), self.state.pod(uid))
            && let Some(progress) = self.progress_with(watched, starting)
        {
            self.advance(watched, held, progress);
        }
        self.plan
    }

    /// Brings a pod's state in line with its manifest and with how far it has come. Nothing that runs moves.
    pub(crate) fn apply_manifest(mut self, uid: &PodUid) -> Plan {
        let (Some(watched), Some(held)) = (self.watch.get(uid), self.state.pod(uid)) else {
            return self.plan;
        };
        let may_change = |grant: &Grant| {
            let role = watched.declared(&grant.container).map(|(_, declared)| declared.role);
            role.is_some_and(|role| role == Role::Init || role != grant.role)
        };
        if held.allocation.grants.iter().any(may_change) {
            self.advance(watched, held, self.progress(watched));
        }
        self.plan
    }

    /// Whether the container should have a grant and has none, or exclusive CPUs and has only memory.
    pub(crate) fn lacks_place(&self, sandbox: &Sandbox, container: &Container) -> bool {
        let cpus_alone = Requests { cpu: container.figures.cpu, ..Requests::default() };
        match self.grant(&sandbox.uid, &container.name) {
            Some(grant) => {
                self.may_pin(sandbox)
                    && grant.cpus.is_empty()
                    && self.allocator_of(&sandbox.uid, &container.name).pins_requests(&cpus_alone)
            }
            None => self.needs_grant(sandbox, container),
        }
    }

    /// Why a container that has been planned for still lacks its place, if it does.
    pub(crate) fn shortfall(&self, sandbox: &Sandbox, container: &Container) -> Option<&'static str> {
        // Any other container with a grant that is too small is a misfit.
        let is_new_or_lent =
            self.grant(&sandbox.uid, &container.name).is_none_or(|grant| grant.role == Role::Init);
        (is_new_or_lent && self.lacks_place(sandbox, container)).then(|| match self.knows_pod(&sandbox.uid) {
            true => "it is an init container that runs again, and no CPUs are free",
            false => "its pod's manifest is not known, and its requests exceed the pod's",
        })
    }

    /// Why strict mode does not let a container start that has been planned for, if it does not.
    pub(crate) fn strict_refusal(&self, sandbox: &Sandbox, container: &Container) -> Option<Refusal> {
        let may_wait =
            !self.knows_pod(&sandbox.uid) && !self.is_critical(sandbox) && container.settings.cpus.is_none();
        self.shortfall(sandbox, container).filter(|_| may_wait).map(|why| Refusal {
            reason: Reason::UnexpectedAdmission,
            message: format!("{why}; in strict mode it waits, and the kubelet will try again"),
        })
    }

    /// Whether the pod's manifest is known, or was when it was admitted.
    fn knows_pod(&self, uid: &PodUid) -> bool {
        self.watch.readable(uid).is_some() || self.pod(uid).is_some_and(|pod| pod.fully_admitted)
    }

    /// The state that the pod needs for `container` to run, or `None` if it needs no change.
    pub(super) fn state_for(
        &self,
        sandbox: &Sandbox,
        container: &Container,
        lookups: &Lookups,
        reach: Reach,
    ) -> Result<Option<PodState>, Denied> {
        let (former, watched) = (self.pod(&sandbox.uid), self.watch.readable(&sandbox.uid));
        let classes = self.classes(&sandbox.uid)?;
        let (allocators, mut pod) = (self.allocator.for_pod(&classes), self.pod_or_new(sandbox));
        self.drop_unusable(&sandbox.uid, container, &mut pod);
        let containers = match watched {
            Some(watched) => self.due_by_manifest(watched, container, &mut pod),
            None => self.due_by_requests(sandbox, container, &mut pod),
        };
        let holders: BTreeSet<ContainerName> =
            pod.allocation.grants.iter().map(|grant| grant.container.clone()).collect();
        if containers.iter().any(|due| allocators.pins(due) && !holders.contains(&due.name)) {
            let request = Request {
                pod: &sandbox.uid,
                containers: &containers,
                kept: pod.allocation,
                totals: Some(&sandbox.totals).filter(|_| watched.is_none()),
                free_hugepages: Some(&lookups.free_hugepages),
                devices: None,
            };
            let extend = |request: &Request<'_>| {
                self.beside_devices(sandbox, lookups, |devices| {
                    self.extend(&Request { devices, ..request.clone() })
                })
            };
            // It is too late to refuse a pod that is under way, so a container is not held up by what another lacks.
            let may_go_alone =
                containers.len() > 1 && (former.is_some() || self.runtime.pod(&sandbox.uid).is_some());
            let whole = (reach == Reach::WholePod || !may_go_alone)
                .then(|| extend(&request))
                .filter(|outcome| outcome.is_ok() || !may_go_alone);
            pod.allocation = match whole {
                Some(outcome) => outcome?,
                None => {
                    let stays =
                        |due: &&ContainerSpec| due.name == container.name || holders.contains(&due.name);
                    let own: Vec<ContainerSpec> = containers.iter().filter(stays).cloned().collect();
                    pod.fully_admitted = false;
                    extend(&Request { containers: &own, ..request })?
                }
            };
        }
        let is_worth_entering = self.enters_all_pods() || !pod.allocation.grants.is_empty();
        let changed = former.map_or(is_worth_entering, |former| *former != pod);
        Ok(changed.then_some(pod))
    }

    /// Tells of each grant in `pod` that places a container anew. Any such grant must be saved before it is used.
    pub(super) fn note_new_grants(&mut self, sandbox: &Sandbox, pod: &PodState, lookups: &Lookups) {
        for grant in &pod.allocation.grants {
            if self.grant(&sandbox.uid, &grant.container).is_none_or(|held| !is_same_place(held, grant)) {
                self.plan.durability = Durability::Required;
                let is_late = self.runtime.is_live(&sandbox.uid, &grant.container);
                self.note_grant(
                    if is_late { PodNotice::Moved } else { PodNotice::Placed },
                    sandbox,
                    grant,
                    lookups,
                );
            }
        }
    }

    /// The manifest with the sizes that the runtime has. Around a resize it is ahead of the kubelet, or behind.
    pub(super) fn as_run(&self, watched: &Watched, newest: Option<&Container>) -> PodSpec {
        let mut spec = watched.spec.clone();
        let live = self.runtime.containers(&spec.uid).map(|live| &live.container);
        for Container { name, figures, .. } in live.chain(newest).filter(|run| run.figures.cpu.0 > 0) {
            if let Some(declared) = watched.declared(name).and_then(|(at, _)| spec.containers.get_mut(at)) {
                declared.cpu = figures.cpu;
                declared.memory.extend(figures.memory.get_key_value(&MemoryKind::Ordinary));
            }
        }
        spec
    }

    /// Gives an init container that runs again whatever can be spared. It is never refused.
    pub(super) fn lend(
        &self,
        uid: &PodUid,
        container: &ContainerSpec,
        runs_beside: impl Fn(&Grant) -> bool,
        allocation: &mut Allocation,
    ) {
        let busy = allocation
            .grants
            .iter()
            .filter(|grant| runs_beside(grant) || self.runtime.is_live(uid, &grant.container));
        let busy: CpuSet = busy.map(|grant| &grant.cpus).collect();
        let loan = self.allocator_of(uid, &container.name).lend(
            &self.ledger,
            allocation,
            &(&allocation.cpus() - &busy),
            container,
        );
        allocation.grants.extend(loan);
    }

    /// Brings `pod` up to the start of `starting`, and returns the containers that are still to be placed.
    fn due_by_manifest(
        &self,
        watched: &Watched,
        starting: &Container,
        pod: &mut PodState,
    ) -> Vec<ContainerSpec> {
        // A container that the manifest lacks is an ephemeral one, which runs shared.
        let Some(((position, _), progress)) =
            watched.declared(&starting.name).zip(self.progress_with(watched, &starting.name))
        else {
            return Vec::new();
        };
        // A pod that is never pinned may hold grants from before its manifest came.
        retire_init_containers(watched, progress, &mut pod.allocation);
        if !watched.spec.is_pinnable() {
            return Vec::new();
        }
        let spec = self.as_run(watched, Some(starting));
        let (earlier, rest) = spec.containers.split_at(position);
        let container = &rest[0];
        let is_init = container.role == Role::Init;
        let holds = |container: &ContainerSpec| pod.allocation.grant(&container.name).is_some();
        if is_init && !holds(container) && (pod.fully_admitted || rest.iter().any(holds)) {
            let runs_beside = |grant: &Grant| earlier.iter().any(|sidecar| sidecar.name == grant.container);
            self.lend(&spec.uid, container, runs_beside, &mut pod.allocation);
        } else if !pod.fully_admitted
            || (!holds(container) && self.allocator_of(&spec.uid, &container.name).pins(container))
        {
            let long_running = spec.containers.iter().filter(|container| container.role != Role::Init);
            pod.long_running = long_running.map(|container| container.name.clone()).collect();
            pod.fully_admitted = true;
            let due = spec.containers.into_iter().zip(0..);
            return due
                .filter(|(due, at)| due.role != Role::Init || *at >= progress)
                .map(|(due, _)| due)
                .collect();
        }
        Vec::new()
    }

    /// Drops grants that would not be made now and that nothing runs on: after a reboot with other hardware, a
    /// change of the reservation, or a resize that restarts `container`.
    fn drop_unusable(&self, uid: &PodUid, container: &Container, pod: &mut PodState) {
        let before = pod.allocation.grants.len();
        pod.allocation.grants.retain(|grant| {
            if grant.container == container.name {
                self.allocator.may_keep(grant) && self.has_size_of(uid, grant, &container.figures)
            } else {
                self.runtime.is_live(uid, &grant.container) || self.allocator.may_keep(grant)
            }
        });
        pod.fully_admitted &= pod.allocation.grants.len() == before;
    }

    /// The position of the last of the pod's containers that is live.
    fn progress(&self, watched: &Watched) -> usize {
        let live = self.runtime.containers(&watched.spec.uid);
        live.filter_map(|live| Some(watched.declared(&live.container.name)?.0)).max().unwrap_or(0)
    }

    /// The same once `starting` runs. An init container that runs again takes the pod back to its own position.
    fn progress_with(&self, watched: &Watched, starting: &ContainerName) -> Option<usize> {
        let (position, declared) = watched.declared(starting)?;
        Some(if declared.role == Role::Init { position } else { position.max(self.progress(watched)) })
    }

    /// Ends the plan with `held` as it stands at position `progress`, if that is a change.
    fn advance(&mut self, watched: &Watched, held: &PodState, progress: usize) {
        let mut pod = held.clone();
        retire_init_containers(watched, progress, &mut pod.allocation);
        if pod != *held {
            self.put_and_retire(&watched.spec.uid, pod);
        }
    }

    /// Ends the plan with `pod`. The containers whose grants it drops are done, even if the runtime has yet to
    /// say so.
    fn put_and_retire(&mut self, uid: &PodUid, pod: PodState) {
        let Some(before) = self.state.pod(uid).map(|before| &before.allocation) else {
            return self.put(uid, pod);
        };
        let kept: BTreeSet<&ContainerName> =
            pod.allocation.grants.iter().map(|grant| &grant.container).collect();
        let retired = before.grants.iter().filter(|grant| !kept.contains(&grant.container));
        self.plan.ended.extend(retired.map(|grant| (uid.clone(), grant.container.clone())));
        let freed = &before.cpus() - &pod.allocation.cpus();
        self.put(uid, pod);
        if !freed.is_empty() {
            self.tell(uid, PodNotice::Released(freed));
        }
    }
}

/// Gives each grant its declared role, and drops those of init containers before position `progress`.
fn retire_init_containers(watched: &Watched, progress: usize, allocation: &mut Allocation) {
    allocation.grants.retain_mut(|grant| {
        let Some((position, declared)) = watched.declared(&grant.container) else { return true };
        grant.role = declared.role;
        grant.role != Role::Init || position >= progress
    });
}
