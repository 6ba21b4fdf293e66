//! The daemon's main loop around the real controller: it hands over one input at a time, and keeps the timer.

use std::mem;
use std::time::{Duration, Instant};

use berth_checkpoint::Store;
use berth_engine::{Controller, Event, Mode, NodeView, Notice, Output};
use berth_managers::{Device, Ledger};
use berth_topology::CpuSet;

use crate::calls::Call;
use crate::common::Inbox;
use crate::disk::Disk;
use crate::enforcer::Enforcer;
use crate::jobs::Jobs;
use crate::node::Node;
use crate::promises::{Breach, Promise, ensure};
use crate::requests::Requests;
use crate::unpinned::Shown;
use crate::world::World;

/// One input or upkeep leads to a handful of jobs. More than this many feed on each other.
const MAX_JOBS_IN_A_ROW: u32 = 30;

/// All of the daemon but its controller. None of it outlives the process.
pub(crate) struct Process {
    pub(crate) store: Store<Disk>,
    pub(crate) jobs: Jobs,
    pub(crate) inbox: Inbox,
    pub(crate) enforcer: Enforcer,
    /// The runtime has sent its list, and has not dropped the daemon since.
    pub(crate) is_connected: bool,
    /// What `run_pending` last returned.
    pub(crate) wake_at: Instant,
    /// The online CPUs and the revision of the settings that the latest reload found.
    pub(crate) loaded: (CpuSet, u32),
    /// A reload has begun whose outcome the controller has yet to get.
    pub(crate) is_reloading: bool,
    pub(crate) has_save_failed: bool,
    /// The runtime's latest call.
    pub(crate) call: Call,
    pub(crate) requests: Requests,
    pub(crate) shown: Shown,
    pub(crate) work: Work,
    /// When each resize was answered.
    pub(crate) resizes: Vec<Instant>,
    /// The devices in the kubelet's latest question.
    pub(crate) offered: Vec<Device>,
    /// The controller's ledger as of the previous input, and the view's version then.
    pub(crate) ledger: Ledger,
    version: Option<u64>,
}

/// What the daemon has done so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    pub(crate) upkeeps: u32,
    pub(crate) sweeps: u32,
    pub(crate) saves: u32,
    /// Since the latest upkeep, or input from outside.
    pub(crate) jobs_in_a_row: u32,
}

impl Process {
    pub(crate) fn new(store: Store<Disk>, node: &Node) -> Self {
        Self {
            store,
            jobs: Jobs::default(),
            inbox: Inbox::default(),
            enforcer: Enforcer::default(),
            is_connected: false,
            wake_at: node.now,
            loaded: node.sources(),
            is_reloading: false,
            has_save_failed: false,
            call: Call::default(),
            requests: Requests::default(),
            shown: Shown::default(),
            work: Work::default(),
            resizes: Vec::new(),
            offered: Vec::new(),
            ledger: Ledger::default(),
            version: None,
        }
    }
}

