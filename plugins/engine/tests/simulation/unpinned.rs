//! No unpinned run goes untold: it gets a notice, is listed while it lasts, and counts once if berth missed it.

use std::time::{Duration, Instant};

use berth_engine::{Container, Mode, Notice, PodNotice, Sandbox};
use berth_managers::{ContainerId, ContainerName, CpuPolicy, Grant, PodUid, Qos};

use crate::classes::Form;
use crate::promises::{Breach, Promise, ensure, grant};
use crate::requests::Request;
use crate::world::World;

/// berth may wait out a broken watch or a stalled disk, and then an upkeep, before it tells.
const TELLING_TIMEOUT: Duration = Duration::from_secs(20);

/// The runs of Guaranteed pods that the runtime has shown to this daemon, oldest first.
#[derive(Default)]
pub(crate) struct Shown {
    runs: Vec<Run>,
    /// Since when nothing has given berth a reason to hold its notices back.
    free_since: Option<Instant>,
}

struct Run {
    id: ContainerId,
    pod: PodUid,
    name: ContainerName,
    /// The runtime's latest list had it, or it has been shown since.
    is_known: bool,
    /// A list has lacked it, so berth has forgotten what it told.
    is_forgotten: bool,
    /// The runtime has berth's answer to its creation.
    was_answered: bool,
    /// Since when berth can know that it should have exclusive CPUs and was not given any.
    unpinned_since: Option<Instant>,
    is_told: bool,
    missed: Missed,
}

/// Whether a run is to be counted as missed when it is told.
#[derive(Clone, Copy, PartialEq)]
enum Missed {
    No,
    /// berth did not see it created, but it lacks no CPUs, or did not from the start.
    Perhaps,
    Yes,
    Counted,
}

impl Shown {
    /// The runtime is about to list all that it has.
    pub(crate) fn start_over(&mut self) {
        self.runs.iter_mut().for_each(|run| run.is_known = false);
    }

    /// The list is complete.
    pub(crate) fn forget_the_rest(&mut self) {
        self.runs.iter_mut().for_each(|run| run.is_forgotten = !run.is_known);
    }

    /// A run is owed no notice, since it never ran or has asked for another size.
    pub(crate) fn excuse(&mut self, id: &ContainerId) {
        if let Some(run) = self.find(id) {
            run.excuse();
        }
    }

    pub(crate) fn knows(&self, id: &ContainerId) -> bool {
        self.runs.iter().any(|run| run.id == *id && run.is_known)
    }

    pub(crate) fn hold_back(&mut self) {
        self.free_since = None;
    }

    fn find(&mut self, id: &ContainerId) -> Option<&mut Run> {
        self.runs.iter_mut().rfind(|run| run.id == *id)
    }
}

impl Run {
    fn is_owed(&self) -> bool {
        self.unpinned_since.is_some() && !self.is_told
    }

    fn excuse(&mut self) {
        self.unpinned_since = None;
        self.missed = if self.missed == Missed::Yes { Missed::Perhaps } else { self.missed };
    }
}

impl World {
    /// berth is about to be asked about a creation.
    pub(crate) fn show_creation(&mut self, sandbox: &Sandbox, container: &Container) {
        if sandbox.qos == Qos::Guaranteed && self.connected().is_some() {
            self.process.shown.runs.push(Run {
                id: container.id.clone(),
                pod: sandbox.uid.clone(),
                name: container.name.clone(),
                is_known: true,
                is_forgotten: false,
                was_answered: false,
                unpinned_since: None,
                is_told: false,
                missed: Missed::No,
            });
        }
    }

    /// The runtime has the answer, and has laid it over `container`.
    pub(crate) fn show_answer(&mut self, pod: &PodUid, container: &Container) {
        let since = self.lacks_cpus(pod, container).then_some(self.node.now);
        if let Some(run) = self.process.shown.find(&container.id) {
            (run.was_answered, run.unpinned_since) = (true, since);
        }
    }

    /// berth is about to be shown a container that exists, in a list or at its start.
    pub(crate) fn show(&mut self, sandbox: &Sandbox, container: &Container) {
        match self.process.shown.find(&container.id) {
            Some(run) if run.is_known => return,
            Some(run) if run.is_forgotten => {
                (run.is_told, run.is_forgotten) = (false, false);
                run.unpinned_since = run.unpinned_since.map(|_| self.node.now);
            }
            Some(_) => {}
            None => self.show_creation(sandbox, container),
        }
        let (lacks_cpus, now) = (self.lacks_cpus(&sandbox.uid, container), self.node.now);
        let Some(run) = self.process.shown.find(&container.id) else { return };
        run.is_known = true;
        if run.missed == Missed::No {
            let is_missed = lacks_cpus && !run.was_answered && !run.is_told;
            run.missed = if is_missed { Missed::Yes } else { Missed::Perhaps };
            run.unpinned_since = run.unpinned_since.or(is_missed.then_some(now));
        }
    }

