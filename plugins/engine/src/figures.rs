//! Placing a container from the runtime's own figures, when its pod's manifest is not known.

use berth_managers::{Allocation, ContainerSpec, Grant, MemoryKind, PodUid, Requests, Role};

use crate::books::Entry;
use crate::{Container, Engine, Sandbox, Storage};

impl<S: Storage> Engine<S> {
    /// Brings `entry` up to the start of `container`, which is the only one that can be due a place.
    pub(crate) fn due_by_figures(
        &self,
        sandbox: &Sandbox,
        container: &Container,
        entry: &mut Entry,
    ) -> Vec<ContainerSpec> {
        let (uid, spec) = (&sandbox.uid, container.guessed_spec());
        match entry.allocation.grant(&container.name).map(|grant| grant.role) {
            Some(Role::App) => entry.allocation.grants.retain(|grant| grant.role != Role::Init),
            Some(Role::Init | Role::Sidecar) => {}
            // It ran shared until a resize.
            None if entry.lasting.contains(&container.name) => {
                return self.before_init_containers(uid, spec, entry);
            }
            // All others were placed with the pod, so one that is due a grant is an init container run again.
            None if entry.whole => {
                self.lend(uid, &spec, |grant| grant.role == Role::Sidecar, &mut entry.allocation)
            }
            None => {
                if self.make_room(sandbox, container, &mut entry.allocation) {
                    return self.before_init_containers(uid, spec, entry);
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
        entry: &mut Entry,
    ) -> Vec<ContainerSpec> {
        if !self.allocator.pins(&spec) {
            return Vec::new();
        }
        let grants = &mut entry.allocation.grants;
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
    /// figures are not this container's own but the pod's, inherited from pod-level resources.
    fn make_room(&self, sandbox: &Sandbox, container: &Container, allocation: &mut Allocation) -> bool {
        let others = self.runtime.containers(&sandbox.uid).iter().map(|live| &live.container);
        let running = others.filter(|other| other.name != container.name).chain([container]);
        let running = running.map(|running| Size::asked(&running.figures)).fold(Size::default(), Size::plus);
        let total = Size::asked(&sandbox.totals);
        if running.exceeds(total) {
            return false;
        }
        let is_stopped = |grant: &Grant| !self.runtime.is_live(&sandbox.uid, &grant.container);
        while allocation
            .grants
            .iter()
            .filter(|grant| is_stopped(grant))
            .map(Size::held)
            .fold(running, Size::plus)
            .exceeds(total)
            && let Some(oldest) = allocation.grants.iter().position(is_stopped)
        {
            allocation.grants.remove(oldest);
        }
        true
    }
}

/// The two amounts for which the runtime has a pod's totals.
#[derive(Clone, Copy, Default)]
struct Size {
    milli_cpu: u64,
    memory: u64,
}

impl Size {
    fn asked(figures: &Requests) -> Self {
        Self {
            milli_cpu: figures.cpu.0,
            memory: figures.memory.get(&MemoryKind::Ordinary).copied().unwrap_or(0),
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
