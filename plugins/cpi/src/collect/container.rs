//! What is remembered of one container between readings.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use berth_cgroup::{Hierarchy, Usage};
use berth_topology::CpuSet;

use super::metrics::Series;
use super::turn::Tally;
use crate::{Counts, Sample, Target};

/// Coverage is a mean over this many intervals, since on a crowded node most of them bring no turn.
const COVERAGE_INTERVALS: usize = 10;

pub(super) struct Container {
    pub(super) target: Target,
    hierarchy: Hierarchy,
    /// Where the container's counters are opened.
    pub(super) directory: PathBuf,
    /// When the container became a target.
    pub(super) arrived: Duration,
    /// The container has been reported as too large for the budget.
    pub(super) is_oversized: bool,
    /// Absent while the cgroup cannot be read.
    usage: Option<Usage>,
    /// The time of this interval's first reading, and the CPU time then.
    mark: Option<(Duration, Duration)>,
    /// This interval's turn.
    tally: Option<Tally>,
    /// The latest turn, in whichever interval.
    latest: Vec<Counts>,
    totals: BTreeMap<u8, Counts>,
    /// The time covered and the time passed in recent intervals.
    coverage: VecDeque<(Duration, Duration)>,
}

impl Container {
    /// Returns `None` unless the target's cgroup lies below the root.
    pub(super) fn new(target: Target, hierarchy: &Hierarchy, now: Duration) -> Option<Self> {
        let mut container = Self {
            directory: hierarchy.perf_event_directory(&target.cgroup).ok()?,
            hierarchy: hierarchy.clone(),
            target,
            arrived: now,
            is_oversized: false,
            usage: None,
            mark: None,
            tally: None,
            latest: Vec::new(),
            totals: BTreeMap::new(),
            coverage: VecDeque::new(),
        };
        container.read_usage(now);
        Some(container)
    }

    /// The online CPUs that the container may use, or `None` if its cgroup cannot be read.
    pub(super) fn cpus(&self) -> Option<CpuSet> {
        self.hierarchy.effective_cpus(&self.target.cgroup).ok()?
    }

    pub(super) fn wants_counters(&self) -> bool {
        !self.target.traits.as_ref().is_some_and(|traits| traits.declines_counters)
    }

    pub(super) fn read_usage(&mut self, now: Duration) {
        self.usage = self.hierarchy.usage(&self.target.cgroup).ok().flatten();
        self.mark = self.usage.as_ref().map(|usage| self.mark.unwrap_or((now, usage.cpu)));
    }

    pub(super) fn record(&mut self, tally: Tally) {
        for &Counts { core_kind, cycles, instructions } in &tally.counts {
            self.totals.entry(core_kind).or_insert(Counts::none(core_kind)).add(cycles, instructions);
        }
        self.latest.clone_from(&tally.counts);
        self.tally = Some(tally);
    }

    /// After a turn without a sample, the old figure must not pass for the present one.
    pub(super) fn forget_cpi(&mut self) {
        self.latest.clear();
    }

    /// Closes the interval that began at `began`. The usage must have been read just now.
    pub(super) fn end_interval(&mut self, began: Duration, now: Duration) -> Option<Sample> {
        let (counts, covered) =
            self.tally.take().map(|tally| (tally.counts, tally.covered)).unwrap_or_default();
        self.coverage.push_front((covered, now.saturating_sub(began.max(self.arrived))));
        self.coverage.truncate(COVERAGE_INTERVALS);

        let cpu_time = self.usage.as_ref()?.cpu;
        let (marked, cpu_time_then) = self.mark.replace((now, cpu_time))?;
        Some(Sample {
            target: self.target.clone(),
            cpus: self.cpus()?,
            mems: self.hierarchy.effective_mems(&self.target.cgroup).ok()??,
            cpu_use: ratio(cpu_time.saturating_sub(cpu_time_then), now.saturating_sub(marked)).unwrap_or(0.0),
            counts: if self.wants_counters() { counts } else { Vec::new() },
        })
    }

    /// The container's series, if its cgroup is there.
    pub(super) fn series(&self, has_cpi: bool) -> Option<Series> {
        let mut series = Series {
            pod: self.target.pod.clone(),
            container: self.target.name.clone(),
            usage: self.usage.clone()?,
            totals: Vec::new(),
            latest: Vec::new(),
            coverage: None,
        };
        if has_cpi && self.wants_counters() {
            let spans = || self.coverage.iter();
            series.totals.extend(self.totals.values());
            series.latest.extend(&self.latest);
            series.coverage = ratio(spans().map(|span| span.0).sum(), spans().map(|span| span.1).sum());
        }
        Some(series)
    }
}

fn ratio(part: Duration, whole: Duration) -> Option<f64> {
    (!whole.is_zero()).then(|| part.div_duration_f64(whole))
}
