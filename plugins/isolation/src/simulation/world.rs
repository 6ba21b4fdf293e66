//! Pods, devices and an admin around the real parts, and what must hold of the model.

use std::collections::BTreeMap;

use berth_model::CgroupPath;
use berth_topology::{CpuId, CpuSet};
use fastrand::Rng;

use super::model::{KUBEPODS, MEMBER, Model};
use crate::kernel::{Knob, Value};
use crate::parts::{Depth, Keeper, keeper};
use crate::{Cause, Goal, Holder, Part, Partition, Wishes};

const CPUS: u16 = 8;

pub(super) struct World {
    pub(super) model: Model,
    /// What each knob would hold if there were no berth.
    truth: BTreeMap<Knob, Value>,
    holders: Vec<Holder>,
    /// The cgroups of what has ended, until they are removed.
    remains: Vec<CgroupPath>,
    /// Each part, and the goal of its latest pass. Empty while berth is down.
    berth: Vec<(Part, Box<dyn Keeper>, Option<Goal>)>,
    rng: Rng,
    serial: u32,
}

impl World {
    pub(super) fn new(seed: u64, model: Model) -> Self {
        let (truth, rng) = (BTreeMap::new(), Rng::with_seed(seed));
        let mut world = Self {
            model,
            truth,
            holders: Vec::new(),
            remains: Vec::new(),
            berth: Vec::new(),
            rng,
            serial: 0,
        };
        for knob in [
            Knob::DefaultAffinity,
            Knob::Workqueues,
            Knob::Cpuset("/system".into()),
            Knob::Cpuset("/user".into()),
        ] {
            world.set(knob, Value::Cpus(all()));
        }
        all().iter().for_each(|cpu| world.set(Knob::ResumeLatency(cpu), Value::Latency(None)));
        world.model.add_cgroup(&KUBEPODS.into(), CpuSet::new());
        (0..3).for_each(|_| world.add_irq());
        world.restart_irqbalance();
        world
    }

    /// One thing happens, and berth as a rule gets to look.
    pub(super) fn step(&mut self) -> Result<(), String> {
        match self.rng.u8(..21) {
            0..5 => self.add_pod(),
            5..7 => self.remove_pod(),
            7..9 => self.replace_container(),
            9 => self.resize(),
            10 => self.add_irq(),
            11..14 => self.meddle(),
            14 => self.restart_irqbalance(),
            15 => self.model.shown_ban = None,
            16 => self.model.values.extend(self.model.properties.clone()),
            17 => self.model.is_disk_full = !self.model.is_disk_full && self.rng.bool(),
            18 => self.model.is_systemd_away = !self.model.is_systemd_away && self.rng.bool(),
            19 => self.stop_unit(),
            _ => self.remove_remains(),
        }
        if self.rng.u8(..4) > 0 { self.run_berth() } else { Ok(()) }
    }

    /// All pods go and all faults end. Everything must then be as if there had been no berth.
    pub(super) fn finish(mut self) -> Result<usize, String> {
        (self.model.is_disk_full, self.model.is_systemd_away) = (false, false);
        // As at an uninstall, the containers and their cgroups stay.
        self.holders.clear();
        for _ in 0..4 {
            self.run_berth()?;
            self.model.shown_ban = None;
        }
        let Model { values, properties, journals, changes, .. } = &self.model;
        for (knob, value) in values.iter().chain(properties) {
            let expected = match knob {
                Knob::Exclusive(_) => &Value::Cpus(CpuSet::new()),
                Knob::Partition(_) => &Value::Partition(MEMBER.into()),
                _ => self.truth.get(knob).unwrap_or(value),
            };
            ensure(value == expected, || format!("{knob} is left with {value}, and not {expected}"))?;
        }
        let is_at_rest = self.berth.iter().all(|(_, keeper, _)| keeper.is_at_rest());
        ensure(is_at_rest && journals.values().all(|it| it.is_empty()), || format!("{journals:?} is left"))?;
        Ok(*changes)
    }

