//! How the time for one answer to the runtime is shared among its steps.
//!
//! The runtime drops a plugin that is late, and every container on the node waits meanwhile. Each share is of the
//! time that is left, so no number of steps can use it up.

use std::time::{Duration, Instant};

/// The longest that one step waits for another party.
pub(super) const STEP_TIMEOUT: Duration = Duration::from_millis(250);

/// A call may have waited unread on a busy node, and its answer needs a moment too.
const MARGIN: Duration = Duration::from_millis(600);

#[derive(Clone, Copy)]
pub(super) struct Budget {
    deadline: Instant,
}

impl Budget {
    pub(super) fn until(deadline: Instant) -> Self {
        Self { deadline }
    }

    /// For the kubelet, the watch or the machine.
    pub(super) fn step(self, now: Instant) -> Duration {
        (self.left(now) / 8).min(STEP_TIMEOUT)
    }

    /// For the devices of a new pod, and for systemd before cgroups are written directly.
    pub(super) fn long_step(self, now: Instant) -> Duration {
        self.step(now) * 2
    }

    /// For the save of an admission, after which little is left to do.
    pub(super) fn admission_save(self, now: Instant) -> Duration {
        self.left(now) / 2
    }

    /// For a save that the wait for the cgroups follows.
    pub(super) fn save(self, now: Instant) -> Duration {
        self.left(now) / 4
    }

    /// For the cgroups, which are the last step.
    pub(super) fn rest(self, now: Instant) -> Duration {
        self.left(now).saturating_sub(MARGIN)
    }

    fn left(self, now: Instant) -> Duration {
        self.deadline.saturating_duration_since(now)
    }
}
