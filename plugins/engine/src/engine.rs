//! The engine's state, its mode, and the effects that it hands out.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Instant;

use berth_managers::{
    Allocation, Allocator, ContainerName, ContainerSpec, Grant, Ledger, PodName, PodUid, Qos, Violation,
    audit,
};
use berth_topology::CpuSet;

use crate::books::{Books, Entry};
use crate::runtime::Runtime;
use crate::watch::Watch;
use crate::{Container, Denied, Nesting, News, Notice, Sandbox, Saved, Storage};

/// The owner of the ledger.
///
/// After each call, collect [`take_goals`](Self::take_goals) and [`take_notices`](Self::take_notices).
#[derive(Debug)]
pub struct Engine<S> {
    pub(crate) allocator: Allocator,
    pub(crate) nesting: Nesting,
    pub(crate) books: Books<S>,
    pub(crate) runtime: Runtime,
    pub(crate) watch: Watch,
    /// `runtime` is complete: the runtime has sent its list and is still connected.
    pub(crate) synchronized: bool,
    /// Another manager may have placed containers since the ledger was last held against them.
    pub(crate) has_observed: bool,
    /// Where shared containers are to be left, while berth leaves the node.
    pub(crate) parting_pool: Option<CpuSet>,
    /// The conflicts that have been reported.
    pub(crate) conflicts: Vec<Violation>,
    pub(crate) missed: u64,
    /// Pods whose containers may need other settings than the runtime has.
    pub(crate) stale: BTreeSet<PodUid>,
    pub(crate) goals_changed: bool,
    pub(crate) notices: Vec<Notice>,
}

/// Whether berth manages the node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// The kubelet's own static policies are on, or have not been ruled out yet.
    #[default]
    Observe,
    /// berth places containers.
    Enforce,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Observe => {
                "only observing: berth places nothing until the kubelet shows that its cpuManagerPolicy and \
                 memoryManagerPolicy are none"
            }
            Self::Enforce => "enforcing: berth places this node's containers",
        })
    }
}

impl<S: Storage> Engine<S> {
    /// Goes on from `saved`, in the mode that it was in.
    pub fn new(allocator: Allocator, saved: Saved, storage: S, now: Instant) -> Self {
        Self {
            allocator,
            nesting: Nesting::default(),
            has_observed: saved.mode == Mode::Observe,
            books: Books::new(saved, storage),
            runtime: Runtime::default(),
            watch: Watch::new(now),
            synchronized: false,
            parting_pool: None,
            conflicts: Vec::new(),
            missed: 0,
            stale: BTreeSet::new(),
            goals_changed: false,
            notices: Vec::new(),
        }
    }

    /// The present mode.
    pub fn mode(&self) -> Mode {
        self.books.mode()
    }

    /// Who holds what.
    pub fn ledger(&self) -> &Ledger {
        self.books.ledger()
    }

    /// What each pod holds, by name. A pod whose name has passed to a newer one is left out.
    pub fn allocations(&self) -> impl Iterator<Item = (&PodName, &Allocation)> {
        let watched: BTreeSet<&PodName> = self.watch.pods().map(|pod| &pod.spec.name).collect();
        let named = self.books.records().filter(move |(uid, record)| {
            record.entry.is_static || self.watch.get(uid).is_some() || !watched.contains(&record.entry.name)
        });
        named.map(|(_, record)| (&record.entry.name, &record.entry.allocation))
    }

    /// The containers that have started and not ended.
    pub fn running(&self) -> impl Iterator<Item = (&Sandbox, &Container)> {
        self.runtime.pods().flat_map(|pod| {
            let started = pod.containers.iter().filter(|live| live.pending_until.is_none());
            started.map(|live| (&pod.sandbox, &live.container))
        })
    }

    /// The machine and the policy.
    pub fn allocator(&self) -> &Allocator {
        &self.allocator
    }

