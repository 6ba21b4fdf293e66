//! Interrupts: each IRQ's affinity, the default for those that appear later, and irqbalance's ban.
//!
//! irqbalance takes up to 20 seconds to obey a ban, so berth moves the IRQs itself, and the ban keeps them away.

use std::collections::BTreeSet;

use berth_topology::CpuSet;

use super::{Cause, Depth, Keeper, Turns, Unmet};
use crate::Goal;
use crate::journal::{Entry, Records};
use crate::kernel::{Fault, Kernel, Knob, Value};
use crate::knobs::{Knobs, Reading};

/// How many known IRQs a routine pass reads, beside any new ones.
const IRQS_A_TURN: usize = 128;

pub(super) struct Interrupts {
    knobs: Knobs,
    turns: Turns,
    /// The IRQs that cannot be moved and are routed to quiet CPUs.
    unmovable: Vec<(Knob, Unmet)>,
}

impl Interrupts {
    pub(super) fn new(saved: Records) -> Self {
        Self { knobs: Knobs::new(saved), turns: Turns::default(), unmovable: Vec::new() }
    }

    /// Returns whether anything was written.
    fn round(&mut self, goal: &Goal, depth: Depth, kernel: &mut dyn Kernel) -> Result<bool, Fault> {
        let (irqs, bans, quiet) = (kernel.irqs()?, kernel.irqbalance(), goal.quiet());
        self.knobs.retain(|knob| {
            *knob == Knob::DefaultAffinity || bans.contains(knob) || irqs.binary_search(knob).is_ok()
        });
        let turn = self.turns.next(&irqs, if depth == Depth::Full { irqs.len() } else { IRQS_A_TURN });
        let new = irqs.iter().filter(|irq| !self.knobs.entries().contains_key(irq));
        let due: BTreeSet<Knob> = new.chain(turn).cloned().collect();

        // A new IRQ is judged against the default that it started with, before anyone's change of that is taken in.
        let default = self.knobs.entries().get(&Knob::DefaultAffinity).cloned();
        let of_irqs = self.knobs.read_heirs(
            due.iter().cloned(),
            |found| inherited(default.as_ref()?, &found.cpus(), goal),
            kernel,
        );
        let mut readings = self.knobs.read([Knob::DefaultAffinity].into_iter().chain(bans), kernel);
        let allowed = |reading: &Reading| match reading.knob {
            Knob::IrqbalanceBan(_) => &goal.online - &reading.original.cpus(),
            _ => reading.original.cpus(),
        };
        let preferred: Vec<CpuSet> = readings.iter().rev().map(allowed).collect();
        readings.extend(of_irqs);

        let want = |Reading { knob, found, original }: &Reading| {
            let original = original.cpus();
            Value::Cpus(match knob {
                Knob::IrqbalanceBan(_) if quiet.is_empty() => original,
                // With every CPU banned, irqbalance would have nowhere to go.
                Knob::IrqbalanceBan(_) if goal.online.is_subset(&(&original | &quiet)) => quiet.clone(),
                Knob::IrqbalanceBan(_) => &original | &quiet,
                // The kernel refuses a mask without an online CPU.
                _ if !original.intersects(&goal.online) => goal.narrow(&found.cpus(), &quiet, &preferred),
                _ => goal.narrow(&original, &quiet, &preferred),
            })
        };
        let has_written = self.knobs.converge(readings, want, kernel);
        self.find_unmovable(&due, &quiet, kernel);
        Ok(has_written)
    }

    fn find_unmovable(&mut self, read: &BTreeSet<Knob>, quiet: &CpuSet, kernel: &mut dyn Kernel) {
        self.unmovable.retain(|(knob, _)| !read.contains(knob) && self.knobs.entries().contains_key(knob));
        for (knob, ..) in
            self.knobs.faults().filter(|(knob, fault, _)| **fault == Fault::Unmovable && read.contains(knob))
        {
            if let Knob::Irq(number) = knob
                && let Some((name, cpus)) = kernel.route(*number).filter(|(_, cpus)| cpus.intersects(quiet))
            {
                let unmet = Unmet {
                    cpus: &cpus & quiet,
                    cause: Cause::Unmovable,
                    reason: format!("{knob} ({name})"),
                };
                self.unmovable.push((knob.clone(), unmet));
            }
        }
        self.unmovable.sort_by(|a, b| a.0.cmp(&b.0));
    }

    /// A second round finds the IRQs that appeared while the default was still narrow.
    fn undo(&mut self, goal: &Goal, kernel: &mut dyn Kernel) -> Result<(), Fault> {
        if !self.knobs.entries().is_empty()
            && self.round(goal, Depth::Full, kernel)?
            && self.round(goal, Depth::Full, kernel)?
        {
            return Ok(());
        }
        let is_changed = |knob: &Knob| self.knobs.entries().contains_key(knob);
        if self.knobs.faults().all(|(knob, fault, _)| *fault == Fault::Unmovable || !is_changed(knob)) {
            let known = self.knobs.entries().keys();
            let in_flight: Vec<Knob> = known.filter(|knob| kernel.is_in_flight(knob)).cloned().collect();
            self.knobs.retain(|knob| in_flight.contains(knob));
        }
        Ok(())
    }
}

impl Keeper for Interrupts {
    fn pass(&mut self, goal: &Goal, depth: Depth, kernel: &mut dyn Kernel) -> Vec<Unmet> {
        let quiet = goal.quiet();
        let outcome = if quiet.is_empty() {
            self.undo(goal, kernel)
        } else {
            self.round(goal, depth, kernel).map(drop)
        };
        self.knobs.save(kernel);
        let crowding = Unmet::of_crowding(goal).into_iter();
        if let Err(fault) = outcome {
            return crowding.chain([Unmet::failed(quiet, &fault)]).collect();
        }
        let failures = self.knobs.faults().filter(|(_, fault, _)| **fault != Fault::Unmovable);
        let failures = failures.map(|(knob, fault, left)| match (knob, left) {
            (Knob::IrqbalanceBan(_), Some(left)) => Unmet::failed(&quiet - &left.cpus(), fault),
            (_, Some(left)) => Unmet::failed(&quiet & &left.cpus(), fault),
            (_, None) => Unmet::failed(quiet.clone(), fault),
        });
        let unmovable = self.unmovable.iter().filter(|_| !quiet.is_empty()).map(|(_, unmet)| unmet.clone());
        crowding.chain(failures).chain(unmovable).collect()
    }

    fn is_at_rest(&self) -> bool {
        self.knobs.is_closed()
    }
}

/// The mask that a new IRQ would have without berth, if it has one that berth's default gives. The kernel takes the
/// default's online CPUs, and of those the ones on the device's NUMA node if there are any.
fn inherited(default: &Entry, found: &CpuSet, goal: &Goal) -> Option<Value> {
    let gives = |scope: &&CpuSet| default.written.iter().any(|mask| &mask.cpus() & scope == *found);
    let scope = [&goal.online].into_iter().chain(&goal.nodes).find(gives)?;
    Some(&default.original.cpus() & scope).filter(|cpus| !cpus.is_empty()).map(Value::Cpus)
}
