//! A kernel, a systemd and an irqbalance, with the rules that berth depends on.

use std::collections::{BTreeMap, BTreeSet};

use berth_cgroup::UnitError;
use berth_model::CgroupPath;
use berth_topology::CpuSet;

use crate::Part;
use crate::journal::Records;
use crate::kernel::{Fault, Kernel, Knob, Value};

pub(super) const KUBEPODS: &str = "/kubepods";
pub(super) const MEMBER: &str = "member";

#[derive(Default)]
pub(super) struct Model {
    /// What each knob holds. For irqbalance, the ban that it was last sent.
    pub(super) values: BTreeMap<Knob, Value>,
    /// The `AllowedCPUs` that a reload writes back.
    pub(super) properties: BTreeMap<Knob, Value>,
    /// The ban that irqbalance shows, while that is an older one.
    pub(super) shown_ban: Option<Value>,
    /// The running berth has sent a ban, and so knows what is on its way.
    pub(super) is_ban_known: bool,
    pub(super) managed: BTreeSet<u32>,
    /// The cgroups without a process.
    pub(super) empty: BTreeSet<CgroupPath>,
    pub(super) journals: BTreeMap<Part, Records>,
    /// The part that is at work.
    pub(super) part: Option<Part>,
    pub(super) is_disk_full: bool,
    pub(super) is_systemd_away: bool,
    /// Every value that berth has written.
    pub(super) history: Vec<(Knob, Value)>,
    /// How many changes berth has made, and the one that it dies just before.
    pub(super) changes: usize,
    pub(super) fuse: Option<usize>,
    pub(super) is_dead: bool,
    /// Makes a journal that forgets, to show that the checks would notice.
    pub(super) loses_journals: bool,
}

impl Model {
    pub(super) fn cpus(&self, knob: &Knob) -> CpuSet {
        self.values.get(knob).map(Value::cpus).unwrap_or_default()
    }

    pub(super) fn add_cgroup(&mut self, cgroup: &CgroupPath, cpus: CpuSet) {
        self.values.insert(Knob::Cpuset(cgroup.clone()), Value::Cpus(cpus));
        self.values.entry(Knob::Exclusive(cgroup.clone())).or_insert(Value::Cpus(CpuSet::new()));
        self.values.entry(Knob::Partition(cgroup.clone())).or_insert(Value::Partition(MEMBER.into()));
    }

    pub(super) fn remove_cgroup(&mut self, cgroup: &CgroupPath) {
        for knob in [Knob::Cpuset, Knob::Exclusive, Knob::Partition] {
            self.values.remove(&knob(cgroup.clone()));
        }
    }

    /// Marks as invalid each partition that breaks the kernel's rules.
    pub(super) fn judge_partitions(&mut self) {
        for cgroup in self.cgroups() {
            let (knob, own) = (Knob::Partition(cgroup.clone()), self.cpus(&Knob::Exclusive(cgroup.clone())));
            let is_granted = |above: &str| own.is_subset(&self.cpus(&Knob::Exclusive(above.into())));
            let is_valid = !own.is_empty()
                && is_granted(parent(&cgroup))
                && is_granted(KUBEPODS)
                && self
                    .siblings(&cgroup)
                    .into_iter()
                    .all(|other| !self.cpus(&Knob::Cpuset(other)).intersects(&own));
            if !is_valid && self.values[&knob] != Value::Partition(MEMBER.into()) {
                self.values.insert(knob, Value::Partition("invalid".into()));
            }
        }
    }

    fn cgroups(&self) -> Vec<CgroupPath> {
        let path = |knob: &Knob| if let Knob::Partition(cgroup) = knob { Some(cgroup.clone()) } else { None };
        self.values.keys().filter_map(path).collect()
    }

    fn siblings(&self, cgroup: &CgroupPath) -> Vec<CgroupPath> {
        self.cgroups()
            .into_iter()
            .filter(|other| other != cgroup && parent(other) == parent(cgroup))
            .collect()
    }

    fn change(&mut self) -> Result<(), Fault> {
        self.is_dead |= self.fuse.take_if(|fuse| *fuse == self.changes).is_some();
        self.changes += usize::from(!self.is_dead);
        refuse_if(self.is_dead, "berth is dead")
    }
}

impl Kernel for Model {
    fn irqs(&mut self) -> Result<Vec<Knob>, Fault> {
        Ok(self.values.keys().filter(|knob| matches!(knob, Knob::Irq(_))).cloned().collect())
    }

