//! The `AllowedCPUs` of the units whose cpusets berth has narrowed. systemd writes the cpuset from that at each reload,
//! and when a unit that has stopped starts again.

use std::collections::BTreeMap;

use berth_cgroup::UnitError;
use berth_model::CgroupPath;

use crate::journal::{Entry, Journal, Records};
use crate::kernel::{Fault, Kernel, Knob, Value};
use crate::knobs::{Knobs, Reading};

#[derive(Default)]
pub(crate) struct Units {
    /// What systemd has confirmed to this berth.
    told: BTreeMap<CgroupPath, Entry>,
}

impl Units {
    /// A cpuset that has changed may have done so with its unit's property.
    pub(crate) fn notice(&mut self, readings: &[Reading]) {
        for Reading { knob, found, .. } in readings {
            if let Knob::Cpuset(cgroup) = knob
                && self.told.get(cgroup).is_some_and(|told| !told.written.contains(found))
            {
                self.told.remove(cgroup);
            }
        }
    }

    /// Gives each unit what its cpuset has from berth, or else the original. Returns why some have not got it.
    pub(crate) fn follow(&mut self, knobs: &mut Knobs, kernel: &mut dyn Kernel) -> Vec<Fault> {
        let journal = knobs.journal();
        let Records { knobs, units, .. } = journal.records().clone();
        let mut outcomes = Vec::new();
        for (cgroup, unit) in units {
            match knobs.get(&Knob::Cpuset(cgroup.clone())) {
                Some(entry) if !entry.written.is_empty() => {}
                entry => {
                    outcomes.push(self.restore(&cgroup, &entry.unwrap_or(&unit).original, journal, kernel))
                }
            }
        }
        for (knob, entry) in &knobs {
            // With more than one value, a write has failed and is tried again first.
            if let (Knob::Cpuset(cgroup), [value]) = (knob, &entry.written[..])
                && self.told.get(cgroup) != Some(entry)
            {
                outcomes.push(self.narrow(cgroup, entry, value, journal, kernel));
            }
        }
        outcomes.into_iter().filter_map(Result::err).collect()
    }

    fn narrow(
        &mut self,
        cgroup: &CgroupPath,
        entry: &Entry,
        value: &Value,
        journal: &mut Journal,
        kernel: &mut dyn Kernel,
    ) -> Result<(), Fault> {
        let before = journal.records().units.get(cgroup).cloned();
        let unit = journal.edit().units.entry(cgroup.clone()).or_insert_with(|| entry.clone());
        unit.original.clone_from(&entry.original);
        unit.remember(value);
        self.told.remove(cgroup);
        let sent = journal.save(kernel).map_err(|fault| UnitError::new(fault.to_string(), false));
        let answer = sent.and_then(|()| kernel.allow_cpus(cgroup, &value.cpus()));
        let units = &mut journal.edit().units;
        match (&answer, before) {
            (Ok(()), _) => {
                units.insert(cgroup.clone(), entry.clone());
                self.told.insert(cgroup.clone(), entry.clone());
            }
            (Err(error), _) if error.was_sent => {}
            (Err(_), Some(before)) => {
                drop(units.insert(cgroup.clone(), Entry { original: entry.original.clone(), ..before }))
            }
            // Nothing is owed to a systemd that has never been reached.
            (Err(_), None) => drop(units.remove(cgroup)),
        }
        answer.map_err(|error| untold(cgroup, &error))
    }

    fn restore(
        &mut self,
        cgroup: &CgroupPath,
        original: &Value,
        journal: &mut Journal,
        kernel: &mut dyn Kernel,
    ) -> Result<(), Fault> {
        self.told.remove(cgroup);
        kernel.allow_cpus(cgroup, &original.cpus()).map_err(|error| untold(cgroup, &error))?;
        journal.edit().units.remove(cgroup);
        Ok(())
    }
}

fn untold(cgroup: &CgroupPath, UnitError { reason, .. }: &UnitError) -> Fault {
    Fault::Failed(format!(
        "systemd has not been told of the cpuset of {cgroup}, and a reload would change it: {reason}"
    ))
}
