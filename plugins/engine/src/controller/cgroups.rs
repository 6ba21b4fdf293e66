//! Handing the desired settings to the cgroups, waiting for them, and clearing them when berth leaves.

use std::time::Duration;

use super::budget::Budget;
use super::{Applied, Controller, Host, Job, Output, Source};

/// How long systemd gets to clear berth's cpusets before they are written directly.
const CLEAR_TIMEOUT: Duration = Duration::from_millis(1250);

#[derive(Debug, Default)]
pub(super) struct Settling {
    /// How the latest wait for the cgroups ended, or `None` while it is under way.
    outcome: Option<Applied>,
    clearing: Clearing,
}

/// How far the present attempt to clear berth's cpusets has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Clearing {
    #[default]
    Due,
    /// The wait under way began after the clearing settings were handed out, so its outcome is theirs.
    Settling,
    Ended,
}

impl Settling {
    pub(super) fn outcome(&self) -> Option<Applied> {
        self.outcome
    }

    pub(super) fn has_clearing_ended(&self) -> bool {
        self.clearing == Clearing::Ended
    }

    pub(super) fn retry_clearing(&mut self) {
        if self.has_clearing_ended() {
            self.restart_clearing();
        }
    }

    /// What is to be cleared has changed, so no wait under way speaks for it.
    pub(super) fn restart_clearing(&mut self) {
        self.clearing = Clearing::Due;
    }
}

impl Controller {
    pub(super) fn apply(&mut self, host: &mut impl Host) {
        // After a crash, only the saved mode would tell an observer that there are cpusets to clear.
        if self.is_saving_takeover() {
            return;
        }
        if let Some(changes) = self.node.take_cgroup_changes().filter(|changes| !changes.is_empty()) {
            host.apply(changes);
        }
    }

    /// Waits until the cgroups read back right, for as long as the runtime can wait.
    pub(super) async fn settle(&mut self, budget: Budget, host: &mut impl Host) {
        let now = host.now();
        self.start_settling(budget.long_step(now), host);
        if !self.wait(Source::Cgroups, now + budget.rest(now), host).await {
            self.outputs.push(Output::Warning(
                "the cgroups are not set yet, and the runtime can wait no longer".into(),
            ));
        }
    }

    pub(super) fn start_settling(&mut self, timeout: Duration, host: &mut impl Host) {
        self.apply(host);
        self.settling.outcome = None;
        if self.settling.clearing == Clearing::Settling {
            self.settling.restart_clearing();
        }
        host.start(Job::Settle(timeout));
    }

    /// The settings must have been handed out with [`apply`](Self::apply).
    pub(super) fn start_clearing(&mut self, host: &mut impl Host) {
        if self.node.is_clearing() && self.settling.clearing == Clearing::Due {
            self.settling = Settling { outcome: None, clearing: Clearing::Settling };
            host.start(Job::SettleForGood(CLEAR_TIMEOUT));
        }
    }

    pub(super) fn on_applied(&mut self, applied: Applied) {
        self.settling.outcome = Some(applied);
        if self.settling.clearing == Clearing::Settling {
            self.settling.clearing = Clearing::Ended;
            match applied {
                Applied::No => {}
                // systemd's next reload would bring the cpusets back, so berth keeps at them.
                Applied::Directly => self.node.parted(),
                Applied::Yes => self.node.cleared(),
            }
        }
    }
}
