//! The ledger together with what must be known about each pod in it, and the saving of both.

use std::collections::BTreeMap;
use std::error::Error;

use berth_managers::{Allocation, CgroupPath, ContainerName, Ledger, PodName, PodUid};

use crate::{Mode, Sandbox, Saved, Throttle, format};

/// Where the state is kept.
pub trait Storage {
    /// Replaces the stored state, all or nothing, and returns once it would survive a power cut.
    fn save(&mut self, state: Vec<u8>) -> Result<(), SaveError>;
}

/// Why the state could not be stored.
pub type SaveError = Box<dyn Error + Send + Sync>;

/// Counts the steps of the runtime's creation attempts, so that an observation can be dated against them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(u64);

/// What is stored about one pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) name: PodName,
    pub(crate) cgroup: CgroupPath,
    pub(crate) is_static: bool,
    /// The pod was admitted from its manifest, so no container is still to be placed.
    pub(crate) whole: bool,
    /// Its sidecars and app containers, if its manifest has been seen.
    pub(crate) lasting: Vec<ContainerName>,
    pub(crate) allocation: Allocation,
}

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) entry: Entry,
    /// Of the pod's latest step towards a running container.
    pub(crate) generation: Generation,
    /// The API server is known not to have the pod any more.
    pub(crate) deleted: bool,
    /// The runtime has stopped the pod's sandbox, or has none.
    pub(crate) stopped: bool,
    /// The entry as stored. Encoding it once keeps the cost of a save near that of its bytes.
    encoded: String,
}

#[derive(Debug)]
pub(crate) struct Books<S> {
    mode: Mode,
    fenced: bool,
    ledger: Ledger,
    records: BTreeMap<PodUid, Record>,
    throttles: Vec<Throttle>,
    generation: Generation,
    unsaved: bool,
    storage: S,
}

impl Entry {
    pub(crate) fn new(sandbox: &Sandbox) -> Self {
        Self {
            name: sandbox.name.clone(),
            cgroup: sandbox.cgroup.clone(),
            is_static: sandbox.is_static,
            whole: false,
            lasting: Vec::new(),
            allocation: Allocation::default(),
        }
    }
}

impl<S: Storage> Books<S> {
    pub(crate) fn new(saved: Saved, storage: S) -> Self {
        let mut books = Self {
            mode: saved.mode,
            fenced: saved.fenced,
            ledger: Ledger::default(),
            records: BTreeMap::new(),
            throttles: saved.throttles,
            generation: Generation::default(),
            unsaved: false,
            storage,
        };
        for (uid, entry) in saved.pods {
            books.put(&uid, Some(entry));
        }
        books.unsaved = false;
        books
    }

    pub(crate) fn mode(&self) -> Mode {
        self.mode
    }

    /// Whether berth may have cpusets on parent cgroups.
    pub(crate) fn is_fenced(&self) -> bool {
        self.fenced
    }

    pub(crate) fn unfence(&mut self) {
        self.fenced = false;
        self.unsaved = true;
    }

    pub(crate) fn storage(&mut self) -> &mut S {
        &mut self.storage
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn generation(&self) -> Generation {
        self.generation
    }

    pub(crate) fn entry(&self, uid: &PodUid) -> Option<&Entry> {
        self.record(uid).map(|record| &record.entry)
    }

    pub(crate) fn record(&self, uid: &PodUid) -> Option<&Record> {
        self.records.get(uid)
    }

    pub(crate) fn record_mut(&mut self, uid: &PodUid) -> Option<&mut Record> {
        self.records.get_mut(uid)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = (&PodUid, &Record)> {
        self.records.iter()
    }

    pub(crate) fn records_mut(&mut self) -> impl Iterator<Item = (&PodUid, &mut Record)> {
        self.records.iter_mut()
    }

    pub(crate) fn throttles(&self) -> &[Throttle] {
        &self.throttles
    }

    pub(crate) fn throttles_mut(&mut self) -> &mut Vec<Throttle> {
        self.unsaved = true;
        &mut self.throttles
    }

    pub(crate) fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        self.fenced |= mode == Mode::Enforce;
        self.unsaved = true;
    }

    /// Notes a sign of life from a pod, which outdates every observation begun before it.
    pub(crate) fn touch(&mut self, uid: &PodUid) {
        self.generation.0 += 1;
        if let Some(record) = self.records.get_mut(uid) {
            record.generation = self.generation;
            record.stopped = false;
        }
    }

    /// Sets or removes a pod's entry in memory and returns the former one. Putting that back undoes it.
    pub(crate) fn put(&mut self, uid: &PodUid, entry: Option<Entry>) -> Option<Entry> {
        self.unsaved = true;
        let former = self.records.remove(uid);
        self.ledger.remove(uid);
        if let Some(entry) = entry {
            self.ledger.insert(uid.clone(), entry.allocation.clone());
            let record = Record {
                encoded: format::encode_pod(uid, &entry),
                entry,
                generation: self.generation,
                deleted: former.as_ref().is_some_and(|former| former.deleted),
                stopped: false,
            };
            self.records.insert(uid.clone(), record);
        }
        former.map(|record| record.entry)
    }

    /// Stores the books if they have changed.
    pub(crate) fn save(&mut self) -> Result<(), SaveError> {
        if self.unsaved {
            let pods = self.records.values().map(|record| record.encoded.as_str());
            self.storage.save(format::encode(self.mode, self.fenced, &self.throttles, pods))?;
            self.unsaved = false;
        }
        Ok(())
    }
}
