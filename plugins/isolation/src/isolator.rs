//! A thread for each part that is in use, so that none waits for another and the daemon for none.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use berth_topology::CpuSet;
use tokio::sync::watch;
use tracing::warn;

use crate::linux::Linux;
use crate::parts::{Depth, keeper};
use crate::{Access, Cause, Goal, Part, Unmet};

/// How often to look for drift, for new IRQs and for a restarted irqbalance, which first acts after 10 seconds.
const ROUTINE: Duration = Duration::from_secs(5);

/// How soon what a new goal lacks is tried again. The pause doubles up to the routine one.
const FIRST_RETRY: Duration = Duration::from_millis(100);

/// Brings the kernel to a [`Goal`] and keeps it there. It changes nothing until it has one, and nothing when dropped.
pub struct Isolator {
    access: Access,
    workers: [Worker; 4],
}

struct Worker {
    part: Part,
    /// A berth before this one has left something to undo.
    has_journal: bool,
    request: watch::Sender<Request>,
    /// `None` until the thread has started.
    bell: Option<SyncSender<()>>,
    outcome: watch::Sender<Outcome>,
}

#[derive(Clone, Default)]
struct Request {
    number: u64,
    goal: Arc<Goal>,
}

#[derive(Clone, Default, PartialEq)]
struct Outcome {
    /// That of the request which the latest pass was for.
    number: u64,
    held: CpuSet,
    unmet: Arc<[Unmet]>,
}

impl Isolator {
    /// Starts no thread yet.
    pub fn new(access: Access) -> Self {
        let worker = |part| Worker {
            part,
            has_journal: access.journal(part).exists(),
            request: watch::Sender::default(),
            bell: None,
            outcome: watch::Sender::default(),
        };
        Self { workers: Part::ALL.map(worker), access }
    }

    /// Whether berth may have changed anything since the machine booted.
    pub fn is_in_use(&self) -> bool {
        self.workers.iter().any(|worker| worker.has_journal || worker.bell.is_some())
    }

    /// Replaces the goal, and returns at once.
    pub fn aim(&mut self, goal: &Goal) {
        for worker in &mut self.workers {
            let goal = goal.of(worker.part);
            let is_used = worker.has_journal || worker.bell.is_some() || !goal.holders.is_empty();
            if is_used && (worker.bell.is_none() || *worker.request.borrow().goal != goal) {
                worker.request.send_modify(|request| request.goal = Arc::new(goal));
                worker.wake(&self.access);
            }
        }
    }

    /// Has a part go over its goal again, since what it waits for has happened.
    pub fn retry(&mut self, part: Part) {
        for worker in self.workers.iter_mut().filter(|worker| worker.part == part && worker.bell.is_some()) {
            worker.wake(&self.access);
        }
    }

    /// What a part lacked after its latest pass, and the CPUs that the pass was for.
    pub fn unmet(&self, part: Part) -> (Arc<[Unmet]>, CpuSet) {
        let outcome = self.workers[part as usize].outcome.borrow();
        (outcome.unmet.clone(), outcome.held.clone())
    }

    /// Waits until a part has made a pass for the present goal, and gives what it lacks.
    pub fn settled(&self, part: Part) -> impl Future<Output = Arc<[Unmet]>> + use<> {
        let worker = &self.workers[part as usize];
        let (number, mut outcomes) = (worker.request.borrow().number, worker.outcome.subscribe());
        async move {
            let outcome = outcomes.wait_for(|outcome| outcome.number >= number).await;
            outcome.map(|outcome| outcome.unmet.clone()).unwrap_or_default()
        }
    }
}

impl Worker {
    fn wake(&mut self, access: &Access) {
        self.request.send_modify(|request| request.number += 1);
        if self.bell.is_none() {
            let (bell, rung) = sync_channel(1);
            let (part, access) = (self.part, access.clone());
            let (requests, outcome) = (self.request.subscribe(), self.outcome.clone());
            let thread = thread::Builder::new().name("isolation".into());
            match thread.spawn(move || run(part, access, &requests, &rung, &outcome)) {
                Ok(_) => self.bell = Some(bell),
                Err(error) => warn!("cannot start the thread for isolation.{part}: {error}"),
            }
        }
        // If it has rung already, the thread will find the latest request all the same.
        let _ = self.bell.as_ref().map(|bell| bell.try_send(()));
    }
}

fn run(
    part: Part,
    access: Access,
    requests: &watch::Receiver<Request>,
    bell: &Receiver<()>,
    outcome: &watch::Sender<Outcome>,
) {
    let mut kernel = Linux::new(part, access);
    let mut keeper = keeper(part, kernel.load());
    let (mut pause, mut retry) = (Duration::MAX, FIRST_RETRY);
    while bell.recv_timeout(pause) != Err(RecvTimeoutError::Disconnected) {
        let Request { number, goal } = requests.borrow().clone();
        let depth = if number == outcome.borrow().number { Depth::Routine } else { Depth::Full };
        let unmet: Arc<[Unmet]> = keeper.pass(&goal, depth, &mut kernel).into();
        retry = if depth == Depth::Full { FIRST_RETRY } else { ROUTINE.min(retry * 2) };
        pause = match unmet.iter().any(|unmet| unmet.cause != Cause::Unmovable) {
            true => retry,
            false if goal.holders.is_empty() && keeper.is_at_rest() => Duration::MAX,
            false => ROUTINE,
        };
        outcome.send_replace(Outcome { number, held: goal.held(), unmet });
    }
}
