//! Containers that run without the place that they are due get it, as soon as there is room.

use std::time::Instant;

use berth_managers::{ContainerName, Grant, PodUid};

use crate::books::Entry;
use crate::placement::new_grants;
use crate::runtime::Live;
use crate::{Container, Denied, Engine, Facts, Learnt, News, Notice, Sandbox, Storage};

impl<S: Storage> Engine<S> {
    /// Finds a place for every live container that is due one and has none, with one save for all.
    pub(crate) fn catch_up(&mut self, devices: Option<Learnt>, now: Instant) {
        // The kernel's count of free hugepages is left out: it already lacks these containers' own.
        let facts = Facts { devices, ..Facts::default() };
        // All adoptions come first, or a placement could take the CPUs of a container not yet looked at.
        self.adopt_all();
        self.match_sizes(&facts, now);
        let mut undo: Vec<(PodUid, Option<Entry>)> = Vec::new();
        let mut moves: Vec<(Sandbox, Grant)> = Vec::new();
        for (sandbox, container) in self.without_grant() {
            // Only the manifest tells a pod with pod-level resources from one that is due CPUs.
            if self.awaits_manifest(&sandbox, now)
                || (facts.devices.is_none() && self.needs_devices(&sandbox, &container))
            {
                continue;
            }
            match self.plan(&sandbox, &container, &facts) {
                Ok(None) => {}
                Ok(Some(entry)) => {
                    let before = self.ledger().get(&sandbox.uid).cloned().unwrap_or_default();
                    moves.extend(
                        new_grants(&before, &entry.allocation).map(|grant| (sandbox.clone(), grant.clone())),
                    );
                    undo.push((sandbox.uid.clone(), self.put(&sandbox.uid, Some(entry))));
                }
                Err(denied) => {
                    self.count_if_missed(&sandbox.uid, &container.name);
                    self.report_once(&sandbox, &container, News::Unpinned, &denied.to_string());
                }
            }
        }
        match self.books.save() {
            Ok(()) => {
                for (pod, grant) in moves {
                    let is_live = self.runtime.is_live(&pod.uid, &grant.container);
                    self.count_if_missed(&pod.uid, &grant.container);
                    self.note_grant(if is_live { News::Moved } else { News::Placed }, &pod, &grant, &facts);
                }
            }
            Err(error) => {
                for (uid, former) in undo.into_iter().rev() {
                    self.undo(&uid, former);
                }
                self.notices.push(Notice::Unsaved(Denied::unsaved(&error).to_string()));
            }
        }
    }

    /// The live containers that have no grant and ask for whole CPUs or could be due one for another reason.
    pub(crate) fn without_grant(&self) -> Vec<(Sandbox, Container)> {
        let mut found = Vec::new();
        for pod in self.runtime.pods().filter(|pod| self.synchronized && self.may_pin(&pod.sandbox)) {
            for Live { container, .. } in
                pod.containers.iter().filter(|live| !live.foreign && live.resizing.is_none())
            {
                let holds = self.grant(&pod.sandbox.uid, &container.name).is_some();
                let is_due =
                    container.settings.cpus.is_some() || self.allocator.pins(&container.guessed_spec());
                if is_due && !holds {
                    found.push((pod.sandbox.clone(), container.clone()));
                }
            }
        }
        found
    }

    fn count_if_missed(&mut self, uid: &PodUid, name: &ContainerName) {
        let containers = self.runtime.pod_mut(uid).into_iter().flat_map(|pod| &mut pod.containers);
        for live in containers.filter(|live| live.container.name == *name) {
            self.missed += u64::from(std::mem::take(&mut live.unseen));
        }
    }

    pub(crate) fn report_once(
        &mut self,
        sandbox: &Sandbox,
        container: &Container,
        news: fn(ContainerName, String) -> News,
        why: &str,
    ) {
        if let Some(live) = self.runtime.find_mut(&container.id).filter(|live| !live.reported) {
            live.reported = true;
            self.notices.push(Notice::of(sandbox, news(container.name.clone(), why.into())));
        }
    }
}