    fn run_berth(&mut self) -> Result<(), String> {
        if self.berth.is_empty() {
            let saved = |part| self.model.journals.get(&part).cloned().unwrap_or_default();
            self.berth = Part::ALL.map(|part| (part, keeper(part, saved(part)), None)).into();
            (self.model.is_dead, self.model.is_ban_known) = (false, false);
        }
        let (goal, mut unmet) = (self.goal(), Vec::new());
        for (part, keeper, last) in &mut self.berth {
            let (goal, model) = (goal.of(*part), &mut self.model);
            model.part = Some(*part);
            if last.replace(goal.clone()).as_ref() != Some(&goal) {
                keeper.pass(&goal, Depth::Full, model);
            }
            let lacks = keeper.pass(&goal, Depth::Routine, model).into_iter();
            unmet.extend(lacks.filter(|it| it.cause != Cause::Unmovable).map(|it| (*part, it)));
        }
        if self.model.is_dead {
            self.berth.clear();
            return Ok(());
        }
        let has_faults = self.model.is_disk_full || self.model.is_systemd_away;
        ensure(has_faults || unmet.is_empty(), || format!("with no fault, berth lacks {unmet:?}"))?;
        for holder in &self.holders {
            let is_claimed =
                |part: &Part| !unmet.iter().any(|(of, it)| of == part && it.cpus.intersects(&holder.held));
            holder.wishes.parts().filter(is_claimed).try_for_each(|part| self.check(holder, part))?;
        }
        if has_faults { Ok(()) } else { self.check_rest(&goal) }
    }

    /// What berth says is in force, is.
    fn check(&self, holder: &Holder, part: Part) -> Result<(), String> {
        let cgroup = holder.cgroup.as_ref();
        for (knob, value) in &self.model.values {
            let holds = match (part, knob) {
                (Part::Interrupts, Knob::Irq(number)) if self.model.managed.contains(number) => true,
                (Part::Interrupts, Knob::Irq(_) | Knob::DefaultAffinity)
                | (Part::HostProcesses, Knob::Workqueues) => !value.cpus().intersects(&holder.held),
                (Part::HostProcesses, _) if self.model.properties.contains_key(knob) => {
                    !value.cpus().intersects(&holder.held)
                }
                (Part::Interrupts, Knob::IrqbalanceBan(_)) => holder.held.is_subset(&value.cpus()),
                (Part::WakeLatency, Knob::ResumeLatency(cpu)) if holder.running.contains(*cpu) => {
                    matches!(value, Value::Latency(cap @ Some(_)) if *cap <= holder.wishes.max_wake_latency)
                }
                (Part::Partition, Knob::Exclusive(own)) if Some(own) == cgroup => {
                    value.cpus() == holder.running
                }
                (Part::Partition, Knob::Partition(own)) if Some(own) == cgroup => {
                    Some(value.to_string().as_str()) == holder.wishes.partition.map(Partition::name)
                }
                _ => true,
            };
            ensure(holds, || format!("{holder:?} is said to have {part}, and {knob} is {value}"))?;
        }
        Ok(())
    }

    /// A reload would change nothing, and nobody has lost more than the quiet CPUs.
    fn check_rest(&self, goal: &Goal) -> Result<(), String> {
        for (knob, property) in &self.model.properties {
            let is_kept = self.model.values.get(knob).is_none_or(|file| file == property);
            ensure(is_kept, || format!("a reload would give {knob} {property}"))?;
        }
        for (knob, truth) in &self.truth {
            let (truth, found) = (truth.cpus(), self.model.cpus(knob));
            let holds = match knob {
                Knob::Irq(number) if self.model.managed.contains(number) => found == truth,
                _ if !self.model.values.contains_key(knob) => true,
                Knob::IrqbalanceBan(_) => found.is_subset(&(&truth | &goal.held())),
                _ if truth.is_subset(&goal.held()) => true,
                _ => (&truth - &goal.held()).is_subset(&found) && found.is_subset(&truth),
            };
            ensure(holds, || format!("{knob} has {found} for {truth}, while {} are held", goal.held()))?;
        }
        Ok(())
    }

