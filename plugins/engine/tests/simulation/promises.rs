//! The promises that hold at every step, checked against what the model's containers really have.

use std::fmt;

use berth_managers::{CpuPolicy, Grant, Ledger, Qos, Role, Violation};

use crate::daemon::Daemon;
use crate::kubelet::{Pod, Stage};

use crate::runtime::{Phase, Run};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Promise {
    /// The engine's own audit finds nothing.
    SoundLedger,
    OneOwner,
    /// A container starts in its place and free of quotas, or else that is reported.
    FromTheFirstInstruction,
    RunningWorkStaysPut,
    AnswersAreOnDisk,
    NothingLiveIsSwept,
    NothingLeaks,
    OrdinaryPodsStart,
    /// The runtime writes what it has stored at every update, so that must not undo a placement.
    RuntimeKnowsThePlace,
    /// Once the faults have ended, every container has its due.
    Convergence,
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
        self.check(Self::follow_places);
        self.check(|world| world.running_containers());
        self.check(|world| world.ledger());
    }

    pub(crate) fn runs(&self) -> impl Iterator<Item = (&Pod, &Run)> {
        self.pods.iter().flat_map(|pod| pod.runs.iter().map(move |run| (pod, run)))
    }

    /// Whether the container must have exclusive CPUs. An init container that runs again takes what is spare.
    pub(crate) fn is_due(&self, pod: &Pod, index: usize) -> bool {
        let spec = &pod.spec.containers[index];
        let is_pinnable = pod.spec.qos == Qos::Guaranteed && self.host.policy.cpu != CpuPolicy::None;
        is_pinnable && spec.cpu.whole().is_some() && spec.role != Role::Init
    }

    /// Settings or hardware have left shared containers no CPU but those of others.
    pub(crate) fn lacks_pool(&self) -> bool {
        self.connected()
            .is_some_and(|daemon| self.host.cgroups.online.is_subset(daemon.engine.ledger().exclusive_cpus()))
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.connected().is_some_and(|daemon| !daemon.enforcer.is_behind)
    }

    /// A place is gained or changed when the container's cgroup is.
    fn follow_places(&mut self) -> Result<(), Breach> {
        let (is_connected, lacks_pool) = (self.connected().is_some(), self.lacks_pool());
        let settled = self.daemon.as_ref().filter(|_| self.is_settled());
        let settled = settled.map(|Daemon { engine, enforcer, .. }| {
            (&enforcer.goals, engine.allocator().shared_pool(engine.ledger()))
        });
        for run in self.pods.iter_mut().flat_map(|pod| &mut pod.runs) {
            if let Some((goals, pool)) = settled.as_ref().filter(|_| run.phase >= Phase::Started) {
                let goal = goals.get(run.cgroup()).cloned().unwrap_or_default();
                let (id, asked, place) = (&run.container.id, run.container.figures.cpu, &mut run.place);
                let before = (place.cpus.clone(), place.mems.clone());
                ensure!(
                    place.follow(&goal, pool, self.may_conflict),
                    RunningWorkStaysPut,
                    "{id} goes from {before:?} to {goal:?}"
                );
                place.is_cleared = place.cpus.is_some();
                // It started without berth, and was put on a grant from before a resize or a loss of CPUs.
                if place.cpus.as_ref().is_some_and(|cpus| cpus.len() as u64 * 1000 != asked.0) {
                    place.resize(asked);
                }
            }
            run.place.is_cleared &= is_connected && !lacks_pool;
            run.place.is_read_back &= is_connected;
        }
        Ok(())
    }

    /// Whether the place is known just now. One that may change is known only once the cgroups have settled.
    fn is_certain(&self, run: &Run) -> bool {
        run.place.is_fixed() || (self.is_settled() && run.phase >= Phase::Started)
    }

    fn running_containers(&self) -> Result<(), Breach> {
        let cgroups = &self.host.cgroups;
        let running = self.runs().filter(|(_, run)| run.phase >= Phase::Started);
        let running: Vec<_> =
            running.map(|(pod, run)| (pod, run, cgroups.effective_cpus(run.cgroup()))).collect();
        for (pod, run, cpus) in running.iter().filter(|(_, run, _)| self.is_certain(run)) {
            let (id, place, settings) = (&run.container.id, &run.place, cgroups.settings(run.cgroup()));
            let stays = place.mems.is_none() || place.mems == settings.mems;
            ensure!(stays, RunningWorkStaysPut, "{id} has left memory nodes {:?}", place.mems);
            let Some(own) = &place.cpus else { continue };
            ensure!(settings.cpus.as_ref() == Some(own), RunningWorkStaysPut, "{id} has left CPUs {own}");
            if !place.is_cleared {
                continue;
            }
            ensure!(cpus == own, RunningWorkStaysPut, "{id} runs on CPUs {cpus}, not on its own {own}");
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
        let Some(daemon) = self.connected() else { return Ok(()) };
        for violation in daemon.engine.audit() {
            let is_own_doing = matches!(
                violation,
                Violation::HeldTwice(..) | Violation::StrayCharge(..) | Violation::Miscounted
            );
            ensure!(self.may_conflict && !is_own_doing, SoundLedger, "{violation}");
        }
        let ledger = daemon.engine.ledger();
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
