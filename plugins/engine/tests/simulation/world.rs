//! One node for one run: its parts, and the course of the run.

use std::time::{Duration, Instant};

use berth_checkpoint::Store;
use berth_engine::{Controller, Nesting, Notice};
use berth_managers::{Classes, CpuPolicy, PodUid};
use fastrand::Rng;

use crate::api::Api;
use crate::calls::NRI_TIMEOUT;
use crate::cgroups::Cgroups;
use crate::daemon::Process;
use crate::disk::Disk;
use crate::events::Event;
use crate::gate::Gate;
use crate::handover::Operator;
use crate::kubelet::Pod;
use crate::managers::Kubelet;
use crate::node::Node;
use crate::promises::{Breach, Promise, ensure};
use crate::runtime::{CALL_TIMEOUT, Flavor};
use crate::steps::Mix;
use crate::story::Story;
use crate::{classes, scenario};

pub(crate) const STEPS_PER_SEED: u64 = 1000;

/// What can be disabled from outside the real code, to show that the simulation notices its absence.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Safeguard {
    /// Every creation is reported as a start, so that it is never pending.
    PendingGuard,
    /// Syncing the folder does nothing.
    FolderSync,
    /// A starting container is shown as if no update to it had been lost.
    ReadBack,
    /// Strict mode is on, and its gate lets everything pass.
    Gate,
    /// Freed room is not kept for a pod that needs more.
    Hold,
}

pub(crate) struct World {
    pub(crate) rng: Rng,
    pub(crate) story: Story,
    pub(crate) disabled: Option<Safeguard>,
    pub(crate) breach: Option<Breach>,

    pub(crate) node: Node,
    /// `None` while the daemon is down, and while the controller is at work on this world.
    pub(crate) controller: Option<Controller>,
    pub(crate) process: Process,
    pub(crate) operator: Operator,
    /// The pod that the kubelet's latest question about devices was for.
    pub(crate) asker: Option<PodUid>,
    /// The daemon is going to be frozen during the runtime's next call.
    pub(crate) is_freeze_due: bool,
    /// What the daemon said after its latest input.
    pub(crate) notices: Vec<Notice>,
    pub(crate) api: Api,
    /// There is one in strict mode.
    pub(crate) gate: Option<Gate>,
    pub(crate) pods: Vec<Pod>,
    pub(crate) flavor: Flavor,
    /// The percentage of the runtime's events that are late.
    pub(crate) lateness: u8,
    pub(crate) late_events: Vec<Event>,
    /// The state file was damaged on purpose, and no daemon has replaced it yet.
    pub(crate) is_damaged: bool,
    /// Something has happened that berth can only report: a change of settings or CPUs, a resize without it, or
    /// an adoption that it could not save.
    pub(crate) may_conflict: bool,
    /// The daemon died of a power cut, which takes the rest of the node at the end of the step.
    pub(crate) is_power_failing: bool,
    ids: u32,
}

impl World {
    pub(crate) fn new(seed: u64, disabled: Option<Safeguard>, mut story: Story) -> Self {
        let mut rng = Rng::with_seed(seed);
        let machine = scenario::machine(&mut rng);
        let policy = scenario::policy(&mut rng, &machine);
        let flavor = if rng.bool() { Flavor::Containerd } else { Flavor::Crio };
        let nesting = if rng.u8(..3) == 0 { Nesting::Subset } else { Nesting::Intersect };
        let lateness = rng.choice([0, 10, 50, 90]).unwrap();
        story.tell(format_args!(
            "{flavor:?} and {nesting:?} on CPUs {} in {} nodes",
            machine.cpus(),
            machine.nodes().len()
        ));
        story.tell(format_args!("{policy:?}"));
        let (cgroups, disk) = (Cgroups::new(machine.cpus().clone()), Disk::new());
        disk.state().skips_folder_sync = disabled == Some(Safeguard::FolderSync);
        let classes = if rng.u8(..3) == 0 { classes::draw(&mut rng) } else { Classes::default() };
        story.tell(format_args!("{classes:?}"));
        let may_be_static = policy.cpu != CpuPolicy::None && classes.offers.is_empty();
        let (now, is_static) = (Instant::now(), may_be_static && rng.u8(..8) == 0);
        let node = Node {
            now,
            hardware: machine,
            nesting,
            policy,
            classes,
            revision: 0,
            cgroups,
            disk,
            kubelet: Kubelet::new(is_static, now),
            listing: [].into(),
            nri_timeout: NRI_TIMEOUT,
            troubles: [].into(),
            throttled_until: [].into(),
        };
        Self {
            gate: (rng.u8(..3) == 0).then(Gate::default),
            rng,
            story,
            disabled,
            breach: None,
            process: Process::new(Store::new(node.disk.clone()), &node),
            node,
            controller: None,
            operator: Operator::default(),
            asker: None,
            is_freeze_due: false,
            notices: Vec::new(),
            api: Api::default(),
            pods: Vec::new(),
            flavor,
            lateness,
            late_events: Vec::new(),
            is_damaged: false,
            may_conflict: false,
            is_power_failing: false,
            ids: 0,
        }
    }

