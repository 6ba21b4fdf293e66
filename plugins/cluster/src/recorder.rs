//! A stream of events, sent with retries and over one connection while they come close together.

use std::time::{Duration, Instant};

use crate::api::{Refusal, Server};
use crate::backoff::Backoff;
use crate::{ActError, ApiClient, Event};

/// Reading the credentials and connecting cost more than placing a container, so a burst of events shares them.
const REUSE_FOR: Duration = Duration::from_secs(60);

/// Records events one after another.
pub struct Recorder {
    client: ApiClient,
    server: Option<Server>,
    connected_at: Instant,
}

impl Recorder {
    /// Reads and sends nothing yet.
    pub fn new(client: ApiClient) -> Self {
        Self { client, server: None, connected_at: Instant::now() }
    }

    /// Creates an event, and tries again until `deadline` while the server is unreachable or overloaded.
    ///
    /// Pauses grow to 30 seconds, with jitter, on top of any `Retry-After`. The last pause is waited out too, so
    /// a caller that goes on to its next event does not press the server either.
    pub async fn record_until(&mut self, event: &Event, deadline: Instant) -> Result<(), ActError> {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(30));
        loop {
            let Err(error) = self.record(event).await else { return Ok(()) };
            let retry_after = match &error {
                ActError::Unreachable { .. } => None,
                ActError::Failed { source, .. }
                    if let Some(refusal) = Refusal::of(source)
                        && is_transient(refusal) =>
                {
                    refusal.retry_after
                }
                _ => return Err(error),
            };
            tokio::time::sleep(backoff.next(retry_after)).await;
            if tokio::time::Instant::now() >= deadline.into() {
                return Err(error);
            }
        }
    }

    async fn record(&mut self, event: &Event) -> Result<(), ActError> {
        if self.server.is_none() || self.connected_at.elapsed() >= REUSE_FOR {
            (self.server, self.connected_at) = (None, Instant::now());
        }
        // Credentials are read again after every failure, since they may be what failed.
        self.client.record_through(&mut self.server, event).await.inspect_err(|_| self.server = None)
    }
}

/// Whether the server, or a proxy before it, is overloaded or restarting.
fn is_transient(refusal: &Refusal) -> bool {
    refusal.retry_after.is_some() || matches!(refusal.code.as_u16(), 429 | 502..=504)
}
