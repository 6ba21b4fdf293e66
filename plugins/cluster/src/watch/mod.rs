//! Following some objects through restarts and outages of the API server.

mod holdings;
mod node;
mod requests;
pub(crate) mod wire;

use std::mem;
use std::pin::pin;
use std::time::Duration;

use berth_model::describe;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

pub(crate) use self::node::follow_as;
pub use self::node::follow_pods;
pub(crate) use self::requests::Query;
use self::requests::{Change, Changes, Failure, Source};
use crate::Access;
use crate::api::{Cause, Paging, Version};
use crate::backoff::Backoff;

/// Takes in what a watch finds. Objects are filtered JSON, and an error leads to a new list.
pub(crate) trait Receiver {
    async fn progress(&mut self, progress: Progress);
    fn listed(&mut self, object: &[u8]) -> Result<(), Cause>;
    async fn changed(&mut self, object: &[u8], is_deleted: bool) -> Result<(), Cause>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// The objects of any list that has not ended no longer count.
    ListAsked,
    /// The list is whole, and any outage is over.
    ListEnded,
    Broken,
    /// An outage is over, without a new list.
    Resumed,
}

/// Never returns. It keeps trying while the server or the credentials are not there.
pub(crate) async fn follow(query: &Query, access: &Access, receiver: impl Receiver) {
    Watch::new(query, receiver).run(access).await;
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

struct Watch<'a, R> {
    query: &'a Query,
    receiver: R,
    /// How far the receiver has been brought, or `None` if it needs a list.
    version: Option<Version>,
    errors_at_version: u32,
    paging: Paging,
    broken: bool,
    /// The last failure was an error inside a watch, so the next watch proves nothing by opening.
    on_probation: bool,
    quick: Backoff,
    slow: Backoff,
}

impl<'a, R: Receiver> Watch<'a, R> {
    fn new(query: &'a Query, receiver: R) -> Self {
        Self {
            query,
            receiver,
            version: None,
            errors_at_version: 0,
            paging: Paging::Pages,
            broken: false,
            on_probation: false,
            quick: QUICK,
            slow: SLOW,
        }
    }

    async fn run(&mut self, access: &Access) {
        loop {
            // Credentials are read again after every failure, since they may be what failed.
            let failure = match Source::new(self.query, access).await {
                Ok(source) => self.follow(&source).await,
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
                warn!("the {} watch is down, and keeps trying: {}", self.query.noun, describe(&failure));
                self.receiver.progress(Progress::Broken).await;
            }
            let backoff = if needs_list || failure.is_costly() { &mut self.slow } else { &mut self.quick };
            sleep(backoff.next(failure.retry_after())).await;
        }
    }

    /// Opens one watch after another, until one fails.
    async fn follow(&mut self, source: &Source<'_>) -> Failure {
        loop {
            let changes = match self.open(source).await {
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

    async fn open(&mut self, source: &Source<'_>) -> Result<Changes, Failure> {
        let since = match self.version.clone() {
            Some(version) => version,
            None => self.list(source).await?,
        };
        source.watch(&since).await
    }

    async fn list(&mut self, source: &Source<'_>) -> Result<Version, Failure> {
        self.receiver.progress(Progress::ListAsked).await;
        let outcome = source.list(self.paging, |object| self.receiver.listed(object)).await;
        // A server too slow to page before its token expires would be so every time.
        self.paging = if matches!(outcome, Err(Failure::Expired)) { Paging::Whole } else { Paging::Pages };
        let version = outcome?;
        self.end_outage();
        self.receiver.progress(Progress::ListEnded).await;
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
                self.receiver.progress(Progress::Resumed).await;
            }
            let change = match early {
                Some(change) => change,
                None => next.await?,
            };
            let Some(Change { version, object, is_deleted }) = change else { return Ok(()) };
            if let Some(object) = object {
                self.receiver.changed(&object, is_deleted).await.map_err(Failure::Derailed)?;
            }
            if version.is_some() {
                (self.version, self.errors_at_version) = (version, 0);
            }
        }
    }

    /// Returns whether there was an outage.
    fn end_outage(&mut self) -> bool {
        if self.broken {
            info!("the {} watch is up", self.query.noun);
        }
        mem::take(&mut self.broken)
    }
}
