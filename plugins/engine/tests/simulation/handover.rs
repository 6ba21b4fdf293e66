//! The operator's commands, and the promise that the node has one manager.

use std::mem;

use berth_engine::{Command, CommandError, Done, Event, Mode};
use berth_managers::{CgroupPath, CpuPolicy, MemoryPolicy, PodClasses, Qos, Violation};
use berth_topology::CpuSet;

use crate::cgroups::QOS_CGROUPS;
use crate::node::Part;
use crate::place::Place;
use crate::promises::{Breach, Promise, ensure, grant};
use crate::requests::Request;
use crate::runtime::{Phase, Run};
use crate::world::World;

/// What the operator remembers.
#[derive(Default)]
pub(crate) struct Operator {
    /// The latest command, and whether a handover was midway before it.
    latest: Option<(Command, bool)>,
    /// berth has enforced, and no command has since reported its cpusets cleared.
    pub(crate) has_enforced: bool,
    /// The kubelet's answer has made berth enforce, and no save has recorded that yet.
    pub(crate) is_mode_unsaved: bool,
    /// The state file does not say that berth has set cpusets, since it was lost or the mode was never saved.
    pub(crate) are_cpusets_forgotten: bool,
}

impl World {
    /// A handover is mostly tried as the guide says, with the kubelet stopped.
    pub(crate) fn hand_over(&mut self) -> Option<()> {
        let is_kubelet_stopped = self.node.kubelet.ready_at.is_none();
        (!self.has_classes() && (is_kubelet_stopped || self.rng.u8(..40) == 0)).then_some(())?;
        let is_takeover = self.node.kubelet.files.is_some() == (self.rng.u8(..4) > 0);
        if is_takeover {
            return self.take_over();
        }
        // The kubelet is going to start with the settings in the file, so berth must have those.
        (self.knows_settings() && self.node.policy.cpu != CpuPolicy::None).then_some(())?;
        self.command(Command::Handback { is_kubelet_stopped, kubelet_config: None })
    }

    pub(crate) fn take_over(&mut self) -> Option<()> {
        self.command(Command::Takeover { is_kubelet_stopped: self.node.kubelet.ready_at.is_none() })
    }

    pub(crate) fn is_taking_over(&self) -> bool {
        self.process.requests.is_open(Request::Command)
            && matches!(self.operator.latest, Some((Command::Takeover { .. }, _)))
    }

    pub(crate) fn is_handing_back(&self) -> bool {
        self.process.requests.is_open(Request::Command)
            && matches!(self.operator.latest, Some((Command::Handback { .. }, _)))
    }

    pub(crate) fn release(&mut self) -> Option<()> {
        (!self.node.kubelet.is_midway).then_some(())?;
        self.command(Command::Release)
    }

    pub(crate) fn on_command(&mut self, outcome: Result<Done, CommandError>) {
        self.story.tell(format_args!("    the command: {outcome:?}"));
        self.close(Request::Command);
        let Some((command, was_midway)) = self.operator.latest.take() else { return };
        self.story.count("takeovers", matches!(outcome, Ok(Done::TookOver { .. })));
        self.story.count("handbacks", matches!(outcome, Ok(Done::HandedBack(_))));
        self.story.count("releases", matches!(outcome, Ok(Done::Released)));
        self.story.count("commands failed", outcome.is_err());
        self.node.kubelet.is_midway = match (command, &outcome) {
            (_, Ok(_) | Err(CommandError::KubeletHasNode)) | (Command::Release, _) => false,
            (
                _,
                Err(CommandError::KubeletRunning | CommandError::NotSynchronized | CommandError::PodsUnknown),
            )
            | (Command::Handback { .. }, Err(CommandError::KubeletFiles(_))) => was_midway,
            _ => true,
        };
        match outcome {
            Ok(Done::HandedBack(_) | Done::Released) => {
                self.operator.has_enforced = false;
                self.check(|world| world.has_left());
            }
            Err(CommandError::Unsaved(_) | CommandError::TimedOut(_)) => {
                self.operator.is_mode_unsaved = true;
                // What a takeover has found in the kubelet's files is an adoption that is not saved yet.
                let (held, is_enforcing) =
                    self.view().map(|view| (view.ledger().clone(), view.mode() == Mode::Enforce)).unwrap();
                self.pods.iter_mut().for_each(|pod| {
                    pod.is_being_adopted |= is_enforcing && held.get(&pod.spec.uid).is_some()
                });
            }
            Ok(Done::TookOver { .. }) => self.check(|world| world.mode_is_on_disk(Mode::Enforce)),
            _ => {}
        }
    }

