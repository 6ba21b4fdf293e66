//! Wake-up latency: a cap for each CPU that a container runs on.
//!
//! Idle siblings get none. A core sleeps no deeper than its lightest thread, and a sibling that polls would slow it.

use std::collections::{BTreeMap, BTreeSet};

use berth_topology::CpuSet;
use itertools::Itertools;

use super::{Depth, Keeper, Turns, Unmet};
use crate::Goal;
use crate::journal::Records;
use crate::kernel::{Kernel, Knob, Value};
use crate::knobs::{Knobs, Reading};

/// How many CPUs a routine pass reads.
const CPUS_A_TURN: usize = 32;

pub(super) struct WakeLatency {
    knobs: Knobs,
    turns: Turns,
}

impl WakeLatency {
    pub(super) fn new(saved: Records) -> Self {
        Self { knobs: Knobs::new(saved), turns: Turns::default() }
    }
}

impl Keeper for WakeLatency {
    fn pass(&mut self, goal: &Goal, depth: Depth, kernel: &mut dyn Kernel) -> Vec<Unmet> {
        let caps = goal.holders.iter().filter_map(|holder| Some((holder, holder.wishes.max_wake_latency?)));
        let caps = caps.flat_map(|(holder, cap)| holder.running.iter().map(move |cpu| (cpu, cap)));
        // An init container shares CPUs with those after it, whose class may differ. The last of a key counts.
        let caps = caps.sorted_by(|a, b| b.1.cmp(&a.1)).map(|(cpu, cap)| (Knob::ResumeLatency(cpu), cap));
        let caps: BTreeMap<Knob, u32> = caps.collect();
        let capped = |original: &Value, knob: &Knob| match (original, caps.get(knob)) {
            (Value::Latency(own), Some(&cap)) => Value::Latency(Some(own.map_or(cap, |own| own.min(cap)))),
            _ => original.clone(),
        };

        let entries = self.knobs.entries();
        let all: Vec<Knob> = caps.keys().merge(entries.keys()).dedup().cloned().collect();
        let is_set = |knob: &Knob| {
            entries.get(knob).is_some_and(|entry| {
                let value = match &entry.written[..] {
                    [] => &entry.original,
                    [confirmed] => confirmed,
                    _ => return false,
                };
                caps.contains_key(knob) && *value == capped(&entry.original, knob)
            })
        };
        let turn = self.turns.next(&all, if depth == Depth::Routine { CPUS_A_TURN } else { 0 });
        let failed = self.knobs.faults().map(|(knob, ..)| knob);
        let due: BTreeSet<Knob> =
            all.iter().filter(|knob| !is_set(knob)).chain(failed).chain(turn).cloned().collect();
        let readings = self.knobs.read(due, kernel);
        self.knobs.converge(readings, |Reading { knob, original, .. }| capped(original, knob), kernel);
        self.knobs.forget_restored(|knob| !caps.contains_key(knob));
        self.knobs.save(kernel);

        let unmet = self.knobs.faults().map(|(knob, fault, _)| match knob {
            Knob::ResumeLatency(cpu) if caps.contains_key(knob) => {
                Unmet::failed(CpuSet::from_iter([*cpu]), fault)
            }
            _ => Unmet::failed(CpuSet::new(), fault),
        });
        unmet.collect()
    }

    fn is_at_rest(&self) -> bool {
        self.knobs.is_closed()
    }
}