    fn goal(&self) -> Goal {
        let unbalanced = self.holders.iter().filter(|it| it.wishes.partition == Some(Partition::Isolated));
        Goal {
            online: all(),
            pool: self.pool(),
            isolated: CpuSet::new(),
            nodes: vec![node(0), node(1)],
            holders: self.holders.clone(),
            unbalanced: unbalanced.map(|holder| &holder.running).collect(),
        }
    }

    fn pool(&self) -> CpuSet {
        &all() - &self.holders.iter().map(|holder| &holder.held).collect()
    }

    fn free_cpus(&mut self) -> CpuSet {
        let count = self.rng.usize(1..=2);
        self.rng.choose_multiple(self.pool().iter().skip(1), count).into_iter().collect()
    }

    fn add_pod(&mut self) {
        let (held, rng) = (self.free_cpus(), &mut self.rng);
        let wishes = Wishes {
            host_processes: rng.bool(),
            interrupts: rng.u8(..4) > 0,
            partition: rng.choice([None, Some(Partition::Root), Some(Partition::Isolated)]).unwrap(),
            max_wake_latency: rng.choice([None, Some(0), Some(20)]).unwrap(),
        };
        if !held.is_empty() {
            let pod = self.name(KUBEPODS);
            self.holders.push(Holder::new(held, pod, wishes));
            self.start(self.holders.len() - 1);
        }
    }

    fn start(&mut self, at: usize) {
        let cgroup = self.name(self.holders[at].pod.clone().as_str());
        self.holders[at].cgroup = Some(cgroup);
        self.set_cpusets(at);
    }

    fn set_cpusets(&mut self, at: usize) {
        let Holder { pod, cgroup, running, .. } = &self.holders[at];
        [pod].into_iter().chain(cgroup).for_each(|cgroup| self.model.add_cgroup(cgroup, running.clone()));
    }

    fn remove_pod(&mut self) {
        if let Some(at) = self.rng.choice(0..self.holders.len()) {
            let Holder { pod, cgroup, .. } = self.holders.remove(at);
            cgroup.into_iter().chain([pod]).for_each(|cgroup| self.end(cgroup));
        }
    }

    /// A restart, or an init container's successor.
    fn replace_container(&mut self) {
        if let Some(at) = self.rng.choice(0..self.holders.len()) {
            let ended = self.holders[at].cgroup.take().unwrap();
            self.end(ended);
            self.start(at);
        }
    }

    fn resize(&mut self) {
        let (more, Some(at)) = (self.free_cpus(), self.rng.choice(0..self.holders.len())) else { return };
        let Holder { held, running, .. } = &mut self.holders[at];
        *held = if held.len() > 1 { held.iter().skip(1).collect() } else { &*held | &more };
        *running = held.clone();
        self.set_cpusets(at);
    }

    fn end(&mut self, cgroup: CgroupPath) {
        self.model.empty.insert(cgroup.clone());
        self.remains.push(cgroup);
        if self.rng.bool() {
            self.remove_remains();
        }
    }

    fn remove_remains(&mut self) {
        self.remains.drain(..).for_each(|cgroup| self.model.remove_cgroup(&cgroup));
    }

    /// A reload stands for its next start. berth reads no property, so it could not see an admin's on a stopped unit.
    fn stop_unit(&mut self) {
        let (cgroup, knob) = (CgroupPath::from("/user"), Knob::Cpuset("/user".into()));
        let owed = self.model.journals.get(&Part::HostProcesses).and_then(|it| it.units.get(&cgroup));
        if owed.is_none_or(|unit| unit.original == self.truth[&knob]) {
            self.model.values.remove(&knob);
        }
    }

