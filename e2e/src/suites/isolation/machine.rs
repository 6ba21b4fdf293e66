//! The guest's settings that isolation changes, read in one go by the harness or by a container's first command.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use berth_topology::{CpuId, CpuSet};

use super::ALL;
use crate::cgroups::Version;
use crate::node::Node;
use crate::pod::STARTS;
use crate::wait;

macro_rules! read_files {
    () => {
        "(cd /host/cgroup 2>/dev/null || cd /sys/fs/cgroup; grep -sH '' /proc/irq/*/smp_affinity_list \
         /proc/irq/default_smp_affinity /sys/devices/virtual/workqueue/cpumask \
         /sys/devices/system/cpu/cpu*/power/pm_qos_resume_latency_us cpuset.cpus.effective \
         system.slice/cpuset.cpus init.scope/cpuset.cpus kubepods*/cpuset.cpus.exclusive cpuset/berth-host/cpuset.cpus; \
         echo end)"
    };
}

/// For a recorded pod's prologue.
pub(super) const RECORD: &str = concat!(read_files!(), " >>/var/tmp/starts/machine");

/// What only the node can see, in the same form.
const READ_REST: &str = "for pid in 1 $(pidof kubelet containerd); do \
       echo process/$(</proc/$pid/comm):$(grep Cpus_allowed_list /proc/$pid/status | cut -f2); done; \
     systemctl show --property=Id,AllowedCPUs system.slice init.scope | \
       awk -F= '$1 == \"Id\" { id = $2 } $1 == \"AllowedCPUs\" { cpus = $2 } \
                NF && ++seen % 2 == 0 { gsub(\" \", \",\", cpus); print \"unit/\" id \":\" cpus }'";

const WORKQUEUES: &str = "/sys/devices/virtual/workqueue/cpumask";
const DEFAULT_AFFINITY: &str = "/proc/irq/default_smp_affinity";

/// Each setting by its file. A cpuset that is empty, and so allows every CPU, reads as if it named them all.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Machine(BTreeMap<String, String>);

/// The CPUs that each part has cleared.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Cleared {
    pub(super) host: CpuSet,
    pub(super) interrupts: CpuSet,
    pub(super) partition: CpuSet,
    pub(super) latency: CpuSet,
}

impl Cleared {
    /// By every part that the node can have.
    pub(super) fn fully(node: &Node, cpus: &str) -> Result<Self> {
        let cpus: CpuSet = cpus.parse()?;
        let partition = if node.cgroups().version == Version::V2 { cpus.clone() } else { CpuSet::new() };
        Ok(Self { host: cpus.clone(), interrupts: cpus.clone(), partition, latency: cpus })
    }
}

impl Machine {
    pub(super) fn read(node: &Node) -> Result<Self> {
        Ok(Self::parse(&node.ssh(&format!("{}; {READ_REST}", read_files!()))?))
    }

    /// What the recorded containers' first commands saw since the last call, in their order.
    pub(super) fn at_starts(node: &Node) -> Result<Vec<Self>> {
        let all = node.ssh(&format!("cat {STARTS}/machine && rm {STARTS}/machine"))?;
        Ok(all.split_terminator("end\n").map(Self::parse).collect())
    }

    pub(super) fn irqs(&self) -> impl Iterator<Item = (u32, &str)> {
        self.0.iter().filter_map(|(file, cpus)| Some((irq_of(file)?, cpus.as_str())))
    }

    pub(super) fn cleared(&self, unmovable: &BTreeSet<u32>) -> Result<Cleared> {
        let all: CpuSet = ALL.parse()?;
        let mut left = Cleared::default();
        for (file, text) in &self.0 {
            match file.as_str() {
                WORKQUEUES => left.host |= &mask(text)?,
                DEFAULT_AFFINITY => left.interrupts |= &mask(text)?,
                "cpuset.cpus.effective" => left.partition = text.parse()?,
                _ if file.ends_with("/cpuset.cpus") || file.starts_with("process/") => {
                    left.host |= &text.parse()?
                }
                _ if irq_of(file).is_some_and(|irq| !unmovable.contains(&irq)) => {
                    left.interrupts |= &text.parse()?
                }
                _ if file.ends_with("latency_us") && text == "0" => {
                    left.latency |= &file
                        .split("cpu/cpu")
                        .nth(1)
                        .and_then(|it| it.split('/').next())
                        .context("no CPU")?
                        .parse()?;
                }
                _ => {}
            }
        }
        // On cgroup v1 the host has no cpuset until berth makes one.
        if !self.0.keys().any(|file| file.ends_with("/cpuset.cpus")) {
            left.host = all.clone();
        }
        let partition = if left.partition.is_empty() { CpuSet::new() } else { &all - &left.partition };
        Ok(Cleared {
            host: &all - &left.host,
            interrupts: &all - &left.interrupts,
            partition,
            latency: &all - &left.latency,
        })
    }

    pub(super) fn expect_cleared(&self, expected: &Cleared, unmovable: &BTreeSet<u32>) -> Result<()> {
        let cleared = self.cleared(unmovable)?;
        ensure!(cleared == *expected, "expected {expected:?}, and found {cleared:?} in {self:#?}");
        Ok(())
    }

    /// Waits until every setting allows what it did, and no journal is left. The kernel must have had no complaint.
    pub(super) fn await_again(&self, node: &Node) -> Result<()> {
        wait::until("the machine is as it was", || {
            let now = Self::read(node)?;
            let files = self.0.keys().chain(now.0.keys());
            let changed: BTreeSet<_> = files
                .map(|file| (file, self.0.get(file), now.0.get(file)))
                .filter(|it| it.1 != it.2)
                .collect();
            ensure!(changed.is_empty(), "these differ from before: {changed:#?}");
            node.ssh("! ls /var/lib/berth | grep isolation- >&2")
        })?;
        node.ssh("! dmesg | grep -A20 'WARNING: CPU' >&2").map(drop)
    }

    fn parse(text: &str) -> Self {
        let setting = |line: &str| {
            let (file, text) = line.split_once(':')?;
            let is_open = text.is_empty() && (file.ends_with("/cpuset.cpus") || file.starts_with("unit/"));
            Some((file.to_owned(), if is_open { ALL } else { text }.to_owned()))
        };
        Self(text.lines().filter_map(setting).collect())
    }
}

/// The IRQs that refuse even the mask that they have.
pub(super) fn unmovable_irqs(node: &Node) -> Result<BTreeSet<u32>> {
    let script = "for file in /proc/irq/*/smp_affinity_list; do (echo $(<$file) >$file) 2>/dev/null || echo $file; done";
    Ok(node.ssh(script)?.lines().filter_map(irq_of).collect())
}

pub(super) fn mask(hex: &str) -> Result<CpuSet> {
    let bits = u64::from_str_radix(hex, 16).with_context(|| format!("{hex:?} is no mask"))?;
    Ok((0..64).filter(|cpu| bits >> cpu & 1 == 1).map(CpuId).collect())
}

fn irq_of(file: &str) -> Option<u32> {
    file.strip_prefix("/proc/irq/")?.split('/').next()?.parse().ok()
}
