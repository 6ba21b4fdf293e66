//! Following one node's pods through restarts and outages of the API server.

use std::mem;
use std::time::Duration;

use berth_model::{PodSpec, PodTraits, PodUid, describe};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::Access;
use crate::api::{ApiError, Pods};
use crate::wire::Version;

/// News of the node's pods. Mirror pods are left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WatchEvent {
    /// A list is about to be asked for. This is in the queue before the request goes out, and comes again
    /// with each attempt.
    ListAsked,
    /// All of the node's pods, as of some moment after the last [`ListAsked`](Self::ListAsked). It ends an
    /// outage.
    Listed(Vec<WatchedPod>),
    /// A pod was added or changed.
    Changed(WatchedPod),
    /// A pod is gone from the API server. Its containers may still run.
    Deleted(PodUid),
    /// An outage began, so changes are not arriving. It comes once for each outage.
    Broken,
    /// The outage ended without a new list. The changes that were missed follow.
    Resumed,
}

/// A pod as the API server has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchedPod {
    /// What it asks for. A spec that cannot be read appears as a Burstable pod with no containers.
    pub spec: PodSpec,
    /// What bears on measuring it and on acting against it.
    pub traits: PodTraits,
    /// Its phase is Succeeded or Failed, so none of its containers will start again.
    pub finished: bool,
}

/// Reports the pods of `node` until the receiver of `events` is dropped. No failure ends it: it keeps trying
/// while the server or the credentials are not there.
pub async fn watch_pods(node: String, access: Access, events: mpsc::Sender<WatchEvent>) {
    let mut watch = Watch { events: &events, version: None, broken: false, pause: FIRST_PAUSE };
    tokio::select! {
        () = events.closed() => {}
        () = watch.run(&node, &access) => {}
    }
}

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

struct Watch<'a> {
    events: &'a mpsc::Sender<WatchEvent>,
    /// How far the receiver has been brought, or `None` if it needs a list.
    version: Option<Version>,
    broken: bool,
    pause: Duration,
}

impl Watch<'_> {
    async fn run(&mut self, node: &str, access: &Access) {
        loop {
            // Credentials are read again after every failure, since they may be what failed.
            let error = match Pods::on(node, access).await {
                Ok(pods) => self.follow(&pods).await,
                Err(error) => error,
            };
            if matches!(error, ApiError::Expired | ApiError::Derailed(_)) {
                self.version = None;
            }
            if !matches!(error, ApiError::Expired) && !mem::replace(&mut self.broken, true) {
                warn!("the pod watch is down, and keeps trying: {}", describe(&error));
                self.send(WatchEvent::Broken).await;
            }
            self.back_off().await;
        }
    }

    /// Opens one watch after another, until one fails.
    async fn follow(&mut self, pods: &Pods) -> ApiError {
        loop {
            let began = Instant::now();
            let outcome = self.watch_once(pods).await;
            // Only a watch that lasted shows a healthy server. One that ends at once must not make us spin.
            let lasted = !self.broken && began.elapsed() >= LONGEST_PAUSE;
            if lasted {
                self.pause = FIRST_PAUSE;
            }
            match outcome {
                Ok(()) if lasted => {}
                Ok(()) => self.back_off().await,
                Err(error) => return error,
            }
        }
    }

    async fn watch_once(&mut self, pods: &Pods) -> Result<(), ApiError> {
        let since = match self.version.clone() {
            Some(version) => version,
            None => self.list(pods).await?,
        };
        let mut changes = pods.watch(&since).await?;
        if self.end_outage() {
            self.send(WatchEvent::Resumed).await;
        }
        while let Some((version, event)) = changes.next().await? {
            self.version = Some(version);
            if let Some(event) = event {
                self.send(event).await;
            }
        }
        Ok(())
    }

    async fn list(&mut self, pods: &Pods) -> Result<Version, ApiError> {
        self.send(WatchEvent::ListAsked).await;
        let (version, listed) = pods.list().await?;
        self.end_outage();
        self.send(WatchEvent::Listed(listed)).await;
        self.version = Some(version.clone());
        Ok(version)
    }

    /// Returns whether there was one.
    fn end_outage(&mut self) -> bool {
        if self.broken {
            info!("the pod watch is up");
        }
        mem::take(&mut self.broken)
    }

    async fn back_off(&mut self) {
        tokio::time::sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
    }

    async fn send(&self, event: WatchEvent) {
        // This fails only once the receiver is gone, and `watch_pods` then drops the whole watch.
        let _ = self.events.send(event).await;
    }
}
