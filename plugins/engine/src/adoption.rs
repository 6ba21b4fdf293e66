//! Containers that berth did not see created: those in a place of their own keep it.

use std::collections::BTreeMap;
use std::time::Instant;

use berth_managers::{ContainerName, PodUid};
use berth_topology::CpuSet;

use crate::books::Entry;
use crate::lifecycle::CALL_LIMIT;
use crate::runtime::{Live, Runtime};
use crate::{Container, Engine, Listed, Mode, News, Notice, Sandbox, Storage};

impl<S: Storage> Engine<S> {
    /// The runtime has connected and lists all that it has. Apply the goals before
    /// [`take_updates`](Self::take_updates): a container must be widened only once its parents confine it.
    pub fn synchronize(&mut self, pods: Vec<Listed>, now: Instant) {
        self.runtime = Runtime::default();
        self.books.records_mut().for_each(|(_, record)| record.stopped = true);
        // Running containers come last, so that they replace any namesake that never started.
        let (created, running): (Vec<_>, Vec<_>) = pods
            .iter()
            .flat_map(|pod| {
                let created = pod.created.iter().map(|container| (container, Some(now + CALL_LIMIT)));
                let running = pod.running.iter().map(|container| (container, None));
                created.chain(running).map(|(container, until)| (&pod.sandbox, container, until))
            })
            .partition(|(_, _, until)| until.is_some());
        for (sandbox, container, until) in created.into_iter().chain(running) {
            self.track(sandbox, Live::found(sandbox, container.clone(), until));
        }
        for Listed { sandbox, .. } in &pods {
            self.learn_cgroups(sandbox);
            if let Some(record) = self.books.record_mut(&sandbox.uid) {
                record.stopped = false;
            }
        }
        self.synchronized = true;
        self.take_stock(now);
    }

    /// The runtime has gone. Its containers run on.
    pub fn disconnected(&mut self) {
        self.synchronized = false;
    }

    /// Starts over from what is running.
    pub(crate) fn take_stock(&mut self, now: Instant) {
        self.drop_contradicted();
        self.has_observed &= !self.synchronized || self.mode() == Mode::Observe;
        for uid in self.books.records().map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            self.apply_manifest(&uid);
        }
        // Before the review, so that conflicts of adopted containers are reported too.
        self.adopt_all();
        self.review();
        self.catch_up(None, now);
    }

    /// Drops grants that running containers contradict, as when another manager had the node since the last
    /// save. A grant whose own container runs on it stays.
    fn drop_contradicted(&mut self) {
        let mut pinned: BTreeMap<(&PodUid, &ContainerName), &CpuSet> = BTreeMap::new();
        for pod in self.runtime.pods().filter(|pod| self.may_pin(&pod.sandbox)) {
            // A cpuset with a quota is a shared one of berth's, unless an older kubelet may have set it.
            let may_be_pinned = |live: &&Live| live.container.settings.no_quota || self.has_observed;
            for Live { container, .. } in pod.containers.iter().filter(may_be_pinned) {
                let is_exact = |cpus: &&CpuSet| {
                    container.figures.cpu.whole().is_some_and(|count| count.get() == cpus.len())
                };
                // One whose own CPUs are all offline has been put on the pool.
                let is_displaced = self.grant(&pod.sandbox.uid, &container.name).is_some_and(|grant| {
                    !grant.cpus.is_empty() && !grant.cpus.intersects(self.allocator.machine().cpus())
                });
                if let Some(cpus) =
                    container.settings.cpus.as_ref().filter(is_exact).filter(|_| !is_displaced)
                {
                    pinned.insert((&pod.sandbox.uid, &container.name), cpus);
                }
            }
        }
        let granted = |uid, name| self.grant(uid, name).map(|grant| &grant.cpus);
        let unexplained = pinned.iter().filter(|&(&(uid, name), &cpus)| granted(uid, name) != Some(cpus));
        let unexplained: CpuSet = unexplained.map(|(_, &cpus)| cpus).collect();
        let mut corrected = Vec::new();
        for (uid, record) in self.books.records() {
            let mut entry = record.entry.clone();
            entry.allocation.grants.retain(|grant| match pinned.get(&(uid, &grant.container)) {
                Some(&cpus) => *cpus == grant.cpus,
                None => !grant.cpus.intersects(&unexplained),
            });
            if entry != record.entry {
                corrected.push((uid.clone(), Entry { whole: false, ..entry }));
            }
        }
        for (uid, entry) in corrected {
            self.put(&uid, Some(entry));
        }
    }

    pub(crate) fn adopt_all(&mut self) {
        let mut found = self.without_grant();
        // A shared cpuset can look like a pin, but it comes with a quota.
        found.sort_by_key(|(_, container)| !container.settings.no_quota);
        for (sandbox, container) in found {
            self.adopt(&sandbox, &container);
        }
    }

    /// Records the place that a container has, if it can be its own.
    pub(crate) fn adopt(&mut self, sandbox: &Sandbox, container: &Container) {
        if self.watch.spec(&sandbox.uid).is_some_and(|spec| !spec.is_pinnable()) {
            return;
        }
        let spec = self.spec_of(sandbox, container);
        if let Some(grant) = self.allocator.adopt(self.ledger(), &spec, &container.settings) {
            let mut entry = self.books.entry(&sandbox.uid).cloned().unwrap_or_else(|| Entry::new(sandbox));
            entry.allocation.grants.push(grant.clone());
            self.put(&sandbox.uid, Some(entry));
            self.notices.push(Notice::of(sandbox, News::Adopted(grant)));
        }
    }
}