    /// For after each input, with the mode from before it.
    pub(crate) fn one_manager(&mut self, before: Mode) -> Result<(), Breach> {
        let (handed, view) = (mem::take(&mut self.process.enforcer.fresh), self.view().unwrap());
        if view.mode() != before && view.allocator().policy().memory == MemoryPolicy::None {
            // Memory nodes from earlier settings stay in force, but are not recorded without a memory policy.
            self.pods.iter_mut().flat_map(|pod| &mut pod.runs).for_each(|run| run.place.mems = None);
        }
        if (before, self.view().unwrap().mode()) == (Mode::Observe, Mode::Enforce) {
            self.pods.iter_mut().flat_map(|pod| &mut pod.runs).for_each(|run| run.place.take_over());
            self.excuse_parting_pools(!self.is_taking_over());
            self.excuse_overlaps();
            self.excuse_parts_of_cores();
            if self.node.fails(Part::Occupancy) {
                self.excuse_ended_containers();
            }
        }
        let view = self.view().unwrap();
        if view.mode() == Mode::Enforce {
            let is_invited = before == Mode::Enforce || !self.node.kubelet.has_the_node();
            ensure!(is_invited, OneManager, "berth begins to enforce beside a static kubelet");
            self.operator.has_enforced = true;
            self.operator.is_mode_unsaved |= before == Mode::Observe && !self.is_taking_over();
            if self.operator.is_mode_unsaved && self.process.jobs.saving().is_none() {
                self.operator.is_mode_unsaved = self.mode_is_on_disk(Mode::Enforce).is_err();
            }
        } else if before == Mode::Observe {
            for (path, settings) in &handed {
                ensure!(self.operator.has_enforced, OneManager, "an observer sets {path} to {settings:?}");
                let is_container =
                    path.as_str().rsplit('/').next().is_some_and(|name| name.starts_with("run"));
                let is_open = settings.cpus.as_ref() == Some(view.allocator().machine().cpus());
                let clears = (is_container || is_open) && settings.mems.is_none() && !settings.no_quota;
                ensure!(clears, OneManager, "an observer sets {path} to {settings:?}");
            }
            self.story.count("cpusets cleared by an observer", !handed.is_empty());
        }
        Ok(())
    }

    /// Nothing is promised of the pods that run while berth has yet to hear that the kubelet's policies were
    /// turned on. The operator deletes them.
    pub(crate) fn note_two_managers(&mut self) {
        let mode = self.view().map(|view| view.mode());
        let has_two = mode == Some(Mode::Enforce) && self.node.kubelet.has_the_node();
        self.story.count("steps with two managers", has_two);
        for pod in &mut self.pods {
            pod.has_two_managers |= has_two && !pod.runs.is_empty();
            pod.is_admitted &= mode != Some(Mode::Observe) && !has_two;
            if pod.has_two_managers {
                pod.is_ending = true;
                pod.runs.iter_mut().for_each(|run| run.place = Place::default());
            }
        }
    }

    /// Only a takeover that runs to its end widens the cpusets that berth has left on shared containers, and only
    /// of those whose start has been reported.
    pub(crate) fn excuse_parting_pools(&mut self, is_cut_short: bool) {
        let known = self.view().filter(|_| !is_cut_short).into_iter().flat_map(|view| view.running());
        let widened: Vec<_> = known.map(|(_, container)| container.id.clone()).collect();
        for pod in self.pods.iter_mut().filter(|pod| pod.spec.qos != Qos::Guaranteed) {
            let is_left =
                |run: &&mut Run| run.phase >= Phase::Prepared && !widened.contains(&run.container.id);
            for run in pod.runs.iter_mut().filter(is_left) {
                run.place.may_be_narrow |=
                    self.node.cgroups.settings(run.cgroup()).cpus != run.container.settings.cpus;
            }
        }
    }