impl World {
    pub(crate) fn view(&self) -> Option<NodeView<'_>> {
        self.controller.as_ref().map(Controller::view)
    }

    pub(crate) fn connected(&self) -> Option<NodeView<'_>> {
        self.view().filter(|_| self.process.is_connected)
    }

    /// berth is connected, and is the node's one manager.
    pub(crate) fn managing(&self) -> Option<NodeView<'_>> {
        self.connected().filter(|view| view.mode() == Mode::Enforce && !self.node.kubelet.has_the_node())
    }

    /// Gives the controller an event from outside the daemon, if the daemon is up.
    pub(crate) fn notify(&mut self, event: Event) -> Option<()> {
        self.process.work.jobs_in_a_row = 0;
        self.handle(event)
    }

    /// Gives the controller the oldest answer to one of its jobs.
    pub(crate) fn deliver(&mut self) -> Option<()> {
        self.controller.as_ref()?;
        let event = self.process.inbox.pop()?;
        self.process.is_reloading &= !matches!(event, Event::Reconfigured(_));
        self.handle(event)
    }

    /// Gives the controller an input, and does what must follow each. An input without an outcome is a crash.
    pub(crate) fn drive<T>(
        &mut self,
        input: impl FnOnce(&mut Controller, &mut Self) -> Option<T>,
    ) -> Option<T> {
        let mut controller = self.controller.take()?;
        let mode = controller.view().mode();
        let Some(outcome) = input(&mut controller, self) else {
            self.controller = Some(controller);
            self.die_if_crashed();
            return None;
        };
        self.process.wake_at = controller.run_pending(self);
        let outputs = controller.take_outputs();
        self.controller = Some(controller);
        self.check(|world| world.one_manager(mode));
        self.take_in(outputs);
        self.publish_gate_rules();
        self.check(|world| world.is_at_ease());
        self.check(|world| world.requests_are_answered());
        self.check(|world| world.throttles_end());
        self.check(|world| world.changes_add_up());
        Some(outcome)
    }

    /// Lets time pass, with all that is due before its end.
    pub(crate) fn pass(&mut self, time: Duration) {
        let end = self.node.now + time;
        while self.breach.is_none() {
            self.time_out_calls();
            if self.deliver().is_none() {
                let timer = self.controller.as_ref().map(|_| self.process.wake_at);
                let next = timer.into_iter().chain(self.process.jobs.next_due()).min();
                let Some(next) = next.filter(|&next| next < end) else { break };
                self.node.now = self.node.now.max(next);
                self.time_out_calls();
                if self.finish_job(next) {
                    self.die_if_crashed();
                } else {
                    self.drive(|_, _| Some(()));
                }
            }
            self.check_step();
        }
        self.node.now = self.node.now.max(end);
        self.time_out_calls();
    }

    /// Goes on to the end of the next job, unless that is far off. Its answer may be overtaken.
    pub(crate) fn await_job(&mut self) -> Option<()> {
        let due =
            self.process.jobs.next_answer().filter(|&due| due < self.node.now + Duration::from_secs(4))?;
        self.pass(due.saturating_duration_since(self.node.now));
        self.finish_job(self.node.now);
        self.die_if_crashed();
        if self.rng.bool() {
            self.deliver();
        }
        Some(())
    }

    /// Goes on until no job is under way but those that are stalled.
    pub(crate) fn finish_jobs(&mut self) {
        while self.breach.is_none() && self.deliver().or_else(|| self.await_job()).is_some() {
            self.check_step();
        }
    }

    fn handle(&mut self, event: Event) -> Option<()> {
        self.drive(|controller, world| {
            controller.handle(event, world);
            Some(())
        })
    }

    fn take_in(&mut self, outputs: Vec<Output>) {
        let (mut notices, mut missed) = (Vec::new(), 0);
        for output in outputs {
            match output {
                Output::Notice(notice) | Output::Repeat(notice) => {
                    self.story.tell(format_args!("    berth: {notice}"));
                    notices.push(notice);
                }
                Output::Warning(warning) => {
                    self.story.tell(format_args!("    berth: {warning}"));
                    self.process.call.has_warned = true;
                }
                Output::Missed(count) => missed += count,
                Output::Swept => self.process.work.sweeps += 1,
                Output::ThrottleEnded(_) => self.story.count("throttles ended", true),
                Output::Throttled(answer) => self.on_throttled(&answer),
                Output::Advice(devices) => self.on_advice(&devices),
                Output::Command(outcome) => self.on_command(outcome),
                _ => unreachable!("{output:?} is not modelled"),
            }
        }
        self.check(|world| world.note_told(&notices, missed));
        self.check(|world| world.devices_are_near(&notices));
        let view = self.controller.as_ref().unwrap().view();
        if self.process.version.replace(view.version()) != Some(view.version()) {
            self.process.ledger.clone_from(view.ledger());
        }
        self.note_adoptions(&notices);
        self.notices = notices;
        if self.notices.iter().any(|notice| matches!(notice, Notice::Unsaved(_))) {
            self.excuse_unsaved_adoptions();
        }
    }

    fn is_at_ease(&mut self) -> Result<(), Breach> {
        let Process { wake_at, work, .. } = &self.process;
        ensure!(*wake_at > self.node.now, NoBusyLoop, "the controller has more to do at once");
        ensure!(work.jobs_in_a_row <= MAX_JOBS_IN_A_ROW, NoBusyLoop, "each job starts another");
        Ok(())
    }

    fn die_if_crashed(&mut self) {
        let Some(crash) = mem::take(&mut self.node.disk.state().crash) else { return };
        self.story.count(crash, true);
        self.is_power_failing |= self.rng.u8(..4) == 0;
        self.kill_daemon();
    }
}
