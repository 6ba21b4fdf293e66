//! Settings that are derived from their originals: read, record, write, and read back.
//!
//! A value that berth did not write is the admin's, or irqbalance's. It becomes the new original, and the quiet CPUs
//! are taken out of it again. That one rule both repairs drift and keeps the masks of others.

use std::collections::{BTreeMap, BTreeSet};

use tracing::debug;

use crate::journal::{Entry, Journal, Records};
use crate::kernel::{Fault, Kernel, Knob, Value};

pub(crate) struct Knobs {
    journal: Journal,
    /// To be written even if they read as wanted.
    unsure: BTreeSet<Knob>,
    /// Those that failed when last tried, each with the value that it was left with, if that could be read.
    faults: BTreeMap<Knob, (Fault, Option<Value>)>,
}

/// A knob as it was just read.
pub(crate) struct Reading {
    pub(crate) knob: Knob,
    pub(crate) found: Value,
    pub(crate) original: Value,
}

impl Knobs {
    pub(crate) fn new(saved: Records) -> Self {
        let unsure =
            saved.knobs.iter().filter(|(knob, entry)| knob.has_hidden_state() && !entry.written.is_empty());
        Self {
            unsure: unsure.map(|(knob, _)| knob.clone()).collect(),
            journal: Journal::new(saved),
            faults: BTreeMap::new(),
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.journal.is_closed()
    }

    pub(crate) fn journal(&mut self) -> &mut Journal {
        &mut self.journal
    }

    pub(crate) fn entries(&self) -> &BTreeMap<Knob, Entry> {
        &self.journal.records().knobs
    }

    pub(crate) fn faults(&self) -> impl Iterator<Item = (&Knob, &Fault, Option<&Value>)> {
        self.faults.iter().map(|(knob, (fault, left))| (knob, fault, left.as_ref()))
    }

    /// Drops all that is known of the knobs that are not to `stay`.
    pub(crate) fn retain(&mut self, stay: impl Fn(&Knob) -> bool) {
        if !self.entries().keys().all(&stay) {
            self.journal.edit().knobs.retain(|knob, _| stay(knob));
        }
        self.unsure.retain(&stay);
        self.faults.retain(|knob, _| stay(knob));
    }

    /// Forgets each knob that is `unneeded` and has its original value again.
    pub(crate) fn forget_restored(&mut self, unneeded: impl Fn(&Knob) -> bool) {
        let is_changed =
            |knob: &Knob| self.entries().get(knob).is_some_and(|entry| !entry.written.is_empty());
        let known = self.entries().keys().chain(self.faults.keys());
        let done: BTreeSet<Knob> =
            known.filter(|knob| unneeded(knob) && !is_changed(knob)).cloned().collect();
        self.retain(|knob| !done.contains(knob));
    }

    pub(crate) fn read(
        &mut self,
        knobs: impl IntoIterator<Item = Knob>,
        kernel: &mut dyn Kernel,
    ) -> Vec<Reading> {
        self.read_heirs(knobs, |_| None, kernel)
    }

    /// The same for knobs that may have started out with a value from berth. For one that is new, `inherited` gives
    /// what it would have started with otherwise.
    pub(crate) fn read_heirs(
        &mut self,
        knobs: impl IntoIterator<Item = Knob>,
        inherited: impl Fn(&Value) -> Option<Value>,
        kernel: &mut dyn Kernel,
    ) -> Vec<Reading> {
        let mut readings = Vec::new();
        for knob in knobs {
            match kernel.read(&knob) {
                Ok(Some(found)) => {
                    readings.push(Reading {
                        original: self.original(&knob, &found, &inherited),
                        knob,
                        found,
                    });
                }
                Ok(None) => self.retain(|other| *other != knob),
                Err(fault) => drop(self.faults.insert(knob, (fault, None))),
            }
        }
        readings
    }

    /// Gives each knob the value that `want` derives for it, and returns whether any had to be written.
    pub(crate) fn converge(
        &mut self,
        readings: Vec<Reading>,
        want: impl Fn(&Reading) -> Value,
        kernel: &mut dyn Kernel,
    ) -> bool {
        let mut writes = Vec::new();
        for reading in readings {
            let (wanted, knob) = (want(&reading), &reading.knob);
            let stays_put = |(fault, left): &(Fault, Option<Value>)| {
                *fault == Fault::Unmovable && left.as_ref() == Some(&reading.found)
            };
            if wanted == reading.found && !self.unsure.contains(knob) {
                self.confirm(knob, wanted);
            } else if !self.faults.get(knob).is_some_and(stays_put) {
                let before = self.entries().get(knob).cloned();
                self.intend(&reading, &wanted);
                writes.push((reading, wanted, before));
            }
        }
        let has_writes = !writes.is_empty();
        let saved = if has_writes { self.journal.save(kernel) } else { Ok(()) };
        for (Reading { knob, found, original }, wanted, before) in writes {
            match &saved {
                // An original needs no record, so a full disk does not keep CPUs from the host.
                Err(fault) if wanted != original => {
                    // A value that was never written must not pass for berth's.
                    self.journal.edit().knobs.extend(before.map(|entry| (knob.clone(), entry)));
                    self.faults.insert(knob, (fault.clone(), Some(found)));
                }
                _ => self.write(knob, wanted, kernel),
            }
        }
        has_writes
    }

    /// Saves what has become known since the last write. The next write tries again if that fails.
    pub(crate) fn save(&mut self, kernel: &mut dyn Kernel) {
        self.journal.save(kernel).unwrap_or_else(|fault| debug!("{fault}"));
    }

    fn original(&mut self, knob: &Knob, found: &Value, inherited: impl Fn(&Value) -> Option<Value>) -> Value {
        let entry = match (knob, self.entries().get(knob)) {
            (_, Some(known)) if known.original == *found || known.written.contains(found) => {
                return known.original.clone();
            }
            // systemd has written back what berth told it earlier.
            (Knob::Cpuset(cgroup), known)
                if let Some(unit) = self.journal.records().units.get(cgroup)
                    && unit.written.contains(found) =>
            {
                Entry::changed(known.unwrap_or(unit).original.clone(), found)
            }
            // Nobody else has a say in it.
            (Knob::HostCpuset, _) => Entry::changed(Value::Cpus(Default::default()), found),
            // A ban is edited by adding to it, so berth's own share may still be in it.
            (Knob::IrqbalanceBan(_), Some(Entry { original, written })) => {
                let added = &written.last().unwrap_or(original).cpus() - &original.cpus();
                Entry::changed(Value::Cpus(&found.cpus() - &added), found)
            }
            (_, None) if let Some(original) = inherited(found) => Entry::changed(original, found),
            _ => Entry { original: found.clone(), written: Vec::new() },
        };
        let original = entry.original.clone();
        self.journal.edit().knobs.insert(knob.clone(), entry);
        original
    }

    fn intend(&mut self, Reading { knob, found, .. }: &Reading, wanted: &Value) {
        if let Some(entry) = self.journal.edit().knobs.get_mut(knob) {
            entry.remember(found);
            entry.remember(wanted);
        }
    }

    fn write(&mut self, knob: Knob, wanted: Value, kernel: &mut dyn Kernel) {
        let written = kernel.write(&knob, &wanted);
        let (fault, left) = match (written, kernel.read(&knob)) {
            (_, Ok(None)) => return self.retain(|other| *other != knob),
            (Ok(()), Ok(Some(found))) if found == wanted => return self.confirm(&knob, wanted),
            (Ok(()), Ok(Some(found))) => {
                (Fault::Failed(format!("{knob} reads back as {found}, and not as {wanted}")), Some(found))
            }
            (Err(fault), read) => (fault, read.ok().flatten()),
            (Ok(()), Err(fault)) => (fault, None),
        };
        if knob.has_hidden_state() {
            self.unsure.insert(knob.clone());
        }
        self.faults.insert(knob, (fault, left));
    }

    /// The knob has this value, for certain.
    fn confirm(&mut self, knob: &Knob, value: Value) {
        self.unsure.remove(knob);
        self.faults.remove(knob);
        let Some(known) = self.entries().get(knob).filter(|_| !knob.echoes()) else { return };
        let entry = Entry::changed(known.original.clone(), &value);
        if entry != *known {
            self.journal.edit().knobs.insert(knob.clone(), entry);
        }
    }
}
