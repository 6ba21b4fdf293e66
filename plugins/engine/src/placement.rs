//! What a Guaranteed pod should hold, given that one of its containers is about to run.

use berth_managers::{
    Allocation, ContainerName, ContainerSpec, Figures, Grant, MemoryKind, PodSpec, PodUid, Request, Role,
};
use berth_topology::CpuSet;

use crate::books::Entry;
use crate::{Container, Denied, Engine, Facts, News, Sandbox, Storage};

impl<S: Storage> Engine<S> {
    /// Plans, stores and records the pod's entry. On an error the pod holds what it held before.
    pub(crate) fn admit(
        &mut self,
        sandbox: &Sandbox,
        container: &Container,
        facts: &Facts,
    ) -> Result<(), Denied> {
        let Some(entry) = self.plan(sandbox, container, facts)? else { return Ok(()) };
        let before = self.ledger().get(&sandbox.uid).cloned().unwrap_or_default();
        let granted: Vec<&Grant> = new_grants(&before, &entry.allocation).collect();
        if granted.is_empty() {
            self.put(&sandbox.uid, Some(entry.clone()));
            self.save_or_report();
        } else {
            self.put_durably(&sandbox.uid, entry.clone())?;
        }

        granted.into_iter().for_each(|grant| self.note_grant(News::Placed, sandbox, grant, facts));
        self.note_retired(&sandbox.uid, &before, &entry);
        Ok(())
    }

    /// The entry that the pod needs for `container` to run, or `None` if it needs no change.
    pub(crate) fn plan(
        &self,
        sandbox: &Sandbox,
        container: &Container,
        facts: &Facts,
    ) -> Result<Option<Entry>, Denied> {
        let former = self.books.entry(&sandbox.uid);
        let mut entry = former.cloned().unwrap_or_else(|| Entry::new(sandbox));
        self.drop_unusable(&sandbox.uid, container, &mut entry);
        let manifest = self.watch.spec(&sandbox.uid).map(|spec| self.as_run(spec, Some(container)));
        let containers = match &manifest {
            Some(spec) => self.due_by_manifest(spec, &container.name, &mut entry),
            None => self.due_by_figures(sandbox, container, &mut entry),
        };
        let is_due =
            |due: &ContainerSpec| self.allocator.pins(due) && entry.allocation.grant(&due.name).is_none();
        if containers.iter().any(is_due) {
            let totals = Some(&sandbox.totals).filter(|_| manifest.is_none());
            let request = Request {
                pod: &sandbox.uid,
                containers: &containers,
                kept: entry.allocation,
                totals,
                free_hugepages: Some(&facts.free_hugepages),
                devices: self.devices_of(sandbox, facts)?,
            };
            let is_under_way = former.is_some() || self.runtime.pod(&sandbox.uid).is_some();
            entry.allocation = match self.allocator.extend(self.ledger(), &request) {
                // It is too late to refuse the pod, so a container is not held up by what another lacks.
                Err(_) if is_under_way && containers.len() > 1 => {
                    let stays = |due: &&ContainerSpec| {
                        due.name == container.name || request.kept.grant(&due.name).is_some()
                    };
                    let own: Vec<ContainerSpec> = containers.iter().filter(stays).cloned().collect();
                    entry.whole = false;
                    self.allocator.extend(self.ledger(), &Request { containers: &own, ..request })?
                }
                outcome => outcome?,
            };
        }
        let changed = former.map_or(!entry.allocation.grants.is_empty(), |former| *former != entry);
        Ok(changed.then_some(entry))
    }

    /// For a container that starts although its pod could not be admitted.
    pub(crate) fn release_unusable(&mut self, uid: &PodUid, container: &Container) {
        if let Some(mut entry) = self.books.entry(uid).cloned() {
            self.drop_unusable(uid, container, &mut entry);
            self.put(uid, Some(entry));
        }
    }

    /// Brings a pod's entry in line with its manifest and with how far it has come. Nothing that runs moves.
    pub(crate) fn apply_manifest(&mut self, uid: &PodUid) {
        let (Some(spec), Some(former)) = (self.watch.spec(uid), self.books.entry(uid)) else { return };
        let mut entry = former.clone();
        retire_init_containers(spec, self.progress(spec), &mut entry.allocation);
        if entry != *former {
            let before = former.allocation.clone();
            self.put(uid, Some(entry.clone()));
            self.note_retired(uid, &before, &entry);
            self.save_or_report();
        }
    }

    /// The manifest with the sizes that the runtime has. Around a resize it is ahead of the kubelet, or behind.
    pub(crate) fn as_run(&self, spec: &PodSpec, newest: Option<&Container>) -> PodSpec {
        let mut spec = spec.clone();
        let live = self.runtime.containers(&spec.uid).iter().map(|live| &live.container);
        for Container { name, figures, .. } in live.chain(newest).filter(|run| run.figures.cpu.0 > 0) {
            if let Some(declared) = spec.containers.iter_mut().find(|declared| declared.name == *name) {
                declared.cpu = figures.cpu;
                declared.memory.extend(figures.memory.get_key_value(&MemoryKind::Ordinary));
            }
        }
        spec
    }

