//! Following one node's pods through restarts and outages of the API server.

mod holdings;
mod requests;
mod wire;

use std::mem;
use std::pin::pin;
use std::time::Duration;

use berth_model::{PodEvent, describe};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use self::holdings::Holdings;
use self::requests::{Change, Changes, Failure, List, Pods};
use crate::Access;
use crate::api::{Paging, Version};
use crate::backoff::Backoff;

/// Reports the pods of `node` until the receiver of `events` is dropped. No failure ends it: it keeps trying
/// while the server or the credentials are not there.
pub async fn follow_pods(node: String, access: Access, events: mpsc::Sender<PodEvent>) {
    follow_as(node, access, events, Some).await;
}

pub(crate) async fn follow_as<E>(
    node: String,
    access: Access,
    events: mpsc::Sender<E>,
    convert: fn(PodEvent) -> Option<E>,
) {
    let mut watch = Watch::new(&events, convert);
    tokio::select! {
        () = events.closed() => {}
        () = watch.run(&node, &access) => {}
    }
}

/// After failures that cost the server nothing, so that berth is back soon after a restart.
const QUICK: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
/// After failures that may come from overload, or that lead to another list.
const SLOW: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));

/// A watch that stays open this long shows a healthy server.
const HEALTHY_AFTER: Duration = Duration::from_secs(3);

/// An error inside a watch comes right after the watch opens, if its cause is still there.
const PROBATION: Duration = Duration::from_secs(1);

/// So many errors inside watches of one version suggest a change that the server cannot send.
const MAX_ERRORS_AT_VERSION: u32 = 3;

struct Watch<'a, E> {
    events: &'a mpsc::Sender<E>,
    convert: fn(PodEvent) -> Option<E>,
    /// How far the receiver has been brought, or `None` if it needs a list.
    version: Option<Version>,
    errors_at_version: u32,
    holdings: Holdings,
    paging: Paging,
    broken: bool,
    /// The last failure was an error inside a watch, so the next watch proves nothing by opening.
    on_probation: bool,
    quick: Backoff,
    slow: Backoff,
}

impl<'a, E> Watch<'a, E> {
    fn new(events: &'a mpsc::Sender<E>, convert: fn(PodEvent) -> Option<E>) -> Self {
        Self {
            events,
            convert,
            version: None,
            errors_at_version: 0,
            holdings: Holdings::default(),
            paging: Paging::Pages,
            broken: false,
            on_probation: false,
            quick: QUICK,
            slow: SLOW,
        }
    }

    async fn run(&mut self, node: &str, access: &Access) {
        loop {
            // Credentials are read again after every failure, since they may be what failed.
            let failure = match Pods::on(node, access).await {
                Ok(pods) => self.follow(&pods).await,
                Err(failure) => failure,
            };
            self.on_probation = matches!(failure, Failure::Ended(_));
            self.errors_at_version += u32::from(self.on_probation && !failure.is_throttled());
            let needs_list = matches!(failure, Failure::Expired | Failure::Derailed(_))
                || self.errors_at_version >= MAX_ERRORS_AT_VERSION;
            if needs_list {
                (self.version, self.errors_at_version) = (None, 0);
            }
            if !matches!(failure, Failure::Expired) && !mem::replace(&mut self.broken, true) {
                warn!("the pod watch is down, and keeps trying: {}", describe(&failure));
                self.send(PodEvent::Broken).await;
            }
            let backoff = if needs_list || failure.is_costly() { &mut self.slow } else { &mut self.quick };
            sleep(backoff.next(failure.retry_after())).await;
        }
    }

    /// Opens one watch after another, until one fails.
    async fn follow(&mut self, pods: &Pods) -> Failure {
        loop {
            let changes = match self.open(pods).await {
                Ok(changes) => changes,
                Err(failure) => return failure,
            };
            let opened = Instant::now();
            let outcome = self.forward(changes).await;
            let was_healthy = !self.broken && opened.elapsed() >= HEALTHY_AFTER;
            if was_healthy {
                self.quick.reset();
                self.slow.reset();
            }
            match outcome {
                Ok(()) if was_healthy => {}
                // A watch that ends at once must not cause a busy loop.
                Ok(()) => sleep(self.quick.next(None)).await,
                Err(failure) => return failure,
            }
        }
    }

    async fn open(&mut self, pods: &Pods) -> Result<Changes, Failure> {
        let since = match self.version.clone() {
            Some(version) => version,
            None => self.list(pods).await?,
        };
        pods.watch(&since).await
    }

    async fn list(&mut self, pods: &Pods) -> Result<Version, Failure> {
        self.send(PodEvent::ListAsked).await;
        let outcome = pods.list(self.paging).await;
        // A server too slow to page before its token expires would be so every time.
        self.paging = if matches!(outcome, Err(Failure::Expired)) { Paging::Whole } else { Paging::Pages };
        let List { version, pods, mirrors, holdings } = outcome?;
        self.holdings = holdings;
        self.end_outage();
        for event in [PodEvent::Listed(pods)].into_iter().chain(mirrors) {
            self.send(event).await;
        }
        self.version = Some(version.clone());
        Ok(version)
    }

    /// Passes on the changes of one watch until it ends.
    async fn forward(&mut self, mut changes: Changes) -> Result<(), Failure> {
        loop {
            let mut next = pin!(changes.next());
            let early = if mem::take(&mut self.on_probation) {
                timeout(PROBATION, &mut next).await.ok().transpose()?
            } else {
                None
            };
            if self.end_outage() {
                self.send(PodEvent::Resumed).await;
            }
            let change = match early {
                Some(change) => change,
                None => next.await?,
            };
            let Some(Change { version, event, bytes }) = change else { return Ok(()) };
            match &event {
                Some(PodEvent::Changed(pod)) => {
                    self.holdings.put(&pod.spec, bytes).map_err(Failure::Derailed)?
                }
                Some(PodEvent::Deleted(uid)) => self.holdings.remove(uid),
                _ => {}
            }
            if version.is_some() {
                (self.version, self.errors_at_version) = (version, 0);
            }
            if let Some(event) = event {
                self.send(event).await;
            }
        }
    }

    /// Returns whether there was an outage.
    fn end_outage(&mut self) -> bool {
        if self.broken {
            info!("the pod watch is up");
        }
        mem::take(&mut self.broken)
    }

    async fn send(&self, event: PodEvent) {
        // Sending fails only once the receiver is gone, and the whole watch is then dropped.
        if let Some(event) = (self.convert)(event) {
            let _ = self.events.send(event).await;
        }
    }
}