    fn add_irq(&mut self) {
        self.serial += 1;
        let knob = Knob::Irq(self.serial);
        if self.rng.u8(..4) == 0 {
            self.model.managed.insert(self.serial);
            let cpu = CpuId(self.rng.u16(..CPUS));
            let cpus = Value::Cpus([cpu].into_iter().collect());
            if !self.is_like_a_new_irq(&cpus, &[&all(), &node(0), &node(1)]) {
                self.set(knob, cpus);
            }
        } else {
            let (truth, default) =
                (self.truth[&Knob::DefaultAffinity].cpus(), self.model.cpus(&Knob::DefaultAffinity));
            let node = node(self.rng.u16(..2));
            // Where a device's node makes no difference to its mask, berth cannot tell that it has one.
            let near = &default & &node;
            let has_node = !near.is_empty()
                && near.is_subset(&truth)
                && !self.is_like_a_new_irq(&Value::Cpus(near), &[&all()]);
            let scope = if has_node && self.rng.bool() { node } else { all() };
            // Nor can it tell the admin's new default from an earlier one of its own that gives the same mask.
            let mask = Value::Cpus(&default & &scope);
            let known = self
                .model
                .journals
                .get(&Part::Interrupts)
                .and_then(|it| it.knobs.get(&Knob::DefaultAffinity));
            let is_unseen = known.is_some_and(|known| known.original.cpus() != truth);
            if !(is_unseen && self.is_like_a_new_irq(&mask, &[&all(), &self::node(0), &self::node(1)])) {
                self.truth.insert(knob.clone(), Value::Cpus(&truth & &scope));
                self.model.values.insert(knob, mask);
            }
        }
    }

    fn restart_irqbalance(&mut self) {
        let is_other = |knob: &Knob| !matches!(knob, Knob::IrqbalanceBan(_));
        self.truth.retain(|knob, _| is_other(knob));
        self.model.values.retain(|knob, _| is_other(knob));
        self.model.shown_ban = None;
        let (socket, ban) = (self.name("").to_string(), self.rng.choice(["", "7"]).unwrap());
        self.set(Knob::IrqbalanceBan(socket), Value::Cpus(ban.parse().unwrap()));
    }

    /// The admin changes a setting. A value that berth itself has written there could not be told from berth's.
    fn meddle(&mut self) {
        let knob = self.rng.choice(self.truth.keys()).unwrap().clone();
        let cpus = (0..self.rng.u8(1..6)).map(|_| CpuId(self.rng.u16(..CPUS))).collect();
        let value = match &knob {
            Knob::Irq(number) if self.model.managed.contains(number) => return,
            Knob::IrqbalanceBan(_) => return,
            Knob::ResumeLatency(_) => Value::Latency(self.rng.choice([None, Some(10), Some(50)]).unwrap()),
            _ => Value::Cpus(cpus),
        };
        let is_like_a_new_irq =
            matches!(knob, Knob::Irq(_)) && self.is_like_a_new_irq(&value, &[&all(), &node(0), &node(1)]);
        if !self.berths(&knob).contains(&&value) && !is_like_a_new_irq {
            self.set(knob, value);
        }
    }

    /// What berth has written there, or was about to.
    fn berths(&self, knob: &Knob) -> Vec<&Value> {
        let entries = self.model.journals.values().filter_map(|records| records.knobs.get(knob));
        let written = self.model.history.iter().filter(|(other, _)| other == knob).map(|(_, value)| value);
        written.chain(entries.flat_map(|entry| &entry.written)).collect()
    }

    fn is_like_a_new_irq(&self, mask: &Value, scopes: &[&CpuSet]) -> bool {
        let gives = |default: &Value| scopes.iter().any(|scope| &default.cpus() & scope == mask.cpus());
        self.berths(&Knob::DefaultAffinity).into_iter().any(gives)
    }

    fn set(&mut self, knob: Knob, value: Value) {
        if matches!(knob, Knob::Cpuset(_)) {
            self.model.properties.insert(knob.clone(), value.clone());
        }
        self.model.values.insert(knob.clone(), value.clone());
        self.truth.insert(knob, value);
    }

    fn name(&mut self, parent: &str) -> CgroupPath {
        self.serial += 1;
        format!("{parent}/{}", self.serial).as_str().into()
    }
}

fn all() -> CpuSet {
    (0..CPUS).map(CpuId).collect()
}

fn node(number: u16) -> CpuSet {
    (0..CPUS / 2).map(|cpu| CpuId(number * CPUS / 2 + cpu)).collect()
}

fn ensure(holds: bool, why: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(why()) }
}
