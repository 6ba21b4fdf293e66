//! In-place resize.
//!
//! The runtime says nothing when it fails to carry one out. So growth is granted and stored before the answer,
//! and what a container gives back stays its own until the runtime confirms.

use std::time::Instant;

use berth_managers::{
    Allocation, CgroupSettings, ContainerId, ContainerSpec, Grant, MemoryKind, PodSpec, Requests, Role,
};

use crate::books::Entry;
use crate::lifecycle::CALL_LIMIT;
use crate::{Container, Denied, Engine, Facts, News, Notice, Sandbox, Storage, Update};

/// What the kubelet asks to change about a container. What is zero or absent stays as it is.
#[derive(Clone, Debug, Default)]
pub struct Change {
    /// Its new requests.
    pub figures: Requests,
    /// Its new settings.
    pub settings: CgroupSettings,
}

/// A change of figures that the runtime has yet to confirm.
#[derive(Debug)]
pub(crate) struct Resizing {
    figures: Requests,
    /// What the container is to hold afterwards, if it is pinned now or then. It may hold more meanwhile.
    pub(crate) grant: Option<Grant>,
    /// When it counts as failed.
    until: Instant,
}

impl<S: Storage> Engine<S> {
    /// The runtime is about to change a container, which it shows as it is now. Whatever the answer grants is
    /// stored before it is returned, and the goals should be met before the answer is sent.
    pub fn update(
        &mut self,
        sandbox: &Sandbox,
        container: Container,
        change: &Change,
        facts: &Facts,
        now: Instant,
    ) -> Result<Vec<Update>, Denied> {
        let held = self.grant(&sandbox.uid, &container.name);
        let fitting = held.filter(|held| self.allocator.has_size_of(held, &container.figures)).cloned();
        let Some(live) = self.runtime.find_mut(&container.id) else { return Ok(self.take_updates()) };
        live.former = fitting.or(live.former.take());
        // An earlier change may have failed.
        (live.container, live.resizing) = (container.clone(), None);
        self.mark_stale(&sandbox.uid);

        let sets_cpu = change.figures.cpu.0 > 0;
        let mut figures = container.figures.clone();
        figures.cpu = if sets_cpu { change.figures.cpu } else { figures.cpu };
        figures.memory.extend(change.figures.memory.clone());
        let grant = self.make_way(sandbox, &container, &figures, facts).inspect_err(|denied| {
            self.notices.push(Notice::of(sandbox, News::Refused(container.name.clone(), denied.clone())));
        })?;

        if let Some(live) = self.runtime.find_mut(&container.id) {
            let settings = &mut live.container.settings;
            // The kubelet sends the quota again with every CPU request.
            settings.no_quota &= !sets_cpu;
            settings.overlay(&CgroupSettings {
                no_quota: sets_cpu && change.settings.no_quota,
                ..change.settings.clone()
            });
            live.resizing = Some(Resizing { figures, grant, until: now + CALL_LIMIT });
        }
        Ok(self.take_updates())
    }

    /// The runtime has carried out a container's latest change.
    pub fn updated(&mut self, id: &ContainerId, now: Instant) {
        let Some(sandbox) = self.runtime.sandbox_of(id).cloned() else { return };
        let Some(live) = self.runtime.find_mut(id) else { return };
        let Some(Resizing { figures, grant, .. }) = live.resizing.take() else { return };
        (live.container.figures, live.former) = (figures, None);
        if let Some(grant) = grant {
            self.reduce_to(&sandbox, grant);
        }
        self.catch_up(None, now);
    }

    /// Gives each running container the size that the runtime has for it: after a resize that failed, or one
    /// that berth was not there for.
    pub(crate) fn match_sizes(&mut self, facts: &Facts, now: Instant) {
        for (uid, live) in self.runtime.containers_mut() {
            if live.resizing.take_if(|resizing| resizing.until <= now).is_some() {
                self.stale.insert(uid.clone());
                self.goals_changed = true;
            }
        }
        for (sandbox, container) in self.misfits() {
            let former = self.runtime.find_mut(&container.id).and_then(|live| live.former.take());
            if let Some(former) = former.filter(|former| self.can_return_to(&sandbox, &container, former)) {
                self.reduce_to(&sandbox, former);
            } else if facts.devices.is_some() || !self.may_have_devices(&sandbox) {
                match self.hold(&sandbox, &self.spec_of(&sandbox, &container), facts) {
                    Ok(grant) => self.notices.push(Notice::of(&sandbox, News::Resized(grant))),
                    Err(denied) => self.report_once(&sandbox, &container, News::Misfit, &denied.to_string()),
                }
            }
        }
    }

