//! Finds out whether counters work. Some hypervisors offer ones that open and then hardly count.

use std::fs::File;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::{io, thread};

use berth_cgroup::Hierarchy;
use berth_topology::CpuId;
use nix::errno::Errno;
use nix::sched::{self, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use tracing::{info, warn};

use super::backend::DESCRIPTORS_PER_GROUP;
use super::perf::Perf;
use super::{Backend, Config, Counters, Group, Reading};

/// Why there is no CPI.
#[derive(Debug, thiserror::Error)]
#[error("CPI is unavailable ({}): {}", self.reason(), self.0)]
pub struct Unavailable(Failure);

impl Unavailable {
    /// The `reason` label that `berth_cpi_available` would have.
    pub fn reason(&self) -> &'static str {
        self.0.reason()
    }
}

/// Tries the hardware counters as a collector does at its start, and closes them again.
pub fn try_counters(cgroup_root: &Path) -> Result<(), Unavailable> {
    let (window, interval) = Default::default();
    let (budget, counters) = (DESCRIPTORS_PER_GROUP, Counters::Hardware);
    let config = Config { cgroup_root: cgroup_root.into(), window, interval, budget, counters };
    attempt_twice(&config, &mut Perf::new(counters))
}

/// Whether there is CPI, and if not, why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Status {
    #[default]
    Starting,
    Available,
    SoftwareEvents,
    Off,
    Failed(&'static str),
}

impl Status {
    pub(super) fn opens_counters(self) -> bool {
        matches!(self, Self::Available | Self::SoftwareEvents)
    }

    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Available => "ok",
            Self::SoftwareEvents => "software_events",
            Self::Off => "off",
            Self::Failed(reason) => reason,
        }
    }
}

/// Counts a loop of known length in cgroup mode, and logs the verdict.
pub(super) fn run(config: &Config, backend: &mut (impl Backend + Send)) -> Status {
    let (on_success, verdict) = match config.counters {
        Counters::Off => return Status::Off,
        Counters::Hardware => (Status::Available, "CPI is available"),
        Counters::Software => (Status::SoftwareEvents, "CPI is unavailable: counting software events"),
    };
    match attempt_twice(config, backend) {
        Ok(()) => {
            info!("{verdict}");
            on_success
        }
        Err(failure) => {
            warn!("{failure}");
            Status::Failed(failure.reason())
        }
    }
}

const ITERATIONS: u64 = 2_000_000;

/// Only ever shown, so each message includes its cause.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("a budget of {0} descriptors is too small for one CPU")]
    Budget(usize),
    #[error("the perf_event controller of cgroup v1 is not mounted at {}", .0.display())]
    NoController(PathBuf),
    #[error("cannot open {}: {cause}", root.display())]
    Root { root: PathBuf, cause: io::Error },
    #[error("cannot run a thread on one CPU: {0}")]
    Pin(io::Error),
    #[error("cannot open counters on CPU {cpu}: {cause}")]
    Open { cpu: CpuId, cause: io::Error },
    #[error("cannot read the counters: {0}")]
    Read(io::Error),
    #[error("a loop of {ITERATIONS} steps gave {0:?}")]
    Miscount(Reading),
}

impl Failure {
    fn reason(&self) -> &'static str {
        match self {
            Self::Budget(_) => "no_descriptors",
            Self::NoController(_) => "no_perf_cgroup",
            Self::Open { cause, .. } => match cause.raw_os_error().map(Errno::from_raw) {
                Some(Errno::EACCES | Errno::EPERM) => "no_permission",
                Some(Errno::ENOENT | Errno::ENODEV | Errno::EOPNOTSUPP | Errno::ENOSYS) => "no_pmu",
                Some(Errno::EMFILE | Errno::ENFILE) => "no_descriptors",
                _ => "self_test_failed",
            },
            Self::Read(_) | Self::Miscount(_) => "not_counting",
            Self::Root { .. } | Self::Pin(_) => "self_test_failed",
        }
    }
}

/// A try can be spoilt by a change of berth's own cpuset, or by another user of the PMU.
fn attempt_twice(config: &Config, backend: &mut (impl Backend + Send)) -> Result<(), Unavailable> {
    attempt(config, backend).or_else(|_| attempt(config, backend)).map_err(Unavailable)
}

