//! Measures containers, on a thread that nothing else waits for.

mod backend;
mod container;
mod limit;
mod metrics;
mod perf;
mod pmu;
mod rotation;
mod sampler;
mod self_test;
mod turn;

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use berth_topology::Machine;

pub use self::backend::{Backend, Group, Reading};
pub use self::metrics::Metrics;
use self::perf::Perf;
pub use self::sampler::Sampler;
pub use self::self_test::{Unavailable, try_counters};
use crate::{Round, Target};

/// What to measure, and how often.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// Where the node's `/sys/fs/cgroup` is mounted, of either version.
    pub cgroup_root: PathBuf,
    /// How long a container's counters stay open. More than zero, and no more than `interval`.
    pub window: Duration,
    /// The time from one [`Round`] to the next. A container has at most one turn in it.
    pub interval: Duration,
    /// The most counter descriptors to hold at once. A turn takes two for each of the container's CPUs.
    pub budget: usize,
    /// Which events to count.
    pub counters: Counters,
}

/// Which events to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counters {
    /// Cycles and instructions.
    Hardware,
    /// Clock events, for trying the machinery without a PMU. Their counts are thrown away.
    Software,
    /// None. Usage, throttling and pressure are still read.
    Off,
}

/// A handle on the measuring thread. Dropping it tells the thread to close its counters and end.
#[derive(Debug)]
pub struct Collector {
    inbox: Arc<Inbox>,
    metrics: Metrics,
}

impl Collector {
    /// Starts the thread, which calls `on_round` after each interval. Counters that do not work are no
    /// error: the log and the metrics say why, and the rest is measured.
    pub fn start(
        mut config: Config,
        machine: &Machine,
        on_round: impl FnMut(Round) + Send + 'static,
    ) -> io::Result<Self> {
        let Config { window, interval, .. } = config;
        if window.is_zero() || window > interval {
            let complaint = format!("cannot take windows of {window:?} in an interval of {interval:?}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, complaint));
        }
        config.budget = if config.counters == Counters::Off { 0 } else { limit::make_room(config.budget) };

        let collector = Self { inbox: Arc::default(), metrics: Metrics::default() };
        let (inbox, metrics, machine) = (collector.inbox.clone(), collector.metrics(), machine.clone());
        thread::Builder::new().name("cpi".into()).spawn(move || {
            let mut perf = Perf::new(config.counters);
            let status = self_test::run(&config, &mut perf);
            run(Sampler::with_status(config, &machine, perf, status, metrics), &inbox, on_round);
        })?;
        Ok(collector)
    }

    /// Replaces the list of running containers. Returns at once, whatever the thread is doing.
    pub fn set_targets(&self, targets: Vec<Target>) {
        self.inbox.post(Message::Targets(targets));
    }

    /// The series, for a Prometheus registry.
    pub fn metrics(&self) -> Metrics {
        self.metrics.clone()
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.inbox.post(Message::Stop);
    }
}

fn run(mut sampler: Sampler<Perf>, inbox: &Inbox, mut on_round: impl FnMut(Round)) {
    let start = Instant::now();
    loop {
        match inbox.take(sampler.deadline().saturating_sub(start.elapsed())) {
            Some(Message::Stop) => return,
            Some(Message::Targets(targets)) => sampler.set_targets(targets, start.elapsed()),
            None => {}
        }
        if let Some(round) = sampler.advance(start.elapsed()) {
            on_round(round);
        }
    }
}

#[derive(Debug)]
enum Message {
    Targets(Vec<Target>),
    Stop,
}

/// Holds only the latest message, so a slow thread neither blocks the sender nor builds up a queue.
#[derive(Debug, Default)]
struct Inbox {
    latest: Mutex<Option<Message>>,
    posted: Condvar,
}

impl Inbox {
    fn post(&self, message: Message) {
        *lock(&self.latest) = Some(message);
        self.posted.notify_one();
    }

    fn take(&self, timeout: Duration) -> Option<Message> {
        let waited = self.posted.wait_timeout_while(lock(&self.latest), timeout, |latest| latest.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.take()
    }
}

/// The values behind this module's locks are only ever replaced whole, so a panic cannot spoil one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
