//! Kubernetes events, sent by a task of their own so that nothing waits for the API server.

use std::collections::HashMap;
use std::time::Duration;

use berth_cluster::{ActError, Actor, Event};
use berth_engine::{News, Notice};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tracing::warn;

/// More than one for each pod of a full node. Any beyond are dropped; the log has them all.
const QUEUE: usize = 512;

/// An event that says what an earlier one said is left out for this long.
const QUIET: Duration = Duration::from_secs(600);

/// Between any two, so that a fleet of nodes cannot flood the API server.
const SPACING: Duration = Duration::from_millis(200);

/// After a reboot the API server may be reachable only some time after berth has something to say.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Events(mpsc::Sender<(Event, Instant)>);

impl Events {
    pub(super) fn start(actor: Actor) -> Self {
        let (sender, queue) = mpsc::channel(QUEUE);
        tokio::spawn(deliver(actor, queue));
        Self(sender)
    }

    pub(super) fn notice(&self, notice: &Notice) {
        let (pod, reason, message) = match notice {
            Notice::Pod(name, uid, news) => {
                let Some(reason) = reason(news) else { return };
                (Some((name.clone(), uid.clone())), reason, news.to_string())
            }
            Notice::Conflict(_) => (None, "PlacementConflict", notice.to_string()),
            Notice::ModeChanged(_) | Notice::Unsaved(_) => return,
        };
        self.send(Event { pod, is_warning: notice.is_warning(), reason, message });
    }

    /// Logs a warning, and records it on the node.
    pub(super) fn warn(&self, reason: &'static str, message: String) {
        warn!("{message}");
        self.send(Event { pod: None, is_warning: true, reason, message });
    }

    fn send(&self, event: Event) {
        let _ = self.0.try_send((event, Instant::now()));
    }
}

fn reason(news: &News) -> Option<&'static str> {
    match news {
        News::Moved(_) => Some("PlacedLate"),
        News::Resized(_) => Some("PlacementResized"),
        News::Unpinned(..) => Some("Unpinned"),
        News::LostCpus(_) => Some("CPULost"),
        News::Misfit(..) | News::Conflicts(_) => Some("PlacementConflict"),
        News::Placed(_) | News::Adopted(_) | News::Released(_) | News::Refused(..) | News::Misaligned(..) => {
            None
        }
    }
}

async fn deliver(actor: Actor, mut queue: mpsc::Receiver<(Event, Instant)>) {
    let mut sent: HashMap<Event, Instant> = HashMap::new();
    let mut was_failing = false;
    while let Some((event, raised)) = queue.recv().await {
        sent.retain(|_, time| time.elapsed() < QUIET);
        if sent.contains_key(&event) {
            continue;
        }
        let mut outcome = actor.record(&event).await;
        while matches!(outcome, Err(ActError::Unreachable { .. })) && raised.elapsed() < PATIENCE {
            sleep(RETRY_PAUSE).await;
            outcome = actor.record(&event).await;
        }
        let is_failing = outcome.is_err();
        match outcome {
            Ok(()) => drop(sent.insert(event, Instant::now())),
            Err(error) if !was_failing => warn!("{:#}", anyhow::Error::new(error)),
            Err(_) => {}
        }
        was_failing = is_failing;
        sleep(SPACING).await;
    }
}
