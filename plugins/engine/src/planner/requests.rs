//! Placing a container from the runtime's own record of its requests, when its pod's manifest is not known.

use berth_managers::{Allocation, ContainerSpec, Grant, MemoryKind, PodUid, Requests, Role};

use super::Planner;
use crate::state::PodState;
use crate::{Container, Sandbox};

impl Planner<'_> {
    /// Whether the decision about `container` could change if one of its pod's live containers has in fact ended.
    pub(crate) fn depends_on_siblings(&self, sandbox: &Sandbox, container: &Container) -> bool {
        let grants = self.pod(&sandbox.uid).map_or(&[][..], |pod| &pod.allocation.grants);
        self.watch.get(&sandbox.uid).is_some()
            || grants.iter().any(|grant| grant.role == Role::Init || !self.allocator.may_keep(grant))
            || self
                .with_stopped(&sandbox.uid, self.running(sandbox, container), grants)
                .exceeds(Size::asked(&sandbox.totals))
    }

    /// Brings `pod` up to the start of `container`, which is the only one that can need a place.
    pub(super) fn due_by_requests(
        &self,
        sandbox: &Sandbox,
        container: &Container,
        pod: &mut PodState,
    ) -> Vec<ContainerSpec> {
        let (uid, spec) = (&sandbox.uid, container.guessed_spec());
        match pod.allocation.grant(&container.name).map(|grant| grant.role) {
            Some(Role::App) => pod.allocation.grants.retain(|grant| grant.role != Role::Init),
            Some(Role::Init | Role::Sidecar) => {}
            // The container ran shared until a resize.
            None if pod.long_running.contains(&container.name) => {
                return self.before_init_containers(uid, spec, pod);
            }
            // All others were placed with the pod, so a container that needs a grant is an init container run again.
            None if pod.fully_admitted => {
                self.lend(uid, &spec, |grant| grant.role == Role::Sidecar, &mut pod.allocation)
            }
            None => {
                if self.make_room(sandbox, container, &mut pod.allocation) {
                    return self.before_init_containers(uid, spec, pod);
                }
            }
        }
        Vec::new()
    }

    /// `spec`, in an order in which it reuses nothing of an init container's: it may be a sidecar.
    fn before_init_containers(
        &self,
        uid: &PodUid,
        spec: ContainerSpec,
        pod: &mut PodState,
    ) -> Vec<ContainerSpec> {
        if !self.allocator_of(uid, &spec.name).pins(&spec) {
            return Vec::new();
        }
        let grants = &mut pod.allocation.grants;
        grants.retain(|grant| grant.role != Role::Init || self.runtime.is_live(uid, &grant.container));
        let live = grants.iter().filter(|grant| grant.role == Role::Init).map(|grant| ContainerSpec {
            name: grant.container.clone(),
            role: Role::Init,
            cpu: Default::default(),
            memory: Default::default(),
            devices: Default::default(),
        });
        std::iter::once(spec).chain(live).collect()
    }

    /// Keeps a pod within its totals, and returns whether `container` fits them.
    ///
    /// Containers that run together never exceed the totals. So if the stopped ones would take the pod beyond,
    /// the oldest of them were init containers, and their grants can go. If the running ones alone would, the
    /// requests are not this container's own but the pod's, inherited from pod-level resources.
    fn make_room(&self, sandbox: &Sandbox, container: &Container, allocation: &mut Allocation) -> bool {
        let (running, total) = (self.running(sandbox, container), Size::asked(&sandbox.totals));
        if running.exceeds(total) {
            return false;
        }
        let is_stopped = |grant: &Grant| !self.runtime.is_live(&sandbox.uid, &grant.container);
        while self.with_stopped(&sandbox.uid, running, &allocation.grants).exceeds(total)
            && let Some(oldest) = allocation.grants.iter().position(is_stopped)
        {
            allocation.grants.remove(oldest);
        }
        true
    }

    /// What `container` and the pod's other live containers request.
    fn running(&self, sandbox: &Sandbox, container: &Container) -> Size {
        let others = self.runtime.containers(&sandbox.uid).map(|live| &live.container);
        let running = others.filter(|other| other.name != container.name).chain([container]);
        running.map(|running| Size::asked(&running.figures)).fold(Size::default(), Size::plus)
    }

    /// `running`, and those of `grants` whose containers have stopped.
    fn with_stopped(&self, uid: &PodUid, running: Size, grants: &[Grant]) -> Size {
        let stopped = grants.iter().filter(|grant| !self.runtime.is_live(uid, &grant.container));
        stopped.map(Size::held).fold(running, Size::plus)
    }
}

/// The two amounts for which the runtime has a pod's totals.
#[derive(Clone, Copy, Default)]
struct Size {
    milli_cpu: u64,
    memory: u64,
}

impl Size {
    fn asked(requests: &Requests) -> Self {
        Self {
            milli_cpu: requests.cpu.0,
            memory: requests.memory.get(&MemoryKind::Ordinary).copied().unwrap_or(0),
        }
    }

    fn held(grant: &Grant) -> Self {
        Self { milli_cpu: grant.cpus.len() as u64 * 1000, memory: grant.bytes(MemoryKind::Ordinary) }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            milli_cpu: self.milli_cpu.saturating_add(other.milli_cpu),
            memory: self.memory.saturating_add(other.memory),
        }
    }

    /// A total of zero is one that the runtime did not send.
    fn exceeds(self, total: Self) -> bool {
        (1..self.milli_cpu).contains(&total.milli_cpu) || (1..self.memory).contains(&total.memory)
    }
}
