//! Commands, throttle requests and device questions: each gets one answer, and in time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::promises::{Breach, Promise, ensure};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Request {
    Command,
    Throttle,
    Question,
}

/// When each request that has no answer yet must have it.
#[derive(Default)]
pub(crate) struct Requests(BTreeMap<Request, Instant>);

impl Requests {
    pub(crate) fn is_open(&self, request: Request) -> bool {
        self.0.contains_key(&request)
    }

    pub(crate) fn are_none_open(&self) -> bool {
        self.0.is_empty()
    }
}

impl World {
    /// Notes a request, unless the daemon is down or one of its kind has no answer yet.
    pub(crate) fn open(&mut self, request: Request) -> Option<()> {
        self.view().filter(|_| !self.process.requests.is_open(request))?;
        let timeout = match request {
            Request::Command => Duration::from_secs(50),
            Request::Throttle => Duration::from_secs(5),
            Request::Question => Duration::from_millis(250),
        };
        self.process.requests.0.insert(request, self.node.now + timeout);
        Some(())
    }

    pub(crate) fn close(&mut self, request: Request) {
        let was_open = self.process.requests.0.remove(&request).is_some();
        self.check(|_| {
            ensure!(was_open, OneAnswerEach, "there is no {request:?} to answer");
            Ok(())
        });
    }

    /// For just after `run_pending`.
    pub(crate) fn requests_are_answered(&self) -> Result<(), Breach> {
        for (request, &due) in &self.process.requests.0 {
            ensure!(self.process.wake_at <= due, OneAnswerEach, "a {request:?} is left waiting");
        }
        Ok(())
    }
}