    fn irqbalance(&mut self) -> Vec<Knob> {
        self.values.keys().filter(|knob| matches!(knob, Knob::IrqbalanceBan(_))).cloned().collect()
    }

    fn host_cpusets(&mut self, kubepods: &CgroupPath) -> Result<Vec<Knob>, Fault> {
        assert_eq!(kubepods.as_str(), KUBEPODS);
        Ok(self.properties.keys().filter(|knob| self.values.contains_key(knob)).cloned().collect())
    }

    fn read(&mut self, knob: &Knob) -> Result<Option<Value>, Fault> {
        let shown =
            self.shown_ban.as_ref().filter(|_| matches!(knob, Knob::IrqbalanceBan(_)) && !self.is_ban_known);
        Ok(self.values.get(knob).map(|value| shown.unwrap_or(value).clone()))
    }

    fn write(&mut self, knob: &Knob, value: &Value) -> Result<(), Fault> {
        self.change()?;
        refuse_if(!self.values.contains_key(knob), "it is gone")?;
        match knob {
            Knob::Irq(number) if self.managed.contains(number) => return Err(Fault::Unmovable),
            Knob::Irq(_) | Knob::DefaultAffinity | Knob::Workqueues | Knob::Cpuset(_) => {
                assert!(!value.cpus().is_empty(), "{knob} is left without a CPU");
            }
            Knob::IrqbalanceBan(_) => {
                self.shown_ban.get_or_insert(self.values[knob].clone());
                self.is_ban_known = true;
            }
            Knob::Exclusive(cgroup) => {
                let clashes = |other: CgroupPath| {
                    let (exclusive, own) =
                        (self.cpus(&Knob::Exclusive(other.clone())), self.cpus(&Knob::Cpuset(other)));
                    exclusive.intersects(&value.cpus())
                        || (exclusive.is_empty() && !own.is_empty() && own.is_subset(&value.cpus()))
                };
                refuse_if(self.siblings(cgroup).into_iter().any(clashes), "EINVAL")?;
            }
            _ => {}
        }
        self.values.insert(knob.clone(), value.clone());
        self.history.push((knob.clone(), value.clone()));
        self.judge_partitions();
        Ok(())
    }

    fn allow_cpus(&mut self, cgroup: &CgroupPath, cpus: &CpuSet) -> Result<(), UnitError> {
        let sent = self.change().and(refuse_if(self.is_systemd_away, "systemd is away"));
        sent.map_err(|fault| UnitError::new(fault.to_string(), false))?;
        let (knob, value) = (Knob::Cpuset(cgroup.clone()), Value::Cpus(cpus.clone()));
        self.values.entry(knob.clone()).and_modify(|file| file.clone_from(&value));
        self.properties.insert(knob, value);
        Ok(())
    }

    fn is_in_flight(&mut self, knob: &Knob) -> bool {
        matches!(knob, Knob::IrqbalanceBan(_)) && self.is_ban_known && self.shown_ban.is_some()
    }

    fn route(&mut self, irq: u32) -> Option<(String, CpuSet)> {
        Some(("queue".into(), self.cpus(&Knob::Irq(irq))))
    }

    fn check_partitions(&mut self, _: &CgroupPath) -> Result<(), Fault> {
        Ok(())
    }

    fn clear_siblings(&mut self, cgroup: &CgroupPath, is_in_the_way: &dyn Fn(&CpuSet) -> bool) {
        for sibling in self.siblings(cgroup) {
            let knob = Knob::Cpuset(sibling.clone());
            if self.empty.contains(&sibling) && is_in_the_way(&self.cpus(&knob)) && self.change().is_ok() {
                self.values.insert(knob, Value::Cpus(CpuSet::new()));
            }
        }
    }

    fn save(&mut self, records: &Records) -> Result<(), Fault> {
        self.change().and(refuse_if(self.is_disk_full && !records.is_empty(), "the disk is full"))?;
        if !self.loses_journals {
            self.journals.insert(self.part.unwrap(), records.clone());
        }
        Ok(())
    }

    fn is_journal_lost(&mut self) -> bool {
        false
    }
}

fn parent(cgroup: &CgroupPath) -> &str {
    cgroup.as_str().rsplit_once('/').unwrap().0
}

fn refuse_if(is_refused: bool, why: &str) -> Result<(), Fault> {
    if is_refused { Err(Fault::Failed(why.into())) } else { Ok(()) }
}