    /// The running containers whose grants are not of their size, with no resize under way.
    pub(crate) fn misfits(&self) -> Vec<(Sandbox, Container)> {
        let mut misfits = Vec::new();
        for pod in self.runtime.pods().filter(|pod| self.synchronized && self.may_pin(&pod.sandbox)) {
            let settled = pod.containers.iter().filter(|live| live.is_settled() && !live.foreign);
            for container in settled.map(|live| &live.container) {
                let grant =
                    self.grant(&pod.sandbox.uid, &container.name).filter(|grant| grant.role != Role::Init);
                if grant.is_some_and(|grant| !self.allocator.has_size_of(grant, &container.figures)) {
                    misfits.push((pod.sandbox.clone(), container.clone()));
                }
            }
        }
        misfits
    }

    fn can_return_to(&self, sandbox: &Sandbox, container: &Container, former: &Grant) -> bool {
        let covers = |held: &Grant| {
            former.cpus.is_subset(&held.cpus)
                && former.bytes(MemoryKind::Ordinary) <= held.bytes(MemoryKind::Ordinary)
        };
        self.allocator.has_size_of(former, &container.figures)
            && self.grant(&sandbox.uid, &container.name).is_some_and(covers)
    }

    /// Frees all that a container holds beyond `grant`.
    fn reduce_to(&mut self, sandbox: &Sandbox, grant: Grant) {
        let mut allocation = self.ledger().get(&sandbox.uid).cloned().unwrap_or_default();
        for held in allocation.grants.iter_mut().filter(|held| held.container == grant.container) {
            *held = Grant { role: held.role, ..grant.clone() };
        }
        allocation.grants.retain(|held| !held.is_empty());
        self.put(&sandbox.uid, Some(self.entry_with(sandbox, allocation)));
        self.notices.push(Notice::of(sandbox, News::Resized(grant)));
    }

    /// Sets aside enough for both the container's present figures and `figures`, and returns its share of that
    /// once it has the new ones. There is none if its place is not affected.
    fn make_way(
        &mut self,
        sandbox: &Sandbox,
        container: &Container,
        figures: &Requests,
        facts: &Facts,
    ) -> Result<Option<Grant>, Denied> {
        let before = self.spec_of(sandbox, container);
        let after = ContainerSpec { cpu: figures.cpu, memory: figures.memory.clone(), ..before.clone() };
        let held = self.grant(&sandbox.uid, &container.name);
        let is_affected = match held {
            Some(grant) => !self.allocator.has_size_of(grant, figures),
            // One that was due a place already and has none is not held up for it now.
            None => {
                self.watch.spec(&sandbox.uid).is_none_or(PodSpec::is_pinnable)
                    && self.allocator.pins(&after)
                    && !self.allocator.pins(&before)
            }
        };
        let is_foreign = self.runtime.find(&container.id).is_some_and(|live| live.foreign);
        if !self.may_pin(sandbox) || is_foreign || !is_affected {
            return Ok(None);
        }

        let mut both = after.clone();
        if let Some(grant) = held {
            if figures.cpu.whole().map_or(0, usize::from) < grant.cpus.len() {
                both.cpu.0 = grant.cpus.len() as u64 * 1000;
            }
            let bytes = grant.bytes(MemoryKind::Ordinary);
            both.memory.entry(MemoryKind::Ordinary).and_modify(|asked| *asked = bytes.max(*asked));
        }
        self.hold(sandbox, &both, facts)?;
        let allocation = self.allocator.resize(self.ledger(), &sandbox.uid, &after, None)?;
        Ok(Some(grant_in(&allocation, &after)))
    }

    /// Makes a running container's grant the size of `spec`, and stores it. On an error it holds what it held.
    fn hold(&mut self, sandbox: &Sandbox, spec: &ContainerSpec, facts: &Facts) -> Result<Grant, Denied> {
        let devices = self.devices_of(sandbox, facts)?;
        let allocation = self.allocator.resize(self.ledger(), &sandbox.uid, spec, devices)?;
        let grant = grant_in(&allocation, spec);
        if self.ledger().get(&sandbox.uid) != Some(&allocation) {
            self.put_durably(&sandbox.uid, self.entry_with(sandbox, allocation))?;
        }
        Ok(grant)
    }

    fn entry_with(&self, sandbox: &Sandbox, allocation: Allocation) -> Entry {
        Entry { allocation, ..self.books.entry(&sandbox.uid).cloned().unwrap_or_else(|| Entry::new(sandbox)) }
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
