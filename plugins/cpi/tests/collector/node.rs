//! A sampler on a temporary folder as cgroupfs, with scripted counters and a simulated clock.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use berth_cpi::{Backend, Config, Counters, Group, Metrics, Reading, Round, Sampler, Target};
use berth_model::{PodName, Qos};
use berth_topology::{CpuId, Machine, Shape};
use nix::errno::Errno;
use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;
use tempfile::TempDir;

/// Windows last 10 s and intervals 60 s.
pub(crate) struct Node {
    pub(crate) kernel: Rc<RefCell<Kernel>>,
    pub(crate) config: Config,
    sampler: Sampler<Fake>,
    metrics: Metrics,
    now: Duration,
    _root: TempDir,
}

/// How the counters behave, and what has been done with them.
#[derive(Default)]
pub(crate) struct Kernel {
    /// Other CPUs read 2,000 cycles and 1,000 instructions.
    pub(crate) readings: BTreeMap<u16, Result<Reading, Errno>>,
    pub(crate) refusals: BTreeMap<u16, Errno>,
    /// Makes each counter hold a real descriptor.
    pub(crate) opens_files: bool,
    pub(crate) opened_on: Vec<u16>,
    pub(crate) descriptors: usize,
    pub(crate) most_descriptors: usize,
}

impl Node {
    pub(crate) fn new(cpus: u16, budget: usize) -> Self {
        Self::on(&machine(cpus), budget, Counters::Hardware)
    }

    pub(crate) fn on(machine: &Machine, budget: usize, counters: Counters) -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("cpuset.cpus.effective"), format!("{}\n", machine.cpus())).unwrap();
        fs::write(root.path().join("cpuset.mems.effective"), "0\n").unwrap();
        Self::at(root, machine, budget, counters)
    }

    pub(crate) fn at(root: TempDir, machine: &Machine, budget: usize, counters: Counters) -> Self {
        let (window, interval) = (Duration::from_secs(10), Duration::from_secs(60));
        let config = Config { cgroup_root: root.path().into(), window, interval, budget, counters };
        let (kernel, metrics) = (Rc::default(), Metrics::default());
        let sampler = Sampler::new(config.clone(), machine, Fake(Rc::clone(&kernel)), metrics.clone());
        Self { kernel, config, sampler, metrics, now: Duration::ZERO, _root: root }
    }

    /// Makes a container's cgroup, which inherits every CPU.
    pub(crate) fn create(&self, name: &str) -> Target {
        self.write(name, "cpu.stat", "usage_usec 0");
        target(name)
    }

    pub(crate) fn write(&self, name: &str, file: &str, text: &str) {
        fs::create_dir_all(self.cgroup(name)).unwrap();
        fs::write(self.cgroup(name).join(file), format!("{text}\n")).unwrap();
    }

    pub(crate) fn remove(&self, name: &str) {
        fs::remove_dir_all(self.cgroup(name)).unwrap();
    }

    pub(crate) fn set_targets(&mut self, targets: &[Target]) {
        self.sampler.set_targets(targets.to_vec(), self.now);
    }

    /// Lets time pass, and returns the rounds that ended.
    pub(crate) fn run(&mut self, seconds: u64) -> Vec<Round> {
        self.now += Duration::from_secs(seconds);
        let mut rounds = Vec::new();
        while self.sampler.deadline() <= self.now {
            rounds.extend(self.sampler.advance(self.sampler.deadline()));
        }
        rounds
    }

    pub(crate) fn scrape(&self) -> String {
        scrape(self.metrics.clone())
    }

    /// The values of the series whose lines start with `start`.
    pub(crate) fn values(&self, start: &str) -> Vec<f64> {
        let value = |line: &str| line.strip_prefix(start)?.rsplit(' ').next()?.parse().ok();
        self.scrape().lines().filter_map(value).collect()
    }

    pub(crate) fn dropped(&self, reason: &str) -> f64 {
        self.values(&format!("berth_cpi_dropped_samples_total{{reason={reason:?}}}"))[0]
    }

    fn cgroup(&self, name: &str) -> PathBuf {
        self.config.cgroup_root.join(name)
    }
}

pub(crate) fn target(name: &str) -> Target {
    Target {
        id: name.into(),
        name: name.into(),
        pod: PodName { namespace: "shop".into(), name: "web".into() },
        uid: "uid".into(),
        cgroup: format!("/{name}").as_str().into(),
        qos: Qos::Burstable,
        traits: None,
    }
}

pub(crate) fn machine(cpus: u16) -> Machine {
    Machine::uniform(Shape { cores_per_cache: cpus, ..Shape::default() }).unwrap()
}

pub(crate) fn reading(cycles: u64, instructions: u64, enabled: u64, running: u64) -> Reading {
    let (enabled, running) = (Duration::from_secs(enabled), Duration::from_secs(running));
    Reading { cycles, instructions, enabled, running }
}

pub(crate) fn scrape(metrics: Metrics) -> String {
    let (mut registry, mut scrape) = (Registry::default(), String::new());
    registry.register_collector(Box::new(metrics));
    text::encode(&mut scrape, &registry).unwrap();
    scrape
}

struct Fake(Rc<RefCell<Kernel>>);

struct FakeGroup {
    kernel: Rc<RefCell<Kernel>>,
    cpu: u16,
    _files: Option<[File; 2]>,
}

impl Backend for Fake {
    type Group = FakeGroup;

    fn open(&mut self, cgroup: &File, CpuId(cpu): CpuId) -> io::Result<FakeGroup> {
        let mut kernel = self.0.borrow_mut();
        if let Some(&errno) = kernel.refusals.get(&cpu) {
            return Err(errno.into());
        }
        let files = if kernel.opens_files { Some([cgroup.try_clone()?, cgroup.try_clone()?]) } else { None };
        kernel.opened_on.push(cpu);
        kernel.descriptors += 2;
        kernel.most_descriptors = kernel.most_descriptors.max(kernel.descriptors);
        Ok(FakeGroup { kernel: self.0.clone(), cpu, _files: files })
    }
}

impl Group for FakeGroup {
    fn read(&mut self) -> io::Result<Reading> {
        Ok(self.kernel.borrow().readings.get(&self.cpu).copied().unwrap_or(Ok(reading(2000, 1000, 1, 1)))?)
    }
}

impl Drop for FakeGroup {
    fn drop(&mut self) {
        self.kernel.borrow_mut().descriptors -= 2;
    }
}
