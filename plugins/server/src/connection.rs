//! Whether a connection is busy or idle.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

/// A handler's way to say when it works for its client. A connection starts idle.
#[derive(Clone, Debug)]
pub struct Connection(watch::Sender<Activity>);

/// Keeps a connection busy until dropped.
#[derive(Debug)]
#[must_use]
pub struct Busy(Connection);

#[derive(Debug)]
struct Activity {
    /// How many [`Busy`] guards there are.
    guards: usize,
    last_busy: Instant,
}

impl Connection {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::new(Activity { guards: 0, last_busy: Instant::now() }))
    }

    /// Marks the connection as busy. The guard must not be held while waiting for the client.
    pub fn busy(&self) -> Busy {
        self.0.send_modify(|activity| activity.guards += 1);
        Busy(self.clone())
    }

    /// Returns once the connection has been idle for `duration` without a break.
    pub async fn idle_for(&self, duration: Duration) {
        let mut changes = self.0.subscribe();
        loop {
            let since = self.idle_since();
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = sleep_until(since.unwrap_or_else(Instant::now) + duration), if since.is_some() => return,
            }
        }
    }

    pub(crate) fn idle_since(&self) -> Option<Instant> {
        let activity = self.0.borrow();
        (activity.guards == 0).then_some(activity.last_busy)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let Self(Connection(activity)) = self;
        activity.send_modify(|activity| {
            *activity = Activity { guards: activity.guards - 1, last_busy: Instant::now() };
        });
    }
}
