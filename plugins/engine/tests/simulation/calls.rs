//! The runtime's calls, which it waits for only so long. A late reply is dropped, and the connection with it.

use std::time::{Duration, Instant};

use berth_engine::{Controller, Event};

use crate::common::poll;
use crate::node::Part;
use crate::promises::{Breach, Promise, ensure};
use crate::world::World;

pub(crate) const NRI_TIMEOUT: Duration = Duration::from_secs(2);

/// berth may stop waiting for the cgroups this long before the deadline, and no sooner.
const MARGIN: Duration = Duration::from_millis(600);

const FREEZE: Duration = Duration::from_millis(2500);

/// What has happened during one call.
#[derive(Default)]
pub(crate) struct Call {
    /// The watch catches up if berth waits for it.
    pub(crate) is_watch_prompt: bool,
    was_frozen: bool,
    pub(crate) has_waited_for_disk: bool,
    /// berth answered before the enforcer did.
    pub(crate) has_left_cgroups: bool,
    pub(crate) have_cgroups_failed: bool,
    pub(crate) has_warned: bool,
}

/// Whether a call may have to give something out.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Gives {
    Nothing,
    Perhaps,
}

impl Call {
    pub(crate) fn lacks_cgroups(&self) -> bool {
        self.has_left_cgroups || self.have_cgroups_failed
    }
}

impl World {
    /// Makes a call. There is no reply if berth is not connected, dies in the middle, or is late.
    pub(crate) fn ask<T>(
        &mut self,
        gives: Gives,
        call: impl AsyncFnOnce(&mut Controller, Instant, &mut Self) -> T,
    ) -> Option<T> {
        self.connected()?;
        self.process.call = Call { is_watch_prompt: self.rng.bool(), ..Call::default() };
        self.process.work.jobs_in_a_row = 0;
        let dropped_at = self.node.now + self.node.nri_timeout;
        // berth counts from when it reads the call, and cannot tell how long that has waited.
        self.node.now += Duration::from_micros(self.rng.u64(..8000));
        if self.rng.bool() {
            self.freeze_in_call();
        }
        let deadline = self.node.now + self.node.nri_timeout;
        self.process.call.was_frozen = false;

        let reply = self.drive(|controller, world| poll(call(controller, deadline, world)))?;
        self.check(|world| world.is_prompt(gives, deadline));
        let lacks_cgroups = self.process.call.lacks_cgroups();
        self.story.count("calls that waited for the disk", self.process.call.has_waited_for_disk);
        self.story.count("calls answered before the cgroups were set", lacks_cgroups);
        let is_slow = self.process.jobs.saving().is_some() && self.node.trouble(Part::Disk).is_some();
        self.story.count("calls answered past a slow or stalled write", is_slow && gives == Gives::Nothing);
        if lacks_cgroups {
            self.pods
                .iter_mut()
                .flat_map(|pod| &mut pod.runs)
                .for_each(|run| (run.place.is_cleared, run.place.is_set) = (false, false));
        }
        let is_late = self.node.now >= dropped_at;
        self.story
            .count("replies dropped for a short timeout", is_late && self.node.nri_timeout < NRI_TIMEOUT);
        self.story.count("replies dropped after a freeze", is_late && self.node.nri_timeout == NRI_TIMEOUT);
        if is_late {
            self.story.tell(format_args!("    the reply is late"));
            self.disconnect();
        }
        (!is_late).then_some(reply)
    }

    /// Passes on one of the runtime's events that need no reply.
    pub(crate) fn report(&mut self, event: Event) {
        if self.connected().is_some() {
            self.notify(event);
        }
    }

    pub(crate) fn set_freeze(&mut self) -> Option<()> {
        (!std::mem::replace(&mut self.is_freeze_due, true)).then_some(())
    }

    pub(crate) fn freeze_in_call(&mut self) {
        if std::mem::take(&mut self.is_freeze_due) {
            self.story.tell(format_args!("    berth is frozen"));
            self.node.now += FREEZE;
            self.process.call.was_frozen = true;
        }
    }

    pub(crate) fn shorten_timeout(&mut self) -> Option<()> {
        self.node.nri_timeout = Duration::from_millis(self.rng.choice([5, 100, 700])?);
        self.story.tell(format_args!("the runtime now waits {:?}", self.node.nri_timeout));
        Some(())
    }

    pub(crate) fn restore_timeout(&mut self) -> Option<()> {
        let before = std::mem::replace(&mut self.node.nri_timeout, NRI_TIMEOUT);
        (before != NRI_TIMEOUT).then(|| self.story.tell(format_args!("the runtime waits as usual")))
    }

    fn is_prompt(&self, gives: Gives, deadline: Instant) -> Result<(), Breach> {
        let (call, now) = (&self.process.call, self.node.now);
        ensure!(now < deadline || call.was_frozen, RepliesAreInTime, "it is {:?} late", now - deadline);
        let is_free = gives == Gives::Perhaps || !call.has_waited_for_disk;
        ensure!(is_free, OnlyGrantsWaitForTheDisk, "a call that gives nothing out has waited");
        let had_to = !call.has_left_cgroups || (call.has_warned && deadline <= now + MARGIN);
        ensure!(had_to, FromTheFirstInstruction, "berth stopped waiting for the cgroups early, or silently");
        Ok(())
    }
}
