//! Kubernetes events, sent by a thread of their own so that no reply waits for a TLS handshake or the API server.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use berth_cluster::{ApiClient, Event, Recorder};
use berth_engine::{Notice, PodNotice};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tracing::warn;

/// More than one for each pod of a full node. Any beyond are dropped; the log has them all.
const QUEUE: usize = 512;

/// An event that says what an earlier one said is left out for this long.
const QUIET: Duration = Duration::from_secs(600);

/// What is free changes with every other pod, and with it the words of a refusal.
const REFUSAL_QUIET: Duration = Duration::from_secs(60);

/// Between any two, so that a fleet of nodes cannot flood the API server.
const SPACING: Duration = Duration::from_millis(200);

/// After a reboot the API server may be reachable only some time after berth has something to say.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(super) struct Events(mpsc::Sender<(Event, Instant)>);

impl Events {
    pub(super) fn start(client: ApiClient) -> anyhow::Result<Self> {
        let (sender, queue) = mpsc::channel(QUEUE);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let thread = thread::Builder::new().name("events".into());
        runtime
            .and_then(|runtime| thread.spawn(move || runtime.block_on(deliver(client, queue))))
            .context("cannot start the thread that sends events")?;
        Ok(Self(sender))
    }

    /// `detail` ends the message of a pod's event.
    pub(super) fn notice(&self, notice: &Notice, detail: &str) {
        let (pod, reason, message) = match notice {
            Notice::Pod(name, uid, notice) => {
                let Some(reason) = reason(notice) else { return };
                (Some((name.clone(), uid.clone())), reason, format!("{notice}{detail}"))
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

    pub(super) fn send(&self, event: Event) {
        let _ = self.0.try_send((event, Instant::now()));
    }
}

fn reason(notice: &PodNotice) -> Option<&'static str> {
    match notice {
        PodNotice::Placed(_) => Some("Placed"),
        PodNotice::Refused(..) => Some("PlacementRefused"),
        PodNotice::Misaligned(..) => Some("Misaligned"),
        PodNotice::Moved(_) => Some("PlacedLate"),
        PodNotice::Resized(_) => Some("PlacementResized"),
        PodNotice::Unpinned(..) => Some("Unpinned"),
        PodNotice::LostCpus(_) => Some("CPULost"),
        PodNotice::Misfit(..) | PodNotice::Conflicts(_) => Some("PlacementConflict"),
        PodNotice::Adopted(_) | PodNotice::Released(_) => None,
    }
}

async fn deliver(client: ApiClient, mut queue: mpsc::Receiver<(Event, Instant)>) {
    let mut sent = Sent::default();
    let (mut recorder, mut was_failing) = (Recorder::new(client), false);
    while let Some((event, raised)) = queue.recv().await {
        if sent.covers(&event, Instant::now()) {
            continue;
        }
        let outcome = recorder.record_until(&event, (raised + DELIVERY_TIMEOUT).into_std()).await;
        let is_failing = outcome.is_err();
        match outcome {
            Ok(()) => sent.note(&event, Instant::now()),
            Err(error) if !was_failing => warn!("{:#}", anyhow::Error::new(error)),
            Err(_) => {}
        }
        was_failing = is_failing;
        sleep(SPACING).await;
    }
}

/// The recent events. A busy node sends thousands before the first may be forgotten, so only hashes are kept.
#[derive(Default)]
struct Sent {
    hasher: RandomState,
    quiet_until: BTreeMap<u64, Instant>,
}

impl Sent {
    fn covers(&self, event: &Event, now: Instant) -> bool {
        self.keys(event).any(|(key, _)| self.quiet_until.get(&key).is_some_and(|until| now < *until))
    }

    fn note(&mut self, event: &Event, now: Instant) {
        self.quiet_until.retain(|_, until| now < *until);
        self.quiet_until.extend(self.keys(event).map(|(key, quiet)| (key, now + quiet)));
    }

    /// What makes another event a repeat of this one, and for how long.
    fn keys(&self, event: &Event) -> impl Iterator<Item = (u64, Duration)> + use<> {
        let refusal = (event.reason == "PlacementRefused")
            .then(|| (self.hasher.hash_one((event.reason, &event.pod)), REFUSAL_QUIET));
        refusal.into_iter().chain([(self.hasher.hash_one(event), QUIET)])
    }
}

#[cfg(test)]
mod tests {
    use berth_managers::PodName;

    use super::*;

    #[test]
    fn a_pod_hears_the_same_words_once_and_of_a_refusal_once_a_minute() {
        let event = |uid: &str, reason, message: &str| Event {
            pod: Some((PodName { namespace: "default".into(), name: "db".into() }, uid.into())),
            is_warning: true,
            reason,
            message: message.into(),
        };
        let (mut sent, now) = (Sent::default(), Instant::now());
        sent.note(&event("a", "PlacementRefused", "1 free"), now);
        sent.note(&event("a", "Placed", "app"), now);
        assert!(sent.covers(&event("a", "PlacementRefused", "2 free"), now));
        assert!(sent.covers(&event("a", "Placed", "app"), now));
        assert!(!sent.covers(&event("a", "Placed", "sidecar"), now));
        assert!(!sent.covers(&event("b", "PlacementRefused", "1 free"), now));

        assert!(!sent.covers(&event("a", "PlacementRefused", "2 free"), now + REFUSAL_QUIET));
        assert!(sent.covers(&event("a", "PlacementRefused", "1 free"), now + REFUSAL_QUIET));
        assert!(!sent.covers(&event("a", "Placed", "app"), now + QUIET));
        sent.note(&event("b", "Placed", "app"), now + QUIET);
        assert_eq!(sent.quiet_until.len(), 1);
    }
}
