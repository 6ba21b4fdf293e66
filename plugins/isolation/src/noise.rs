//! What else happens on a container's exclusive CPUs, from counters that the kernel keeps anyway. Reading them runs
//! nothing on those CPUs.
//!
//! The time of others is what is left of the CPUs' time after their idle time and the container's own. The kernel's
//! figures for busy time would not do: they are samples at the tick, which miss most short runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use berth_cgroup::Hierarchy;
use berth_model::{CgroupPath, ContainerId};
use berth_topology::{CpuId, CpuSet};

use crate::linux::files;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(15);

/// Each IRQ is a file to read, so a machine with many is read less often.
const INTERVAL_PER_IRQ: Duration = Duration::from_millis(60);

/// The unit of `/proc/stat`.
const TICK: Duration = Duration::from_millis(10);

/// On a CPU without a tick, a running task's time is booked up to this late.
const BOOKING_DELAY: Duration = Duration::from_secs(1);

/// Measures containers, one reading after another.
pub struct NoiseMeter {
    root: PathBuf,
    cgroups: Hierarchy,
    tallies: BTreeMap<ContainerId, Tally>,
    irqs: u32,
}

/// A running container with exclusive CPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metered {
    /// This run of the container.
    pub id: ContainerId,
    /// The online CPUs that it holds.
    pub cpus: CpuSet,
    /// Its cgroup, if all the CPU time of that is spent on these CPUs.
    pub cgroup: Option<CgroupPath>,
}

/// Totals since a container was first read. What cannot be read is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Noise {
    /// How long it has been measured.
    pub over: Duration,
    /// Device interrupts on its CPUs.
    pub interrupts: Option<u64>,
    /// The time that its CPUs spent on anything but the container and idling.
    pub others: Option<Duration>,
}

struct Tally {
    last: Sample,
    noise: Noise,
    /// The errors of single readings cancel out in this sum, which can therefore fall. What is shown never does.
    others_seconds: f64,
}

struct Sample {
    at: Instant,
    cpus: CpuSet,
    interrupts: Option<u64>,
    /// The CPUs' idle time and the container's CPU time.
    accounted: Option<Duration>,
}

impl Metered {
    /// The fields, in their order.
    pub fn new(id: ContainerId, cpus: CpuSet, cgroup: Option<CgroupPath>) -> Self {
        Self { id, cpus, cgroup }
    }
}

impl NoiseMeter {
    /// `root` holds `proc/stat` and `sys/kernel/irq`. A container's own will do, unlike its `/proc/interrupts`.
    pub fn new(root: PathBuf, cgroups: Hierarchy) -> Self {
        Self { root, cgroups, tallies: BTreeMap::new(), irqs: 0 }
    }

    /// How long to wait before the next reading.
    pub fn interval(&self) -> Duration {
        SHORTEST_INTERVAL.max(INTERVAL_PER_IRQ * self.irqs)
    }

    /// Reads the counters, and gives the totals of the containers that have now been read twice.
    pub fn read(
        &mut self,
        containers: &[Metered],
        now: impl Fn() -> Instant,
    ) -> BTreeMap<ContainerId, Noise> {
        let interrupts = self.interrupts();
        let (idle, at) = (
            files::read(&self.root.join("proc/stat"), |stat| Some(idle_times(stat))).unwrap_or_default(),
            now(),
        );
        let mut earlier = std::mem::take(&mut self.tallies);
        for Metered { id, cpus, cgroup } in containers {
            let own = cgroup.as_ref().and_then(|cgroup| self.cgroups.cpu_time(cgroup).ok().flatten());
            let sample = Sample {
                at,
                interrupts: cpus.iter().map(|cpu| interrupts.get(&cpu)).sum(),
                accounted: cpus.iter().map(|cpu| idle.get(&cpu).copied()).chain([own]).sum(),
                cpus: cpus.clone(),
            };
            let tally = match earlier.remove(id) {
                Some(tally) => tally.with(sample),
                None => Tally { last: sample, noise: Noise::default(), others_seconds: 0.0 },
            };
            self.tallies.insert(id.clone(), tally);
        }
        let measured = self.tallies.iter().filter(|(_, tally)| !tally.noise.over.is_zero());
        measured.map(|(id, tally)| (id.clone(), tally.noise)).collect()
    }

    fn interrupts(&mut self) -> BTreeMap<CpuId, u64> {
        let folder = self.root.join("sys/kernel/irq");
        let irqs = files::folders(&folder).unwrap_or_default();
        self.irqs = u32::try_from(irqs.len()).unwrap_or(u32::MAX);
        let mut totals = Vec::new();
        irqs.iter().for_each(|irq| add_counts(&folder.join(irq).join("per_cpu_count"), &mut totals));
        self.cgroups.possible_cpus().iter().zip(totals).collect()
    }
}