    /// Takes in the notices of one input, and how many containers berth counted as missed with them.
    pub(crate) fn note_told(&mut self, notices: &[Notice], missed: u64) -> Result<(), Breach> {
        let (mut least, mut most) = (0, 0);
        for notice in notices {
            let (uid, name) = match notice {
                Notice::Pod(_, uid, PodNotice::Unpinned(name, _)) => (uid, name),
                Notice::Pod(_, uid, PodNotice::Moved(grant)) => (uid, &grant.container),
                // It has come to need CPUs in a resize that berth missed, and is told of that instead.
                Notice::Pod(
                    _,
                    uid,
                    PodNotice::Resized(Grant { container, .. }) | PodNotice::Misfit(container, _),
                ) => {
                    let runs = self.process.shown.runs.iter_mut();
                    runs.filter(|run| run.pod == *uid && run.name == *container).for_each(Run::excuse);
                    continue;
                }
                Notice::ModeChanged(_) => {
                    self.tell_anew();
                    continue;
                }
                _ => continue,
            };
            let has_ended = matches!(notice, Notice::Pod(_, _, PodNotice::Unpinned(_, why)) if why.starts_with("it ended"));
            let is_live = |id: &ContainerId| {
                self.pods.iter().flat_map(|pod| &pod.runs).any(|run| run.container.id == *id)
            };
            let runs = self.process.shown.runs.iter_mut().filter(|run| run.pod == *uid && run.name == *name);
            let runs = runs.filter(|run| !has_ended || !is_live(&run.id));
            let mut runs: Vec<&mut Run> = runs.collect();
            most += u64::from(runs.iter().any(|run| matches!(run.missed, Missed::Perhaps | Missed::Yes)));
            let at = runs.iter().position(|run| run.is_owed()).or(runs.len().checked_sub(1));
            let Some(run) = at.map(|at| &mut runs[at]) else { continue };
            run.is_told = true;
            if run.missed == Missed::Yes {
                (run.missed, least) = (Missed::Counted, least + 1);
            }
        }
        self.story.count("containers counted as missed", least > 0);
        ensure!(
            (least..=most).contains(&missed),
            UnpinnedIsTold,
            "{missed} are missed, not {least} to {most}"
        );
        Ok(())
    }

    pub(crate) fn unpinned_runs_are_told(&mut self) -> Result<(), Breach> {
        let now = self.node.now;
        if self.view().is_some_and(|view| view.allocator().policy().cpu == CpuPolicy::None) {
            self.process.shown.runs.iter_mut().for_each(Run::excuse);
        }
        if self.managing().is_none() || self.process.requests.is_open(Request::Command) {
            self.process.shown.hold_back();
            return Ok(());
        }
        let free_since = *self.process.shown.free_since.get_or_insert(now);
        let view = self.managing().unwrap();
        for shown in self.process.shown.runs.iter().filter(|run| run.unpinned_since.is_some()) {
            let (id, since) = (&shown.id, shown.unpinned_since.unwrap().max(free_since));
            ensure!(shown.is_told || now < since + TELLING_TIMEOUT, UnpinnedIsTold, "{id} is never told");
            if shown.is_told
                && shown.is_known
                && let Some((pod, run)) = self.runs().find(|(_, run)| run.container.id == *id)
                && grant(view.ledger(), pod, run.index).is_none()
            {
                let mut unpinned = view.unplaced().filter(|unplaced| !unplaced.is_refused);
                let is_listed = unpinned.any(|it| *it.pod == pod.spec.name && *it.container == shown.name);
                ensure!(is_listed, UnpinnedIsTold, "{id} is unpinned, and not listed as such");
            }
        }
        Ok(())
    }

    /// What berth has told in one mode does not hold in the other.
    fn tell_anew(&mut self) {
        // One whose resize is not confirmed is left alone for minutes.
        let lacking = self.runs().filter(|(pod, run)| {
            !pod.was_resized && self.lacks_cpus(&pod.spec.uid, &run.container) && run.sent.cpus.is_none()
        });
        let lacking: Vec<ContainerId> = lacking.map(|(_, run)| run.container.id.clone()).collect();
        for run in &mut self.process.shown.runs {
            (run.is_told, run.missed) = (false, Missed::Perhaps);
            run.unpinned_since = (run.is_known && lacking.contains(&run.id)).then_some(self.node.now);
        }
    }

    fn lacks_cpus(&self, uid: &PodUid, container: &Container) -> bool {
        let pins = |view: berth_engine::NodeView<'_>| {
            view.mode() == Mode::Enforce && view.allocator().policy().cpu != CpuPolicy::None
        };
        self.view().is_some_and(pins)
            && self.pods.iter().all(|pod| pod.spec.uid != *uid || pod.form(&container.name) != Form::OptedOut)
            && container.figures.cpu.whole().is_some()
            && container.settings.cpus.is_none()
    }
}