    /// The promises that the ledger breaks.
    pub fn audit(&self) -> Vec<Violation> {
        let allocator = &self.allocator;
        audit(allocator.machine(), allocator.policy(), allocator.reserved_cpus(), self.ledger())
    }

    /// Sets the mode that the kubelet's answer calls for. With no answer, do not call this.
    pub fn set_mode(&mut self, mode: Mode, now: Instant) {
        if mode == self.mode() {
            return;
        }
        self.books.set_mode(mode);
        self.has_observed |= mode == Mode::Observe;
        self.parting_pool.take_if(|_| mode == Mode::Enforce);
        self.notices.push(Notice::ModeChanged(mode));
        self.take_stock(now);
    }

    /// What has happened since the last call.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// How many containers that are due a place were found to have started without berth, since the last call.
    pub fn take_missed(&mut self) -> u64 {
        std::mem::take(&mut self.missed)
    }

    /// The storage, for its owner to adjust between calls.
    pub fn storage(&mut self) -> &mut S {
        self.books.storage()
    }

    pub(crate) fn grant(&self, uid: &PodUid, container: &ContainerName) -> Option<&Grant> {
        self.ledger().get(uid)?.grant(container)
    }

    /// A container at the size that the runtime has for it, in the role that its manifest or its grant states.
    pub(crate) fn spec_of(&self, sandbox: &Sandbox, container: &Container) -> ContainerSpec {
        let guess = container.guessed_spec();
        let mut declared = self.watch.spec(&sandbox.uid).into_iter().flat_map(|pod| &pod.containers);
        let role = declared.find(|declared| declared.name == guess.name).map(|declared| declared.role);
        let role = role.or_else(|| self.grant(&sandbox.uid, &guess.name).map(|grant| grant.role));
        ContainerSpec { role: role.unwrap_or(guess.role), ..guess }
    }

    /// Whether this pod's containers could be due a grant.
    pub(crate) fn may_pin(&self, sandbox: &Sandbox) -> bool {
        self.mode() == Mode::Enforce && sandbox.qos == Qos::Guaranteed
    }

    /// Sets or removes a pod's entry in memory, and returns the former one.
    pub(crate) fn put(&mut self, uid: &PodUid, entry: Option<Entry>) -> Option<Entry> {
        self.mark_stale(uid);
        self.books.put(uid, entry)
    }

    /// Sets a pod's entry and stores it. On an error the pod holds what it held before.
    pub(crate) fn put_durably(&mut self, uid: &PodUid, entry: Entry) -> Result<(), Denied> {
        let former = self.put(uid, Some(entry));
        self.books.save().map_err(|error| {
            self.undo(uid, former);
            Denied::unsaved(&error)
        })
    }

    /// Goes back to a pod's `former` entry after a failed save. That save may have landed all the same, so the
    /// grants that it gave up stay given up.
    pub(crate) fn undo(&mut self, uid: &PodUid, mut former: Option<Entry>) {
        if let Some(former) = &mut former {
            former.allocation.grants.retain(|held| {
                self.grant(uid, &held.container).is_some_and(|tried| {
                    (&tried.cpus, &tried.mems) == (&held.cpus, &held.mems)
                        || self.runtime.is_live(uid, &held.container)
                })
            });
        }
        self.put(uid, former);
    }

    /// Tells of a pod that has an entry.
    pub(crate) fn tell(&mut self, uid: &PodUid, news: News) {
        if let Some(entry) = self.books.entry(uid) {
            self.notices.push(Notice::Pod(entry.name.clone(), uid.clone(), news));
        }
    }

    pub(crate) fn mark_stale(&mut self, uid: &PodUid) {
        self.stale.insert(uid.clone());
        self.goals_changed = true;
    }

    /// Saves a change that holds whether or not it is stored. Releases and adoptions are such facts, and any
    /// grant that builds on one stores it too.
    pub(crate) fn save_or_report(&mut self) {
        if let Err(error) = self.books.save() {
            self.notices.push(Notice::Unsaved(Denied::unsaved(&error).to_string()));
        }
    }
}
