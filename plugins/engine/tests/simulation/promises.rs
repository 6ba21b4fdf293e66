//! The promises that hold at every step, checked against what the model's containers really have.

use std::fmt;

use berth_managers::{CpuPolicy, Grant, Ledger, Qos, Role, Violation};

use crate::classes::Form;
use crate::kubelet::{Pod, Stage};
use crate::runtime::{Phase, Run};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Promise {
    /// The controller's own audit finds nothing.
    SoundLedger,
    OneOwner,
    /// A container starts in its place and free of quotas, or else that is reported.
    FromTheFirstInstruction,
    /// In strict mode.
    NothingStartsUnpinned,
    PodsKeepTheirTurn,
    NoPodStarves,
    RunningWorkStaysPut,
    AnswersAreOnDisk,
    NothingLiveIsSwept,
    NothingLeaks,
    OrdinaryPodsStart,
    /// The runtime writes what it has stored at every update, so that must not undo a placement.
    RuntimeKnowsThePlace,
    /// Once the faults have ended, every container has its due.
    Convergence,
    /// An observer changes nothing, but clears what it has set.
    OneManager,
    DevicesAreNear,
    /// A container has what its class gives it, and nothing else.
    ClassesAreKept,
    /// A throttle is on disk before it is imposed, and outlasts neither its time nor a restart.
    ThrottlesEnd,
    UnpinnedIsTold,
    RepliesAreInTime,
    OnlyGrantsWaitForTheDisk,
    /// A burst of deletions costs one sweep and one save.
    BurstsAreCheap,
    /// Each command, throttle request and device question is answered once.
    OneAnswerEach,
    /// Saves do not overlap, and neither do jobs on the kubelet's files.
    OneJobAtATime,
    NoBusyLoop,
    /// The changes that the host was handed add up to the settings that a full recomputation gives.
    ChangesAddUp,
    NoPanic,
}

pub(crate) struct Breach {
    pub(crate) promise: Promise,
    pub(crate) how: String,
}

/// Returns a breach of `promise` unless `holds`.
macro_rules! ensure {
    ($holds:expr, $promise:ident, $($how:tt)+) => {
        if !$holds {
            return Err(Breach { promise: Promise::$promise, how: format!($($how)+) });
        }
    };
}
pub(crate) use ensure;

impl World {
    /// Keeps the first breach, for the end of the step.
    pub(crate) fn check(&mut self, check: impl FnOnce(&mut Self) -> Result<(), Breach>) {
        self.breach = self.breach.take().or_else(|| check(self).err());
    }