    /// Brings `entry` up to the start of container `name`, and returns the containers that are still to be placed.
    fn due_by_manifest(&self, spec: &PodSpec, name: &ContainerName, entry: &mut Entry) -> Vec<ContainerSpec> {
        // A container that the manifest lacks is an ephemeral one, which runs shared.
        let Some(position) = position(spec, name).filter(|_| spec.is_pinnable()) else { return Vec::new() };
        let (earlier, rest) = spec.containers.split_at(position);
        let container = &rest[0];
        let is_init = container.role == Role::Init;
        let progress = if is_init { position } else { position.max(self.progress(spec)) };
        retire_init_containers(spec, progress, &mut entry.allocation);

        let holds = |container: &ContainerSpec| entry.allocation.grant(&container.name).is_some();
        if is_init && !holds(container) && (entry.whole || rest.iter().any(holds)) {
            let runs_beside = |grant: &Grant| earlier.iter().any(|sidecar| sidecar.name == grant.container);
            self.lend(&spec.uid, container, runs_beside, &mut entry.allocation);
        } else if !entry.whole || (!holds(container) && self.allocator.pins(container)) {
            let due = spec
                .containers
                .iter()
                .enumerate()
                .filter(|(at, due)| due.role != Role::Init || *at >= progress);
            entry.whole = true;
            let lasting = spec.containers.iter().filter(|container| container.role != Role::Init);
            entry.lasting = lasting.map(|container| container.name.clone()).collect();
            return due.map(|(_, due)| due.clone()).collect();
        }
        Vec::new()
    }

    /// The same without a manifest, which leaves at most this one container to be placed.
    fn due_by_figures(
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

    /// Gives an init container that runs again whatever can be spared. It is never refused.
    fn lend(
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
        let loan = self.allocator.lend(self.ledger(), allocation, &(&allocation.cpus() - &busy), container);
        allocation.grants.extend(loan);
    }

    /// Drops grants that would not be made now and that nothing runs on: after a reboot with other hardware, a
    /// change of the reservation, or a resize that restarts `container`.
    fn drop_unusable(&self, uid: &PodUid, container: &Container, entry: &mut Entry) {
        let before = entry.allocation.grants.len();
        entry.allocation.grants.retain(|grant| {
            if grant.container == container.name {
                self.allocator.may_keep(grant) && self.allocator.has_size_of(grant, &container.figures)
            } else {
                self.allocator.may_keep(grant) || self.runtime.is_live(uid, &grant.container)
            }
        });
        entry.whole &= entry.allocation.grants.len() == before;
    }

    /// The position of the last of the pod's containers that is live.
    fn progress(&self, spec: &PodSpec) -> usize {
        let live = self.runtime.containers(&spec.uid).iter();
        live.filter_map(|live| position(spec, &live.container.name)).max().unwrap_or(0)
    }

    /// Follows up on grants that `entry` no longer has. Their containers are done, even if the runtime has yet
    /// to say so.
    fn note_retired(&mut self, uid: &PodUid, before: &Allocation, entry: &Entry) {
        let after = &entry.allocation;
        self.forget(uid, |live| {
            before.grant(&live.container.name).is_some() && after.grant(&live.container.name).is_none()
        });
        let freed = &before.cpus() - &after.cpus();
        if !freed.is_empty() {
            self.tell(uid, News::Released(freed));
        }
    }
}

/// The grants in `after` that place a container anew.
pub(crate) fn new_grants<'a>(
    before: &'a Allocation,
    after: &'a Allocation,
) -> impl Iterator<Item = &'a Grant> {
    after.grants.iter().filter(|grant| {
        before
            .grant(&grant.container)
            .is_none_or(|held| (&held.cpus, &held.mems) != (&grant.cpus, &grant.mems))
    })
}

/// The two amounts for which the runtime has a pod's totals.
#[derive(Clone, Copy, Default)]
struct Size {
    milli_cpu: u64,
    memory: u64,
}

impl Size {
    fn asked(figures: &Figures) -> Self {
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

fn position(spec: &PodSpec, name: &ContainerName) -> Option<usize> {
    spec.containers.iter().position(|container| container.name == *name)
}

/// Gives each grant its declared role, and drops those of init containers before position `progress`.
fn retire_init_containers(spec: &PodSpec, progress: usize, allocation: &mut Allocation) {
    allocation.grants.retain_mut(|grant| {
        let Some(position) = position(spec, &grant.container) else { return true };
        grant.role = spec.containers[position].role;
        grant.role != Role::Init || position >= progress
    });
}
