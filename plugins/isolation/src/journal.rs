//! What a part has changed, recorded before the change so that a later berth can undo it.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::CgroupPath;
use berth_topology::CpuSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::kernel::{Fault, Kernel, Knob, Value};

/// How many of its earlier values a knob is remembered to have had from berth.
const REMEMBERED: usize = 16;

/// The stored form. A field can be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Records {
    #[serde(serialize_with = "as_pairs", deserialize_with = "from_pairs")]
    pub(crate) knobs: BTreeMap<Knob, Entry>,
    /// The cgroups whose units may have an `AllowedCPUs` from berth, which outlasts a cgroup.
    pub(crate) units: BTreeMap<CgroupPath, Entry>,
    /// The CPUs that berth may have added to each cgroup's exclusive ones.
    pub(crate) exclusive: BTreeMap<CgroupPath, CpuSet>,
    /// Those among these cgroups that it may have made partitions.
    pub(crate) partitions: BTreeSet<CgroupPath>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// What the knob would have without berth.
    pub(crate) original: Value,
    /// The values that it may have from berth, oldest first. Any other is someone else's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) written: Vec<Value>,
}

/// The records, and whether they have been saved.
#[derive(Debug, Default)]
pub(crate) struct Journal {
    records: Records,
    is_outdated: bool,
}

impl Records {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Entry {
    pub(crate) fn changed(original: Value, to: &Value) -> Self {
        Self { written: Vec::from_iter((original != *to).then(|| to.clone())), original }
    }

    pub(crate) fn remember(&mut self, value: &Value) {
        self.written.retain(|other| other != value);
        self.written.push(value.clone());
        self.written.drain(..self.written.len().saturating_sub(REMEMBERED));
    }
}

impl Journal {
    pub(crate) fn new(saved: Records) -> Self {
        Self { records: saved, is_outdated: false }
    }

    pub(crate) fn records(&self) -> &Records {
        &self.records
    }

    pub(crate) fn edit(&mut self) -> &mut Records {
        self.is_outdated = true;
        &mut self.records
    }

    /// Whether nothing is left to undo, nor to save.
    pub(crate) fn is_closed(&self) -> bool {
        self.records.is_empty() && !self.is_outdated
    }

    pub(crate) fn save(&mut self, kernel: &mut dyn Kernel) -> Result<(), Fault> {
        if self.is_outdated || (!self.records.is_empty() && kernel.is_journal_lost()) {
            self.is_outdated = true;
            kernel.save(&self.records)?;
            self.is_outdated = false;
        }
        Ok(())
    }
}

/// JSON's keys are strings, and a knob is more than that.
fn as_pairs<S: Serializer>(knobs: &BTreeMap<Knob, Entry>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(knobs)
}

fn from_pairs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Knob, Entry>, D::Error> {
    Vec::deserialize(deserializer).map(BTreeMap::from_iter)
}