impl Tally {
    fn with(mut self, next: Sample) -> Self {
        let (last, noise) = (&self.last, &mut self.noise);
        // Across a resize the two readings are of different CPUs.
        if last.cpus == next.cpus {
            let passed = next.at.saturating_duration_since(last.at);
            noise.over += passed;
            if let Some((before, after)) = last.interrupts.zip(next.interrupts) {
                // An IRQ that is freed takes its counts along.
                *noise.interrupts.get_or_insert(0) += after.saturating_sub(before);
            }
            if let Some((before, after)) = last.accounted.zip(next.accounted) {
                let (shown, count) = (noise.others.unwrap_or_default(), next.cpus.len() as f64);
                let sum = self.others_seconds + passed.as_secs_f64() * count
                    - after.saturating_sub(before).as_secs_f64();
                self.others_seconds = sum.max(shown.as_secs_f64() - BOOKING_DELAY.as_secs_f64() * count);
                noise.others = Some(shown.max(Duration::try_from_secs_f64(sum).unwrap_or_default()));
            }
        }
        Self { last: next, ..self }
    }
}

/// The file has a number for each possible CPU.
fn add_counts(file: &Path, totals: &mut Vec<u64>) {
    let add = |counts: &str| {
        for (at, count) in counts.split(',').enumerate() {
            totals.resize(totals.len().max(at + 1), 0);
            totals[at] = totals[at].saturating_add(count.parse().ok()?);
        }
        Some(())
    };
    // An IRQ can be freed at any moment.
    let _ = files::read(file, add);
}

fn idle_times(stat: &str) -> BTreeMap<CpuId, Duration> {
    let idle = |line: &str| {
        let mut fields = line.strip_prefix("cpu")?.split(' ');
        let cpu = CpuId(fields.next()?.parse().ok()?);
        // After user, nice and system come idle and iowait.
        let ticks: u64 =
            fields.skip(3).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<u64>>()?;
        Some((cpu, TICK.mul_f64(ticks as f64)))
    };
    stat.lines().filter_map(idle).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn noise_is_what_neither_the_container_nor_idling_accounts_for() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: String| {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        };
        write("cgroup/cgroup.controllers", "cpu".into());
        let cgroups = Hierarchy::open_unchecked(&root.path().join("cgroup"))
            .with_possible_cpus("0-1,4-5".parse().unwrap());
        let (mut meter, began) = (NoiseMeter::new(root.path().into(), cgroups), Instant::now());
        let mut read = |seconds, cpus: &str, count: u32, idle_ticks: u32, own_millis: u32| {
            write("sys/kernel/irq/9/per_cpu_count", format!("{seconds},7,{count},1\n"));
            write("sys/kernel/irq/10/per_cpu_count", format!("0,0,0,{count}\n"));
            let line = |cpu| format!("cpu{cpu} 1 2 3 {idle_ticks} 50 6 7 0 0 0\n");
            write("proc/stat", format!("cpu  9 9 9 9 9\n{}{}{}intr 5\n", line(1), line(4), line(5)));
            write("cgroup/db/cpu.stat", format!("usage_usec {own_millis}000\n"));
            let containers = [Some("/db".into()), None].into_iter().zip(["db", "wide"]);
            let containers =
                containers.map(|(cgroup, id)| Metered::new(id.into(), cpus.parse().unwrap(), cgroup));
            let all = meter.read(&containers.collect::<Vec<_>>(), || began + Duration::from_secs(seconds));
            assert!(all.get(&"wide".into()).is_none_or(|noise| noise.others.is_none()));
            let noise = all.get(&"db".into())?;
            Some((noise.over.as_secs(), noise.interrupts?, (noise.others?.as_secs_f64() * 100.0).round()))
        };
        assert_eq!(read(0, "4-5", 100, 1000, 1000), None);
        assert_eq!(read(10, "4-5", 103, 1500, 10_500), Some((10, 6, 50.0)));
        // The container's time was booked late, and the next noise first makes up for that.
        assert_eq!(read(20, "4-5", 103, 2000, 20_700), Some((20, 6, 50.0)));
        assert_eq!(read(30, "4-5", 104, 2500, 30_400), Some((30, 8, 60.0)));
        assert_eq!(read(40, "1,4-5", 200, 2600, 31_000), Some((30, 8, 60.0)));
    }
}
