//! What a Guaranteed pod should hold, given that one of its containers is about to run.

use berth_managers::{
    Allocation, ContainerName, ContainerSpec, Grant, MemoryKind, PodSpec, PodUid, Request, Role,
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

    /// Gives an init container that runs again whatever can be spared. It is never refused.
    pub(crate) fn lend(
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