fn attempt(config: &Config, backend: &mut (impl Backend + Send)) -> Result<(), Failure> {
    if config.budget < DESCRIPTORS_PER_GROUP {
        return Err(Failure::Budget(config.budget));
    }
    let root = Hierarchy::open_unchecked(&config.cgroup_root).perf_event_root();
    let root = root.map_err(|_| Failure::NoController(config.cgroup_root.join("perf_event")))?;
    // The kernel remembers an affinity across changes of cpuset, so the pinned thread is a throwaway.
    let reading = thread::scope(|scope| {
        let counting = thread::Builder::new().spawn_scoped(scope, || count_loop(&root, backend));
        counting.map_err(Failure::Pin)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;

    // A step takes an instruction at least. Cycles, or the nanoseconds that stand in for both, can be fewer.
    let least_time = ITERATIONS / 20;
    let least_work = if config.counters == Counters::Hardware { ITERATIONS } else { least_time };
    match reading.scaled() {
        Some(counted) if counted.cycles >= least_time && counted.instructions >= least_work => Ok(()),
        _ => Err(Failure::Miscount(reading)),
    }
}

/// Watches the root, which holds this thread wherever berth runs. Other tasks can only add to the counts.
fn count_loop(root: &Path, backend: &mut impl Backend) -> Result<Reading, Failure> {
    let cgroup = File::open(root).map_err(|cause| Failure::Root { root: root.into(), cause })?;
    let cpu = stay_on_this_cpu().map_err(Failure::Pin)?;
    let mut group = backend.open(&cgroup, cpu).map_err(|cause| Failure::Open { cpu, cause })?;
    for step in 0..ITERATIONS {
        black_box(step);
    }
    group.read().map_err(Failure::Read)
}

fn stay_on_this_cpu() -> io::Result<CpuId> {
    let cpu = sched_getcpu()?;
    let mut only = sched::CpuSet::new();
    only.set(cpu)?;
    sched_setaffinity(Pid::from_raw(0), &only)?;
    u16::try_from(cpu).map(CpuId).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use super::*;

    struct Canned(Result<u64, Errno>);

    impl Backend for Canned {
        type Group = Reading;

        fn open(&mut self, _: &File, _: CpuId) -> io::Result<Reading> {
            let (count, time) = (self.0?, Duration::from_millis(1));
            Ok(Reading { cycles: count, instructions: count, enabled: time, running: time })
        }
    }

    impl Group for Reading {
        fn read(&mut self) -> io::Result<Reading> {
            Ok(*self)
        }
    }

    #[test]
    fn only_hardware_counters_that_count_the_loop_are_available() {
        let root = tempfile::tempdir().unwrap();
        for (counters, budget, answer, reason) in [
            (Counters::Hardware, 2, Ok(3 * ITERATIONS), "ok"),
            (Counters::Hardware, 2, Ok(2700), "not_counting"),
            (Counters::Hardware, 2, Err(Errno::ENOENT), "no_pmu"),
            (Counters::Hardware, 2, Err(Errno::EACCES), "no_permission"),
            (Counters::Hardware, 1, Ok(3 * ITERATIONS), "no_descriptors"),
            (Counters::Software, 2, Ok(ITERATIONS / 4), "software_events"),
            (Counters::Software, 2, Err(Errno::EPERM), "no_permission"),
            (Counters::Off, 2, Ok(3 * ITERATIONS), "off"),
        ] {
            let (window, interval) = Default::default();
            let config = Config { cgroup_root: root.path().into(), window, interval, budget, counters };
            assert_eq!(run(&config, &mut Canned(answer)).reason(), reason);
        }
    }

    #[test]
    fn cgroup_v1_needs_its_perf_event_hierarchy() {
        let root = tempfile::tempdir().unwrap();
        let (window, interval) = Default::default();
        let counters = Counters::Hardware;
        let config = Config { cgroup_root: root.path().into(), window, interval, budget: 2, counters };
        for directory in ["cpuset", "perf_event"] {
            fs::create_dir(root.path().join(directory)).unwrap();
        }
        for (file, reason) in
            [("cpuset/cpuset.effective_cpus", "no_perf_cgroup"), ("perf_event/cgroup.procs", "ok")]
        {
            fs::write(root.path().join(file), "").unwrap();
            assert_eq!(run(&config, &mut Canned(Ok(3 * ITERATIONS))).reason(), reason);
        }
    }
}
