//! Saving. One write is under way at a time, and only a decision that gives something out waits for it.

use std::time::{Duration, Instant};

use super::{Controller, Host, Job, Source};
use crate::Denied;
use crate::planner::Planner;
use crate::state::{Plan, State, Version};

pub(super) const TOO_SLOW: &str = "the disk did not finish the write in time";

/// A write that takes this long is reported as stalled.
const STALL: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Writer {
    under_way: Option<Write>,
    /// The latest write, if it failed, and why. No other is tried until the state changes or `retry` is called.
    failure: Option<(Version, String)>,
}

#[derive(Clone, Copy, Debug)]
struct Write {
    version: Version,
    began: Instant,
    /// A plan is written with the state, and whoever made the plan reports a failure.
    has_plan: bool,
}

impl Writer {
    pub(super) fn is_idle(&self) -> bool {
        self.under_way.is_none()
    }

    pub(super) fn is_stalled(&self, now: Instant) -> bool {
        self.under_way.is_some_and(|write| write.began + STALL <= now)
    }

    pub(super) fn retry(&mut self) {
        self.failure = None;
    }

    /// How the save of `version` has ended, or `None` if it has not.
    pub(super) fn outcome(&self, state: &State, version: Version) -> Option<Result<(), String>> {
        if state.is_saved(version) {
            return Some(Ok(()));
        }
        self.failure.as_ref().filter(|(failed, _)| *failed >= version).map(|(_, why)| Err(why.clone()))
    }

    /// Begins to write the state as it would be after `plan`. The writer must be idle.
    pub(super) fn start(&mut self, state: &State, plan: &Plan, host: &mut impl Host) {
        self.under_way =
            Some(Write { version: state.version(), began: host.now(), has_plan: plan.needs_disk() });
        host.start(Job::Save(state.encode(plan)));
    }
}

impl Controller {
    /// The one way from a decision to the state: plan, save if the plan gives something out, then commit.
    pub(super) async fn decide<T>(
        &mut self,
        timeout: Duration,
        host: &mut impl Host,
        decide: impl Fn(Planner<'_>) -> Result<(Plan, T), Denied>,
    ) -> Result<T, Denied> {
        let by = host.now() + timeout;
        let (mut plan, mut answer) = decide(self.node.planner())?;
        if plan.needs_disk() {
            // Containers that run without their place have the first claim to free room.
            let before = self.node.changes();
            if !(self.await_writer(timeout, by, host).await && self.save_moves(by, host).await) {
                return Err(Denied::Unsaved("the disk has not finished an earlier write".into()));
            }
            if self.node.changes() != before {
                (plan, answer) = decide(self.node.planner())?;
            }
        }
        if !plan.needs_disk() {
            self.node.commit(plan);
            return Ok(answer);
        }
        self.writer.start(self.node.state(), &plan, host);
        let saved = if self.wait(Source::Disk, by, host).await {
            self.writer.failure.as_ref().map_or(Ok(()), |(_, why)| Err(why.clone()))
        } else {
            Err(TOO_SLOW.into())
        };
        self.node.conclude(plan, saved).map(|()| answer)
    }

    /// Waits at most `timeout` for the state to be saved. If it is not, that is reported and tried again later.
    pub(super) async fn flush(&mut self, timeout: Duration, host: &mut impl Host) {
        let (by, version) = (host.now() + timeout, self.node.state().version());
        self.writer.retry();
        while self.writer.outcome(self.node.state(), version).is_none() {
            self.start_save(host);
            if !self.await_writer(timeout, by, host).await {
                return self.node.tell_unsaved(TOO_SLOW);
            }
        }
    }

    /// Begins to save what has changed, without waiting.
    pub(super) fn start_save(&mut self, host: &mut impl Host) {
        let state = self.node.state();
        if self.writer.is_idle() && self.writer.outcome(state, state.version()).is_none() {
            self.writer.start(state, &Plan::default(), host);
        }
    }

    pub(super) fn on_saved(&mut self, outcome: Result<(), String>, now: Instant) {
        let Some(write) = self.writer.under_way.take() else { return };
        match &outcome {
            Ok(()) => self.node.mark_saved(write.version),
            Err(why) if !write.has_plan => self.node.tell_unsaved(why),
            Err(_) => {}
        }
        self.conclude_moves(&outcome, now);
        self.writer.failure = outcome.err().map(|why| (write.version, why));
    }

    /// Waits for the write under way, and returns whether it ended. A write that is older than `timeout` has
    /// stalled, and waiting for it would only hold up the containers behind this one.
    pub(super) async fn await_writer(
        &mut self,
        timeout: Duration,
        by: Instant,
        host: &mut impl Host,
    ) -> bool {
        match self.writer.under_way {
            Some(write) => self.wait(Source::Disk, by.min(write.began + timeout), host).await,
            None => true,
        }
    }
}
