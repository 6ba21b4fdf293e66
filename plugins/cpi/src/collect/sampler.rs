//! The cycle of windows and intervals. Time is an argument, so a test can run hours of it at once.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use berth_cgroup::Hierarchy;
use berth_model::ContainerId;
use berth_topology::Machine;
use tracing::{debug, warn};

use super::backend::DESCRIPTORS_PER_GROUP;
use super::container::Container;
use super::metrics::Snapshot;
use super::rotation::Rotation;
use super::self_test::Status;
use super::turn::{CoreKinds, Dropped, Turn};
use super::{Backend, Config, Counters, Metrics};
use crate::{Round, Target};

/// How often usage is read and open turns are checked.
const REFRESH: Duration = Duration::from_secs(3);

/// With counters off there are no turns, and only a scrape reads the usage.
const REFRESH_WHILE_OFF: Duration = Duration::from_secs(15);

/// All that a [`Collector`](super::Collector) does, without its thread, clock and self-test.
///
/// An interval starts with as many windows as fit in it, back to back. Times count from the sampler's making.
pub struct Sampler<B: Backend> {
    config: Config,
    hierarchy: Hierarchy,
    backend: B,
    status: Status,
    kinds: CoreKinds,
    metrics: Metrics,
    containers: BTreeMap<ContainerId, Container>,
    rotation: Rotation<ContainerId>,
    turns: BTreeMap<ContainerId, Turn<B::Group>>,
    dropped: BTreeMap<Dropped, u64>,
    interval_began: Duration,
    /// The part of this interval that no window has taken.
    unspent: Duration,
    window_ends: Option<Duration>,
    next_refresh: Duration,
}

impl<B: Backend> Sampler<B> {
    /// A sampler that trusts `backend` to count what `config` asks for.
    pub fn new(config: Config, machine: &Machine, backend: B, metrics: Metrics) -> Self {
        let status = match config.counters {
            Counters::Hardware => Status::Available,
            Counters::Software => Status::SoftwareEvents,
            Counters::Off => Status::Off,
        };
        Self::with_status(config, machine, backend, status, metrics)
    }

