//! What a run of a container has been given, as seen from outside berth.

use berth_managers::{CgroupSettings, Grant, MilliCpu};
use berth_topology::{CpuSet, NodeSet};

use crate::classes::Form;

#[derive(Debug, Default)]
pub(crate) struct Place {
    /// The CPUs that it runs on alone, unless it has the pool too.
    pub(crate) cpus: Option<CpuSet>,
    pub(crate) mems: Option<NodeSet>,
    leeway: Leeway,
    /// berth has had its chance to clear the CPUs of others, and has stayed connected since.
    pub(crate) is_cleared: bool,
    /// The same for any container that berth has seen start, with or without `cpus`.
    pub(crate) is_set: bool,
    /// It has run on just its own CPUs.
    pub(crate) has_arrived: bool,
    /// berth has seen the runtime's settings for it since the last update that could be lost.
    pub(crate) is_read_back: bool,
    /// It may be left on a part of the pool.
    pub(crate) may_be_narrow: bool,
    /// The state file that had this place is lost.
    is_forgotten: bool,
}

/// How far a container's CPUs may change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Leeway {
    #[default]
    None,
    /// It was resized or has lost a CPU, and must keep some of what it has.
    Overlap,
    /// It has asked to run shared, has lost all its CPUs, or cannot be recognized on them.
    Any,
}

impl Place {
    /// Only exclusive CPUs come without a quota.
    pub(crate) fn given(settings: &CgroupSettings, form: Form) -> Self {
        let cpus = settings.cpus.clone().filter(|_| settings.no_quota && form != Form::WithPool);
        Self { cpus, mems: settings.mems.clone(), ..Self::default() }
    }

    pub(crate) fn start(&mut self, was_heard: bool, is_cleared: bool) {
        (self.is_cleared, self.is_read_back) = (is_cleared && self.cpus.is_some(), was_heard);
        self.is_set = is_cleared;
    }

    pub(crate) fn resize(&mut self, cpu: MilliCpu) {
        self.allow(if cpu.whole().is_some() { Leeway::Overlap } else { Leeway::Any });
    }

    pub(crate) fn hotplug(&mut self, online: &CpuSet) {
        (self.is_cleared, self.is_set) = (false, false);
        match &self.cpus {
            Some(cpus) if cpus.is_subset(online) => {}
            // After a resize, the CPU may have been all that it had left.
            Some(cpus) if !cpus.intersects(online) || self.leeway > Leeway::None => self.allow(Leeway::Any),
            _ => self.allow(Leeway::Overlap),
        }
    }

    /// It may be an idle sibling.
    pub(crate) fn lose_a_cpu(&mut self) {
        self.allow(Leeway::Overlap);
    }

    /// Without the state file, only what the runtime has `stored` can be found again.
    pub(crate) fn forget(&mut self, stored: &CgroupSettings) {
        self.is_forgotten = true;
        let is_stored = self.mems == stored.mems && (self.cpus.is_none() || self.cpus == stored.cpus);
        self.allow(if is_stored { self.leeway } else { Leeway::Any });
    }

    /// It is due exclusive CPUs. berth adopts no memory nodes without those, so only the state file could keep them.
    pub(crate) fn require_cpus(&mut self) {
        if self.is_forgotten && self.cpus.is_none() {
            self.mems = None;
        }
    }

    /// An observer's ledger knows a container only on as many CPUs as it requests.
    pub(crate) fn take_over(&mut self) {
        self.allow(if self.leeway > Leeway::None { Leeway::Any } else { Leeway::None });
    }

    /// The next manager is free to place it anew.
    pub(crate) fn let_go(&mut self) {
        self.is_forgotten = true;
        self.allow(Leeway::Any);
    }

    /// Takes on settings that the container's cgroup has been given, and returns whether it was free to.
    pub(crate) fn follow(
        &mut self,
        settings: &CgroupSettings,
        form: Form,
        pool: &CpuSet,
        may_conflict: bool,
    ) -> bool {
        let Self { cpus, mems, .. } = Self::given(settings, form);
        let looks_shared = self.is_forgotten && self.cpus.as_ref().is_none_or(|own| pool.is_subset(own));
        let keeps_cpus = looks_shared || self.may_go_to(cpus.as_ref());
        // The kernel keeps the memory nodes, but berth adopts them only as far as the present settings allow.
        let is_lost = (may_conflict && (mems.is_none() || looks_shared))
            || (self.is_forgotten && (self.leeway == Leeway::Any || form == Form::WithPool));
        let keeps_mems = self.mems.is_none() || self.mems == mems || is_lost;
        (self.cpus, self.mems) = (cpus, mems);
        keeps_cpus && keeps_mems
    }

    /// Takes on the CPUs that a resize is answered with, and returns whether it was free to.
    pub(crate) fn resize_to(&mut self, cpus: CpuSet) -> bool {
        let is_allowed = self.may_go_to(Some(&cpus));
        self.cpus = Some(cpus);
        is_allowed
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.leeway == Leeway::None && !self.is_forgotten
    }

    /// Whether `grant` covers this place. It can be larger during a resize, or have offline CPUs.
    pub(crate) fn is_in(&self, grant: Option<&Grant>) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| grant.is_some_and(|grant| cpus.is_subset(&grant.cpus)))
            && self.mems.as_ref().is_none_or(|mems| grant.is_some_and(|grant| grant.mems == *mems))
    }

    fn may_go_to(&self, cpus: Option<&CpuSet>) -> bool {
        match (&self.cpus, self.leeway) {
            (None, _) | (_, Leeway::Any) => true,
            (Some(own), Leeway::Overlap) => cpus.is_some_and(|cpus| cpus.intersects(own)),
            (Some(own), Leeway::None) => cpus == Some(own),
        }
    }

    fn allow(&mut self, leeway: Leeway) {
        let is_unrecognizable = self.is_forgotten && leeway > Leeway::None;
        self.leeway = if is_unrecognizable { Leeway::Any } else { self.leeway.max(leeway) };
    }
}