    pub(crate) fn check_step(&mut self) {
        self.note_two_managers();
        self.check(Self::follow_places);
        self.check(Self::unpinned_runs_are_told);
        self.check(|world| world.running_containers());
        self.check(|world| world.ledger());
        self.check(Self::classes_are_kept);
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = (&Pod, &Run)> {
        self.pods.iter().flat_map(|pod| pod.runs.iter().map(move |run| (pod, run)))
    }

    /// Whether the container must have exclusive CPUs. An init container that runs again takes what is spare.
    pub(crate) fn is_due(&self, pod: &Pod, index: usize) -> bool {
        let spec = &pod.spec.containers[index];
        let is_pinnable = pod.spec.qos == Qos::Guaranteed
            && self.view().unwrap().allocator().policy().cpu != CpuPolicy::None;
        let is_pinnable = is_pinnable && pod.form(&spec.name) != Form::OptedOut;
        is_pinnable && spec.cpu.whole().is_some() && spec.role != Role::Init
    }

    /// Settings or hardware have left shared containers no CPU but those of others.
    pub(crate) fn lacks_pool(&self) -> bool {
        self.managing().is_some_and(|view| self.node.cgroups.online.is_subset(view.ledger().exclusive_cpus()))
    }

    /// berth has taken in the latest change of the online CPUs.
    pub(crate) fn knows_machine(&self) -> bool {
        self.view().is_some_and(|view| *view.allocator().machine().cpus() == self.node.cgroups.online)
    }

    /// The same for the settings too, with no reload under way.
    pub(crate) fn knows_settings(&self) -> bool {
        self.knows_machine() && self.process.loaded == self.node.sources() && !self.process.is_reloading
    }

    pub(crate) fn is_settled(&self) -> bool {
        let enforcer = &self.process.enforcer;
        let is_behind =
            enforcer.is_behind || enforcer.online != self.node.cgroups.online || self.is_taking_over();
        self.managing().is_some() && !is_behind && self.knows_machine()
    }

    /// A place is gained or changed when the container's cgroup is.
    fn follow_places(&mut self) -> Result<(), Breach> {
        let (is_managing, lacks_pool) = (self.managing().is_some(), self.lacks_pool());
        let pool =
            self.view().filter(|_| self.is_settled()).map(|view| view.allocator().shared_pool(view.ledger()));
        let forms: Vec<Form> = self.runs().map(|(pod, run)| pod.form(&run.container.name)).collect();
        let pins_cpus = self.view().is_some_and(|view| view.allocator().policy().cpu != CpuPolicy::None);
        let threads = self.node.hardware.cores()[0].cpus.len();
        for (run, form) in self.pods.iter_mut().flat_map(|pod| &mut pod.runs).zip(forms) {
            if let Some(pool) = pool.as_ref().filter(|_| run.phase >= Phase::Started) {
                let desired = self.process.enforcer.desired.get(run.cgroup()).cloned().unwrap_or_default();
                let (id, asked, place) = (&run.container.id, run.container.figures.cpu, &mut run.place);
                if pins_cpus && form != Form::OptedOut && asked.whole().is_some() {
                    place.require_cpus();
                }
                let before = (place.cpus.clone(), place.mems.clone());
                ensure!(
                    place.follow(&desired, form, pool, self.may_conflict),
                    RunningWorkStaysPut,
                    "{id} goes from {before:?} to {desired:?}"
                );
                (place.is_cleared, place.is_set) = (place.cpus.is_some(), true);
                // It started without berth, and was put on a grant from before a resize or a loss of CPUs.
                let held_for_each = if form == Form::IdleSiblings { threads } else { 1 };
                if place
                    .cpus
                    .as_ref()
                    .is_some_and(|cpus| (cpus.len() * held_for_each) as u64 * 1000 != asked.0)
                {
                    place.resize(asked);
                }
            }
            run.place.is_cleared &= is_managing && !lacks_pool;
            run.place.is_set &= is_managing && !lacks_pool;
            run.place.is_read_back &= is_managing;
            run.place.has_arrived = run.place.has_arrived
                || (run.phase >= Phase::Started
                    && run
                        .place
                        .cpus
                        .as_ref()
                        .is_some_and(|own| *own == self.node.cgroups.effective_cpus(run.cgroup())));
        }
        Ok(())
    }

    /// Whether the place is known just now. One that may change is known only once the cgroups have settled.
    fn is_certain(&self, run: &Run) -> bool {
        run.place.is_fixed() || (self.is_settled() && run.phase >= Phase::Started)
    }

    fn running_containers(&self) -> Result<(), Breach> {
        let cgroups = &self.node.cgroups;
        let running = self.runs().filter(|(_, run)| run.phase >= Phase::Started);
        let running: Vec<_> =
            running.map(|(pod, run)| (pod, run, cgroups.effective_cpus(run.cgroup()))).collect();
        for (pod, run, cpus) in running.iter().filter(|(_, run, _)| self.is_certain(run)) {
            let (id, place, settings) = (&run.container.id, &run.place, cgroups.settings(run.cgroup()));
            let stays = place.mems.is_none() || place.mems == settings.mems;
            ensure!(stays, RunningWorkStaysPut, "{id} has left memory nodes {:?}", place.mems);
            let Some(own) = &place.cpus else { continue };
            ensure!(settings.cpus.as_ref() == Some(own), RunningWorkStaysPut, "{id} has left CPUs {own}");
            // With or without berth, and across a handover.
            let must_stay = place.is_cleared || (place.has_arrived && place.is_fixed());
            ensure!(
                cpus == own || !must_stay,
                RunningWorkStaysPut,
                "{id} runs on CPUs {cpus}, not on its own {own}"
            );
            if !place.is_cleared {
                continue;
            }
            // The kubelet writes the pod's quota in a resize, and berth undoes that only at its next look.
            let is_pod_free = pod.was_resized_unseen || cgroups.settings(&pod.sandbox.cgroup).no_quota;
            ensure!(settings.no_quota && is_pod_free, FromTheFirstInstruction, "{id} or its pod has a quota");
            for (_, other, cpus) in running.iter().filter(|(_, other, _)| other.container.id != *id) {
                let other = &other.container.id;
                ensure!(!cpus.intersects(own), OneOwner, "{id} owns CPUs {own}, and {other} runs on {cpus}");
            }
        }
        Ok(())
    }

    fn ledger(&self) -> Result<(), Breach> {
        let Some(view) = self.managing() else { return Ok(()) };
        for violation in view.audit() {
            let is_own_doing = matches!(
                violation,
                Violation::HeldTwice(..) | Violation::StrayCharge(..) | Violation::Miscounted
            );
            ensure!(self.may_conflict && !is_own_doing, SoundLedger, "{violation}");
        }
        let ledger = view.ledger();
        for (pod, run) in self.runs().filter(|(_, run)| self.is_certain(run)) {
            let (id, grant) = (&run.container.id, grant(ledger, pod, run.index));
            ensure!(
                run.place.is_in(grant),
                NothingLiveIsSwept,
                "{id} is {:?}, and holds {grant:?}",
                run.phase
            );
        }
        for pod in
            self.pods.iter().filter(|pod| pod.is_admitted && !pod.is_unsaved && pod.stage != Stage::Finished)
        {
            let uid = &pod.spec.uid;
            let is_wanted = pod.sandbox.is_static || self.api.has(uid);
            ensure!(!is_wanted || ledger.get(uid).is_some(), NothingLiveIsSwept, "{uid} was freed");
        }
        Ok(())
    }
}

pub(crate) fn grant<'a>(ledger: &'a Ledger, pod: &Pod, index: usize) -> Option<&'a Grant> {
    ledger.get(&pod.spec.uid)?.grant(&pod.spec.containers[index].name)
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "broken promise {:?}: {}", self.promise, self.how)
    }
}