    /// Replaces the containers. Those that have left lose their counters and series at once.
    pub fn set_targets(&mut self, targets: Vec<Target>, now: Duration) {
        let mut former = mem::take(&mut self.containers);
        for target in targets {
            let id = target.id.clone();
            if let Some(mut known) = former.remove(&id) {
                known.target = target;
                self.containers.insert(id, known);
            } else if !self.containers.contains_key(&id)
                && let Some(container) = Container::new(target, &self.hierarchy, now)
            {
                self.rotation.join(id.clone());
                self.containers.insert(id, container);
            }
        }
        self.rotation.retain(|id| self.containers.contains_key(id));
        self.turns.retain(|id, _| self.containers.get(id).is_some_and(Container::wants_counters));
        self.publish();
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub fn deadline(&self) -> Duration {
        self.window_ends.unwrap_or(self.interval_ends()).min(self.next_refresh)
    }

    /// Does what is due, and returns the round if an interval has ended.
    pub fn advance(&mut self, now: Duration) -> Option<Round> {
        if now < self.deadline() {
            return None;
        }
        if self.window_ends.take_if(|end| *end <= now).is_some() {
            self.end_window(now);
        }
        // Windows start a little late, and the interval waits for its last one.
        let interval_is_over = self.window_ends.is_none() && now >= self.interval_ends();
        if interval_is_over || now >= self.next_refresh {
            self.refresh(now);
        }
        let round = interval_is_over.then(|| self.end_interval(now));
        if self.status.opens_counters() && self.window_ends.is_none() && self.unspent >= self.config.window {
            self.begin_window(now);
        }
        self.publish();
        round
    }

    pub(super) fn with_status(
        config: Config,
        machine: &Machine,
        backend: B,
        status: Status,
        metrics: Metrics,
    ) -> Self {
        Self {
            unspent: config.interval,
            hierarchy: Hierarchy::open_unchecked(&config.cgroup_root),
            config,
            backend,
            status,
            kinds: CoreKinds::new(machine),
            metrics,
            containers: BTreeMap::new(),
            rotation: Rotation::new(),
            turns: BTreeMap::new(),
            dropped: BTreeMap::new(),
            interval_began: Duration::ZERO,
            window_ends: None,
            next_refresh: Duration::ZERO,
        }
    }

    fn interval_ends(&self) -> Duration {
        self.interval_began.saturating_add(self.config.interval)
    }

    fn begin_window(&mut self, now: Duration) {
        let Config { window, budget, .. } = self.config;
        self.unspent -= window;
        self.window_ends = Some(now.saturating_add(window));

        // A turn opens the very set that was costed, even if the cpuset changes in between.
        let mut cpusets = BTreeMap::new();
        let chosen = self.rotation.next(budget, |id| {
            let container = self.containers.get(id).filter(|container| container.wants_counters())?;
            let cpus = container.cpus().filter(|cpus| !cpus.is_empty())?;
            Some(cpusets.entry(id.clone()).or_insert(cpus).len() * DESCRIPTORS_PER_GROUP)
        });

        for id in chosen.oversized {
            self.report_oversized(&id);
        }
        for id in chosen.turns {
            let Some((container, cpus)) = self.containers.get_mut(&id).zip(cpusets.remove(&id)) else {
                continue;
            };
            container.is_oversized = false;
            debug!("counting {id} on CPUs {cpus} in {}", container.target.cgroup);
            match Turn::begin(&mut self.backend, container, cpus, &self.kinds, now) {
                Ok(turn) => _ = self.turns.insert(id, turn),
                Err(reason) => self.drop_sample(&id, reason),
            }
        }
    }

    fn end_window(&mut self, now: Duration) {
        for (id, turn) in mem::take(&mut self.turns) {
            let Some(container) = self.containers.get_mut(&id) else { continue };
            match turn.finish(container, now) {
                Ok(tally) if self.status == Status::Available => container.record(tally),
                Ok(_software_events) => {}
                Err(reason) => self.drop_sample(&id, reason),
            }
        }
    }

    fn end_interval(&mut self, now: Duration) -> Round {
        let began = mem::replace(&mut self.interval_began, now);
        self.unspent = self.config.interval;
        self.rotation.begin_interval();
        let samples = self.containers.values_mut().filter_map(|container| container.end_interval(began, now));
        Round { at: now, samples: samples.collect() }
    }

    fn refresh(&mut self, now: Duration) {
        let pause = if self.config.counters == Counters::Off { REFRESH_WHILE_OFF } else { REFRESH };
        self.next_refresh = now.saturating_add(pause);
        let mut spoilt = Vec::new();
        for (id, container) in &mut self.containers {
            container.read_usage(now);
            // A cpuset may change back before the window ends, and counters keep a removed cgroup in memory.
            if let Some(Err(reason)) = self.turns.get(id).map(|turn| turn.check(container)) {
                spoilt.push((id.clone(), reason));
            }
        }
        for (id, reason) in spoilt {
            self.drop_sample(&id, reason);
        }
    }

    fn report_oversized(&mut self, id: &ContainerId) {
        if let Some(container) = self.containers.get_mut(id)
            && !mem::replace(&mut container.is_oversized, true)
        {
            let (Target { pod, name, .. }, budget) = (&container.target, self.config.budget);
            warn!("no CPI for {name} of {pod}: at two for each CPU it needs more than {budget} descriptors");
        }
        self.drop_sample(id, Dropped::OverBudget);
    }

    fn drop_sample(&mut self, id: &ContainerId, reason: Dropped) {
        debug!("dropped the sample of {id}: {reason:?}");
        self.turns.remove(id);
        *self.dropped.entry(reason).or_default() += 1;
        if let Some(container) = self.containers.get_mut(id) {
            container.forget_cpi();
        }
    }

    fn publish(&self) {
        // Two runs of a container can overlap under the same labels. The later one replaces the earlier.
        let mut by_age: Vec<_> = self.containers.values().collect();
        by_age.sort_by_key(|container| container.arrived);
        let series = by_age.iter().filter_map(|container| container.series(self.status == Status::Available));
        let by_labels: BTreeMap<_, _> =
            series.map(|series| ((series.pod.clone(), series.container.clone()), series)).collect();

        self.metrics.publish(Snapshot {
            status: self.status,
            open_descriptors: self.turns.values().map(Turn::descriptors).sum(),
            budget: self.config.budget,
            dropped: self.dropped.clone(),
            containers: by_labels.into_values().collect(),
        });
    }
}
