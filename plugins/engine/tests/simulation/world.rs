//! One node for one run: its parts, and the course of the run.

use std::time::{Duration, Instant};

use berth_engine::{Nesting, Notice};
use fastrand::Rng;

use crate::api::Api;
use crate::cgroups::Cgroups;
use crate::daemon::{Daemon, Host};
use crate::disk::Disk;
use crate::events::Event;
use crate::kubelet::Pod;
use crate::promises::Breach;
use crate::runtime::{CALL_LIMIT, Flavor};
use crate::scenario;
use crate::steps::Mix;
use crate::story::Story;

pub(crate) const STEPS_PER_SEED: u64 = 1000;

/// What can be disabled from outside the real code, to show that the simulation notices its absence.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Safeguard {
    /// Every creation is dated so far back that it has ceased to be pending.
    PendingGuard,
    /// Syncing the folder does nothing.
    FolderSync,
    /// A starting container is shown as if no update to it had been lost.
    ReadBack,
}

pub(crate) struct World {
    pub(crate) rng: Rng,
    pub(crate) story: Story,
    pub(crate) disabled: Option<Safeguard>,
    pub(crate) breach: Option<Breach>,

    pub(crate) host: Host,
    pub(crate) daemon: Option<Daemon>,
    /// What the daemon said in its latest call.
    pub(crate) notices: Vec<Notice>,
    pub(crate) api: Api,
    pub(crate) pods: Vec<Pod>,
    pub(crate) flavor: Flavor,
    /// The percentage of the runtime's events that are late.
    pub(crate) lateness: u8,
    pub(crate) late_events: Vec<Event>,
    /// The state file was damaged on purpose, and no daemon has dealt with that yet.
    pub(crate) is_damaged: bool,
    /// Something has happened that berth can only report: a change of settings or CPUs, a resize without it, or
    /// an adoption that it could not save.
    pub(crate) may_conflict: bool,
    /// The daemon died of a power cut, which takes the rest of the node at the end of the step.
    is_power_failing: bool,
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
        Self {
            rng,
            story,
            disabled,
            breach: None,
            host: Host {
                now: Instant::now() + CALL_LIMIT,
                hardware: machine,
                nesting,
                policy,
                cgroups,
                disk,
                listing: [].into(),
            },
            daemon: None,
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

        self.story.tell(format_args!("the faults end"));
        self.host.disk.state().fuse = None;
        for remedy in [Self::clear_disk, Self::start_api_server, Self::start_daemon, Self::connect] {
            self.step(remedy)?;
        }
        self.come_to_rest()?;

        for at in 0..self.pods.len() {
            self.end_pod(at);
        }
        while self.step(|world| world.on_some_pod(Self::advance_pod))? {}
        self.come_to_rest()
    }

    /// Runs one of the daemon's handlers. There is no outcome if it is down, or dies in the middle.
    pub(crate) fn call<T>(&mut self, handler: impl FnOnce(&mut Daemon, &mut Host) -> T) -> Option<T> {
        let daemon = self.daemon.as_mut()?;
        let outcome = handler(daemon, &mut self.host);
        let crash = self.host.disk.state().crash;
        if let Some(crash) = crash {
            self.story.count(crash, true);
            self.is_power_failing = self.rng.u8(..4) == 0;
            self.kill_daemon();
            return None;
        }
        daemon.flush();
        self.notices = daemon.engine.take_notices();
        self.notices.iter().for_each(|notice| self.story.tell(format_args!("    berth: {notice}")));
        self.note_unsaved_adoptions();
        Some(outcome)
    }

    /// The same for the runtime, which needs a connection.
    pub(crate) fn ask<T>(&mut self, handler: impl FnOnce(&mut Daemon, &mut Host) -> T) -> Option<T> {
        self.connected()?;
        self.call(handler)
    }

    pub(crate) fn connected(&self) -> Option<&Daemon> {
        self.daemon.as_ref().filter(|daemon| daemon.is_connected)
    }

    pub(crate) fn on_some_pod(&mut self, step: impl FnOnce(&mut Self, usize) -> Option<()>) -> Option<()> {
        let at = self.rng.choice(0..self.pods.len())?;
        step(self, at)
    }

    pub(crate) fn new_id(&mut self, kind: &str) -> String {
        self.ids += 1;
        format!("{kind}{}", self.ids)
    }

    pub(crate) fn enforce(&mut self) -> Option<()> {
        self.daemon.as_ref().filter(|daemon| daemon.enforcer.is_behind)?;
        self.story.tell(format_args!("the cgroups meet their goals"));
        self.call(Daemon::settle)
    }

    pub(crate) fn wait(&mut self, time: Duration) -> Option<()> {
        self.confirm_resizes();
        self.story.tell(format_args!("{time:?} pass"));
        self.host.now += time;
        for at in 0..self.pods.len() {
            self.fail_creation(at, CALL_LIMIT);
        }
        self.call(|daemon, host| daemon.upkeep(host));
        Some(())
    }

    /// Takes a step if it is possible, says whether it was, and checks the promises.
    fn step(&mut self, take: impl FnOnce(&mut Self) -> Option<()>) -> Result<bool, Breach> {
        let was_taken = take(self).is_some();
        if std::mem::take(&mut self.is_power_failing) {
            self.cut_power();
        }
        if was_taken {
            self.check_step();
            self.story.tally.steps += 1;
        }
        self.breach.take().map_or(Ok(was_taken), Err)
    }

    /// Lets all that is under way arrive, and checks where that leaves the node.
    fn come_to_rest(&mut self) -> Result<(), Breach> {
        for at in 0..self.pods.len() {
            while self.pods[at].is_starting() {
                self.step(|world| world.advance_pod(at))?;
            }
        }
        while self.step(Self::send_late_event)? || self.step(Self::advance_watch)? {}
        self.step(|world| world.wait(CALL_LIMIT))?;
        // Updates wait for a reply to ride on.
        self.send(Event::Stop("another".into()));
        self.step(Self::enforce)?;
        self.breach.take().map_or_else(|| self.check_rest(), Err)
    }
}