    pub(crate) fn run(&mut self) -> Result<(), Breach> {
        let mix = Mix::new(&mut self.rng);
        while self.story.tally.steps < STEPS_PER_SEED {
            let step = mix.draw(&mut self.rng);
            let was_taken = self.step(step.take)?;
            self.story.count(step.name, was_taken);
        }

        self.end_faults()?;
        self.come_to_rest()?;
        if self.node.kubelet.has_the_node() {
            self.step(Self::stop_kubelet)?;
            self.node.kubelet.is_midway = true;
            self.end_faults()?;
            self.come_to_rest()?;
        }

        self.drain();
        if self.rng.u8(..4) == 0 {
            self.come_to_rest()?;
            self.churn();
        }
        self.come_to_rest()
    }

    pub(crate) fn on_some_pod(&mut self, step: impl FnOnce(&mut Self, usize) -> Option<()>) -> Option<()> {
        let at = self.rng.choice(0..self.pods.len())?;
        step(self, at)
    }

    pub(crate) fn new_id(&mut self, kind: &str) -> String {
        self.ids += 1;
        format!("{kind}{}", self.ids)
    }

    pub(crate) fn wait(&mut self, time: Duration) -> Option<()> {
        self.story.tell(format_args!("{time:?} pass"));
        self.pass(time);
        Some(())
    }

    pub(crate) fn end_step(&mut self) {
        if std::mem::take(&mut self.is_power_failing) {
            self.cut_power();
        }
        self.time_out_calls();
        // The main loop gets to its timer between any two inputs.
        if self.process.wake_at <= self.node.now {
            self.drive(|_, _| Some(()));
        }
        self.check_step();
    }

    /// Takes a step if it is possible, says whether it was, and checks the promises.
    fn step(&mut self, take: impl FnOnce(&mut Self) -> Option<()>) -> Result<bool, Breach> {
        let was_taken = take(self).is_some();
        if was_taken {
            self.end_step();
            self.story.tally.steps += 1;
        }
        self.breach.take().map_or(Ok(was_taken), Err)
    }

    /// Repairs everything, and finishes a handover that is midway with a takeover.
    fn end_faults(&mut self) -> Result<(), Breach> {
        self.story.tell(format_args!("the faults end"));
        (self.node.disk.state().fuse, self.is_freeze_due) = (None, false);
        while self.step(Self::repair)? {}
        for remedy in [Self::restore_timeout, Self::clear_disk, Self::start_api_server] {
            self.step(remedy)?;
        }
        self.step(|world| world.wait(Duration::from_secs(15)))?;
        for remedy in [Self::stop_released_daemon, Self::start_daemon, Self::connect] {
            self.step(remedy)?;
        }
        self.finish_jobs();
        if self.node.kubelet.is_midway {
            self.step(Self::take_over)?;
            self.finish_jobs();
            self.check(|world| {
                ensure!(!world.node.kubelet.is_midway, Convergence, "a takeover fails on a sound node");
                Ok(())
            });
        }
        self.step(Self::start_kubelet)?;
        self.step(|world| world.wait(Duration::from_secs(15)))?;
        while let Some(at) = self.pods.iter().position(|pod| pod.has_two_managers) {
            self.step(|world| world.advance_pod(at))?;
        }
        Ok(())
    }

    /// Lets all that is under way arrive, and checks where that leaves the node.
    fn come_to_rest(&mut self) -> Result<(), Breach> {
        for at in 0..self.pods.len() {
            while self.pods[at].is_starting() {
                self.step(|world| world.advance_pod(at))?;
            }
        }
        while self.step(Self::send_late_event)? || self.step(Self::advance_watch)? {}
        self.step(|world| world.wait(CALL_TIMEOUT + Duration::from_secs(10)))?;
        let saves = self.process.work.saves;
        self.step(|world| world.wait(Duration::from_secs(10)))?;
        ensure!(self.process.work.saves == saves, NoBusyLoop, "berth goes on saving on an idle node");
        // Updates wait for a reply to ride on.
        self.send(Event::Stop("another".into()));
        self.finish_jobs();
        self.breach.take().map_or_else(|| self.check_rest(), Err)
    }
}
