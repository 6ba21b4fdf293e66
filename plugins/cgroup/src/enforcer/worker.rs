//! The enforcer's thread, which waits for requests, answers and deadlines, and runs a pass after each.
//!
//! At most one call to systemd is under way, so calls take effect in order. Passes go on beside it, so a
//! call that hangs holds up nothing but later calls.

use std::future::pending;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_model::describe;
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::mailbox::{Mailbox, Waiter};
use super::systemd::{Answer, Outage, Systemd};
use super::tracker::{Call, Route, Tracker};
use crate::{Bus, Hierarchy, Settled};

/// Serves the mailbox until it is told to stop.
pub(super) async fn run(hierarchy: Hierarchy, bus: Bus, mailbox: Arc<Mailbox>) {
    let mut tracker = Tracker::new(hierarchy);
    let mut client = Systemd::on(bus).map(SystemdClient::open);
    let mut waiters: Vec<Waiter> = Vec::new();
    loop {
        let requests = mailbox.take();
        if requests.stop {
            return;
        }
        if let Some(settings) = requests.settings {
            tracker.replace(settings);
        }
        tracker.amend(requests.changes);
        if requests.recheck {
            tracker.doubt_all();
        }
        waiters.extend(requests.waiters);
        // A caller that has stopped waiting has no deadline to bypass systemd for.
        waiters.retain(|waiter| !waiter.reply.is_closed());

        let now = Instant::now();
        let in_time = waiters.iter().all(|waiter| now < waiter.deadline);
        let answering = client.as_ref().is_some_and(|client| client.backoff.is_none());
        let repairs = tracker.pass(if in_time && answering { Route::Systemd } else { Route::Direct }, now);
        mailbox.lock().repairs.extend(repairs);
        let retry_at = client.as_mut().and_then(|client| client.call_next(&mut tracker, now));

        let report = (!waiters.is_empty() && !tracker.is_waiting()).then(|| tracker.report());
        let (owes_systemd, outstanding) = (tracker.owes_systemd(), !tracker.is_at_rest());
        let unmet = {
            // Under one lock, so that no caller finds the worker at rest and the report missing.
            let mut inbox = mailbox.lock();
            (inbox.owes_systemd, inbox.outstanding) = (owes_systemd, outstanding);
            report.map(|Settled { direct, unmet, .. }| {
                inbox.direct.extend(direct);
                unmet
            })
        };
        if let Some(unmet) = unmet {
            for waiter in mem::take(&mut waiters) {
                // A caller that gave up needs no answer.
                let _ = waiter.reply.send(unmet.clone());
            }
        }

        let read_at = tracker.is_reading_back().then_some(now + READ_BACK_EVERY);
        let wake_at = waiters.iter().map(|waiter| waiter.deadline).chain(read_at).chain(retry_at).min();
        tokio::select! {
            () = mailbox.filled() => {}
            () = sleep_until(wake_at) => {}
            Some((call, answer)) = async { client.as_mut()?.answer().await } => {
                tracker.answered(&call, answer.as_ref(), Instant::now());
            }
        }
    }
}

/// systemd writes a unit's files just after its reply, and nothing announces that.
const READ_BACK_EVERY: Duration = Duration::from_millis(1);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// A handle on the task that talks to systemd.
struct SystemdClient {
    calls: mpsc::UnboundedSender<Call>,
    answers: mpsc::UnboundedReceiver<(Call, Result<Answer, Outage>)>,
    busy: bool,
    /// Set from a failed call until the next one that is answered.
    backoff: Option<Backoff>,
}

#[derive(Clone, Copy)]
struct Backoff {
    pause: Duration,
    until: Instant,
}

impl SystemdClient {
    fn open(mut systemd: Systemd) -> Self {
        let (calls, mut asked) = mpsc::unbounded_channel::<Call>();
        let (answered, answers) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(call) = asked.recv().await {
                let answer = systemd.set(&call.unit, &call.properties).await;
                if answered.send((call, answer)).is_err() {
                    break;
                }
            }
        });
        Self { calls, answers, busy: false, backoff: None }
    }

    /// Begins the next call if none is under way, or says when the pause after a failure ends.
    fn call_next(&mut self, tracker: &mut Tracker, now: Instant) -> Option<Instant> {
        let paused_until = self.backoff.map(|backoff| backoff.until).filter(|&until| now < until);
        if !self.busy && paused_until.is_none() {
            self.busy = tracker.next_call().is_some_and(|call| self.calls.send(call).is_ok());
        }
        paused_until
    }

    /// Waits for the call under way to end, with systemd's answer if there was one.
    async fn answer(&mut self) -> Option<(Call, Option<Answer>)> {
        let (call, answer) = self.answers.recv().await?;
        self.busy = false;
        let pause = match (&answer, self.backoff) {
            (Ok(_), None) => None,
            (Ok(_), Some(_)) => {
                info!("systemd answers again");
                None
            }
            (Err(outage), None) => {
                warn!("writing cgroups directly until systemd answers: {}", describe(outage));
                Some(FIRST_PAUSE)
            }
            (Err(_), Some(backoff)) => Some(LONGEST_PAUSE.min(backoff.pause * 2)),
        };
        self.backoff = pause.map(|pause| Backoff { pause, until: Instant::now() + pause });
        Some((call, answer.ok()))
    }
}

async fn sleep_until(moment: Option<Instant>) {
    match moment {
        Some(moment) => tokio::time::sleep_until(moment.into()).await,
        None => pending().await,
    }
}
