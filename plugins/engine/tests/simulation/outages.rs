//! What befalls the daemon, its disk and the machine.

use std::time::Duration;

use berth_checkpoint::Store;
use berth_engine::{Event, Mode, QueueSettings};

use crate::cgroups::Cgroups;
use crate::common::poll;
use crate::daemon::Process;
use crate::disk::Mishap;
use crate::kubelet::Stage;
use crate::node::{Part, Trouble, load};
use crate::promises::{Breach, Promise, ensure};
use crate::requests::Request;
use crate::world::{Safeguard, World};

const STOP_TIMEOUT: Duration = Duration::from_secs(1);

impl World {
    /// A kubelet that is still starting starts no container, so berth takes its first answer at its word.
    pub(crate) fn start_daemon(&mut self) -> Option<()> {
        let is_kubelet_starting = self.node.kubelet.ready_at.is_some() && !self.is_kubelet_at_work();
        (self.controller.is_none() && !is_kubelet_starting).then_some(())?;
        self.story.tell(format_args!("berth starts"));
        let mut store = Store::new(self.node.disk.clone());
        let loaded = load(&mut store);
        // A disk that fails already ends this attempt.
        let has_crashed = self.node.disk.state().crash.take().is_some();
        let (saved, damage) = loaded.filter(|_| !has_crashed)?;
        self.check(|world| {
            ensure!(
                world.is_damaged || damage.is_none(),
                AnswersAreOnDisk,
                "the state file is torn: {damage:?}"
            );
            Ok(())
        });
        let mut controller = self.node.controller(saved);
        controller.set_strict(self.gate.is_some());
        if self.disabled == Some(Safeguard::Hold) {
            let mut settings = QueueSettings::default();
            settings.max_hold = Duration::ZERO;
            controller.configure_queue(settings);
        }
        self.operator.has_enforced |= controller.view().mode() == Mode::Enforce;
        (self.controller, self.process) = (Some(controller), Process::new(store, &self.node));
        self.expire_throttles();
        self.pause_polling();
        let answer = self.kubelet_policies();
        self.notify(Event::KubeletPolicies { answer, is_at_work: true })
    }

    pub(crate) fn kill_daemon(&mut self) -> Option<()> {
        self.controller.take()?;
        self.story.tell(format_args!("berth dies"));
        self.cut_save();
        self.process = Process::new(Store::new(self.node.disk.clone()), &self.node);
        self.excuse_unsaved_adoptions();
        // A takeover is saved before it is made. A change of mode that the kubelet's answer calls for is not.
        if self.operator.is_mode_unsaved {
            self.operator.are_cpusets_forgotten = true;
        }
        if self.node.kubelet.is_midway {
            self.excuse_parting_pools(true);
        }
        self.api.forget_watch();
        Some(())
    }

    /// Commands are short, so few other deaths fall into one.
    pub(crate) fn kill_daemon_in_command(&mut self) -> Option<()> {
        self.process.requests.is_open(Request::Command).then_some(())?;
        self.kill_daemon()
    }

    /// As in an upgrade.
    pub(crate) fn stop_daemon(&mut self) -> Option<()> {
        let mut controller = self.controller.take()?;
        self.story.tell(format_args!("berth is told to stop"));
        self.expire_throttles();
        poll(controller.stop(STOP_TIMEOUT, self));
        self.node.disk.state().crash = None;
        self.process.wake_at = self.node.now;
        if !self.node.fails(Part::Cgroups) {
            self.check(|world| world.throttles_end());
        }
        self.controller = Some(controller);
        self.kill_daemon()
    }

    /// A released berth places nothing until it is restarted.
    pub(crate) fn stop_released_daemon(&mut self) -> Option<()> {
        self.view().filter(|view| view.is_released())?;
        self.stop_daemon()
    }

    pub(crate) fn trouble(&mut self, part: Part, troubles: &[Trouble]) -> Option<()> {
        self.node.trouble(part).is_none().then_some(())?;
        let trouble = *self.rng.choice(troubles)?;
        self.story.tell(format_args!("{part:?} is {trouble:?}"));
        self.node.troubles.insert(part, trouble);
        Some(())
    }

    pub(crate) fn repair(&mut self) -> Option<()> {
        let part = *self.rng.choice(self.node.troubles.keys())?;
        self.story.tell(format_args!("{part:?} is in order again"));
        self.node.troubles.remove(&part);
        self.process.jobs.resume(part, self.node.now);
        Some(())
    }

    /// A save makes four changes, so this reaches every gap around them.
    pub(crate) fn light_fuse(&mut self, mishap: Mishap) -> Option<()> {
        let changes = self.rng.u8(..=4);
        self.story.tell(format_args!("{mishap:?} is due after {changes} changes to the disk"));
        self.node.disk.state().fuse = Some((mishap, changes));
        Some(())
    }

    pub(crate) fn fill_disk(&mut self) -> Option<()> {
        let was_full = std::mem::replace(&mut self.node.disk.state().is_full, true);
        (!was_full).then(|| self.story.tell(format_args!("the disk is full")))
    }

    pub(crate) fn clear_disk(&mut self) -> Option<()> {
        let was_full = std::mem::take(&mut self.node.disk.state().is_full);
        was_full.then(|| self.story.tell(format_args!("the disk has room")))
    }

    pub(crate) fn damage_state(&mut self) -> Option<()> {
        self.controller.is_none().then_some(())?;
        self.story.tell(format_args!("the state file is lost"));
        // With it goes the only record of what berth has to undo.
        self.node.cgroups.clear_throttles();
        self.operator.are_cpusets_forgotten = true;
        self.node.disk.damage(self.rng.bool());
        self.is_damaged = true;
        for pod in &mut self.pods {
            pod.is_admitted = false;
            pod.forget_places();
        }
        Some(())
    }

    pub(crate) fn cut_power(&mut self) -> Option<()> {
        self.story.tell(format_args!("the power is cut"));
        self.kill_daemon();
        self.node.disk.cut_power(|versions| self.rng.usize(..versions));
        self.node.cgroups = Cgroups::new(self.node.cgroups.online.clone());
        self.late_events.clear();
        self.operator.are_cpusets_forgotten = false;
        for pod in &mut self.pods {
            pod.runs.clear();
            pod.is_admitted = false;
            if pod.stage == Stage::SandboxUp {
                pod.stage = Stage::SandboxStopped;
            }
        }
        Some(())
    }
}