    /// Without a look at its cgroup, berth adopts a container whose end it has yet to hear of, perhaps in place of
    /// the sibling that has its CPUs now.
    fn excuse_ended_containers(&mut self) {
        let running = self.view().into_iter().flat_map(|view| view.running());
        let ended = running.filter(|(_, known)| self.runs().all(|(_, run)| run.container.id != known.id));
        let uids: Vec<_> = ended.map(|(sandbox, _)| sandbox.uid.clone()).collect();
        self.may_conflict |= !uids.is_empty();
        for pod in self.pods.iter_mut().filter(|pod| uids.contains(&pod.spec.uid)) {
            pod.runs.iter_mut().for_each(|run| run.place = Place::default());
        }
    }

    /// A real kubelet would reject a pod with an odd request when it starts. The model's runs it where its files say.
    fn excuse_parts_of_cores(&mut self) {
        let Some(files) = &self.node.kubelet.files else { return };
        let found = self.node.allocator().audit(files, |_| PodClasses::NONE);
        self.may_conflict |= found.iter().any(|violation| matches!(violation, Violation::PartOfCore(..)));
    }

    /// The kubelet runs an init container again on its old CPUs, even if a sidecar has some of them by now.
    fn excuse_overlaps(&mut self) {
        for pod in &mut self.pods {
            let pins = pod.runs.iter().filter_map(|run| run.place.cpus.as_ref());
            if pins.clone().map(|cpus| cpus.len()).sum::<usize>() > pins.collect::<CpuSet>().len() {
                self.may_conflict = true;
                pod.runs.iter_mut().for_each(|run| run.place = Place::default());
            }
        }
    }

    /// A kubelet that starts puts each container where its files say.
    pub(crate) fn files_have_the_places(&self) -> Result<(), Breach> {
        let Some(files) = &self.node.kubelet.files else { return Ok(()) };
        for (pod, run) in self.runs().filter(|(_, run)| run.place.is_fixed() && run.place.cpus.is_some()) {
            let (id, entry) = (&run.container.id, grant(files, pod, run.index).map(|entry| &entry.cpus));
            ensure!(
                entry == run.place.cpus.as_ref(),
                RunningWorkStaysPut,
                "the kubelet has {id} on {entry:?}"
            );
        }
        Ok(())
    }

    /// An observer that is done has left no parent cgroup restricted.
    pub(crate) fn has_left(&self) -> Result<(), Breach> {
        self.mode_is_on_disk(Mode::Observe)?;
        let (cgroups, view) = (&self.node.cgroups, self.view().unwrap());
        ensure!(view.cgroups().is_empty(), OneManager, "an observer still sets {:?}", view.cgroups());
        // berth forgets the cgroup of an idle pod that the API server does not have.
        let pods = self.pods.iter().filter(|pod| !pod.runs.is_empty() && self.api.has(&pod.spec.uid));
        let pods = pods.map(|pod| pod.sandbox.cgroup.clone());
        for path in QOS_CGROUPS.map(CgroupPath::from).into_iter().chain(pods) {
            let cpus = cgroups.effective_cpus(&path);
            // On cgroup v1 a cpuset is cleared by listing the CPUs that are online then.
            let is_open = (view.allocator().machine().cpus() & &cgroups.steady).is_subset(&cpus);
            ensure!(
                is_open || self.operator.are_cpusets_forgotten,
                OneManager,
                "{path} is left on CPUs {cpus}"
            );
        }
        Ok(())
    }

    fn mode_is_on_disk(&self, mode: Mode) -> Result<(), Breach> {
        ensure!(
            self.modes_after_power_cut().all(|saved| saved == mode),
            AnswersAreOnDisk,
            "{mode:?} is not saved"
        );
        Ok(())
    }

    fn command(&mut self, command: Command) -> Option<()> {
        (self.node.kubelet.is_midway || self.pods.iter().all(|pod| !pod.has_two_managers)).then_some(())?;
        self.open(Request::Command)?;
        self.story.tell(format_args!("the operator asks for {command:?}"));
        let kubelet = &mut self.node.kubelet;
        self.operator.latest = Some((command.clone(), kubelet.is_midway));
        kubelet.is_midway |= kubelet.ready_at.is_none() && !matches!(command, Command::Release);
        self.notify(Event::Command(command))
    }
}
