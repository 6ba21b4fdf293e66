//! What befalls the daemon, its disk and the machine.

use std::time::Duration;

use crate::cgroups::Cgroups;
use crate::daemon::Daemon;
use crate::disk::Mishap;
use crate::kubelet::Stage;
use crate::promises::{Breach, Promise, ensure};
use crate::runtime::CALL_LIMIT;
use crate::world::{Safeguard, World};

impl World {
    pub(crate) fn start_daemon(&mut self) -> Option<()> {
        self.daemon.is_none().then_some(())?;
        self.story.tell(format_args!("berth starts"));
        self.host.disk.state().crash = None;
        // A disk that fails already ends this attempt.
        let (engine, damage) = self.host.load(self.host.disk.clone()).ok()?;
        self.check(|world| {
            let was_damaged = std::mem::take(&mut world.is_damaged);
            ensure!(was_damaged || damage.is_none(), AnswersAreOnDisk, "the state file is torn: {damage:?}");
            Ok(())
        });
        let backdating =
            if self.disabled == Some(Safeguard::PendingGuard) { CALL_LIMIT } else { Duration::ZERO };
        self.daemon = Some(Daemon::new(engine, backdating, &self.host));
        self.call(|_, _| ());
        Some(())
    }

    pub(crate) fn kill_daemon(&mut self) -> Option<()> {
        self.daemon.take()?;
        self.story.tell(format_args!("berth dies"));
        self.api.forget_watch();
        Some(())
    }

    /// A save makes four changes, so this reaches every gap around them.
    pub(crate) fn light_fuse(&mut self, mishap: Mishap) -> Option<()> {
        let changes = self.rng.u8(..=4);
        self.story.tell(format_args!("{mishap:?} is due after {changes} changes to the disk"));
        self.host.disk.state().fuse = Some((mishap, changes));
        Some(())
    }

    pub(crate) fn fill_disk(&mut self) -> Option<()> {
        let was_full = std::mem::replace(&mut self.host.disk.state().is_full, true);
        (!was_full).then(|| self.story.tell(format_args!("the disk is full")))
    }

    pub(crate) fn clear_disk(&mut self) -> Option<()> {
        let was_full = std::mem::take(&mut self.host.disk.state().is_full);
        was_full.then(|| self.story.tell(format_args!("the disk has room")))
    }

    pub(crate) fn damage_state(&mut self) -> Option<()> {
        self.daemon.is_none().then_some(())?;
        self.story.tell(format_args!("the state file is lost"));
        self.host.disk.damage(self.rng.bool());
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
        self.host.disk.cut_power(|versions| self.rng.usize(..versions));
        self.host.cgroups = Cgroups::new(self.host.cgroups.online.clone());
        self.late_events.clear();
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
