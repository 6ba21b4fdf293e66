//! The answer that a plugin owes to a call.

use std::fmt;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use crate::convert::encode_with;
use crate::ttrpc::{Code, Outcome, failure};
use crate::{Additions, Created, Labels};

/// The way to answer one call, from any task.
///
/// Dropping it answers with a success that changes nothing, so a plugin that forgets a call
/// does not hold up a container.
pub struct Reply<T> {
    call: Call,
    encode: fn(T) -> Vec<u8>,
    fragile: Vec<String>,
    labels: Vec<Labels>,
}

impl<T> Reply<T> {
    /// Answers with success.
    pub fn send(mut self, value: T) {
        self.call.outcome = Ok((self.encode)(value));
    }

    /// Answers with an error. For a creation, the pod's status shows `message`.
    pub fn refuse(mut self, message: String) {
        self.call.outcome = Err(failure(Code::Unknown, message));
    }

    /// For a `Synchronize` or a `Start`: the ids of its containers that an update would rob of their GPUs.
    pub fn fragile_containers(&self) -> &[String] {
        &self.fragile
    }

    pub(crate) fn with_fragile(self, fragile: Vec<String>) -> Self {
        Self { fragile, ..self }
    }

    /// For a `Synchronize`, a `Create` or a `Start`: the labels of its pods, in their order.
    pub fn labels(&self) -> &[Labels] {
        &self.labels
    }

    pub(crate) fn with_labels(self, labels: Vec<Labels>) -> Self {
        Self { labels, ..self }
    }

    /// How long until the runtime gives up on the plugin and carries on without it.
    pub fn time_left(&self) -> Duration {
        self.call.timeout.saturating_sub(self.call.received.elapsed())
    }
}

impl Reply<Created> {
    /// Answers with success, and with more for the new container.
    pub fn send_with(mut self, created: Created, additions: Additions) {
        self.call.outcome = Ok(encode_with(created, additions));
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("time_left", &self.time_left()).finish_non_exhaustive()
    }
}

/// The outcome of the call on a ttrpc stream.
pub(crate) struct Answer {
    pub(crate) stream: u32,
    pub(crate) outcome: Outcome,
}

/// A call in progress. It is answered when dropped, and so exactly once.
pub(crate) struct Call {
    stream: u32,
    received: Instant,
    timeout: Duration,
    outcome: Outcome,
    answers: mpsc::UnboundedSender<Answer>,
}

impl Call {
    pub(crate) fn new(stream: u32, timeout: Duration, answers: mpsc::UnboundedSender<Answer>) -> Self {
        Self { stream, received: Instant::now(), timeout, outcome: Ok(Vec::new()), answers }
    }

    /// Hands the call over to the plugin.
    pub(crate) fn reply<T>(self, encode: fn(T) -> Vec<u8>) -> Reply<T> {
        Reply { call: self, encode, fragile: Vec::new(), labels: Vec::new() }
    }

    pub(crate) fn finish(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let outcome = std::mem::replace(&mut self.outcome, Ok(Vec::new()));
        // Each connection has its own channel, so a late answer cannot reach the next one.
        let _ = self.answers.send(Answer { stream: self.stream, outcome });
    }
}
