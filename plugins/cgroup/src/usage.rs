//! What a cgroup has used and waited for, and where its hardware counters are opened.

use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_model::CgroupPath;

use crate::files::{read, read_value};
use crate::{Hierarchy, HierarchyError, Version};

/// Totals since a cgroup was made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// CPU time.
    pub cpu: Duration,
    /// Time held back by the CFS quota. Absent without the cpu controller.
    pub throttled: Option<Duration>,
    /// Periods in which the quota ran out. Absent without the cpu controller.
    pub throttled_periods: Option<u64>,
    /// Empty on v1, and on a kernel without PSI.
    pub stalls: Vec<Stall>,
}

/// A line of a pressure file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stall {
    /// `cpu`, `memory` or `io`.
    pub resource: &'static str,
    /// `some` or `full`: whether some or all of the tasks waited.
    pub kind: &'static str,
    /// How long the tasks waited.
    pub total: Duration,
}

impl Hierarchy {
    /// A cgroup's totals, or `None` if the cgroup is gone or its CPU time is not accounted.
    pub fn usage(&self, cgroup: &CgroupPath) -> Result<Option<Usage>, HierarchyError> {
        let directory = self.directory("cpu", cgroup)?;
        let stat = read(&directory.join("cpu.stat"))?.unwrap_or_default();
        let field = |name| after(&stat, name)?.parse().ok();
        // Throttling is counted only in the cgroup whose quota ran out.
        let inner = self.subgroup(cgroup).map(|it| read(&self.directory("cpu", &it)?.join("cpu.stat")));
        let inner = inner.transpose()?.flatten().unwrap_or_default();
        let of_both = |name| {
            let below = after(&inner, name).and_then(|count| count.parse().ok());
            field(name).map(|own: u64| own.saturating_add(below.unwrap_or(0)))
        };
        let (cpu, throttled, resources): (_, _, &[&str]) = match self.version() {
            Version::V1 => (self.cpu_time(cgroup)?, field("throttled_time").map(Duration::from_nanos), &[]),
            Version::V2 => (
                field("usage_usec").map(Duration::from_micros),
                of_both("throttled_usec").map(Duration::from_micros),
                &["cpu", "memory", "io"],
            ),
        };
        let Some(cpu) = cpu else { return Ok(None) };
        let stalls = resources.iter().flat_map(|resource| stalls(&directory, resource)).collect();
        Ok(Some(Usage { cpu, throttled, throttled_periods: of_both("nr_throttled"), stalls }))
    }

    /// The CPU time alone.
    pub fn cpu_time(&self, cgroup: &CgroupPath) -> Result<Option<Duration>, HierarchyError> {
        let directory = self.directory("cpuacct", cgroup)?;
        Ok(match self.version() {
            Version::V1 => read_value(&directory.join("cpuacct.usage"))?.map(Duration::from_nanos),
            Version::V2 => read(&directory.join("cpu.stat"))?
                .and_then(|stat| after(&stat, "usage_usec")?.parse().ok())
                .map(Duration::from_micros),
        })
    }

    /// The directory on which a cgroup's counters are opened.
    pub fn perf_event_directory(&self, cgroup: &CgroupPath) -> Result<PathBuf, HierarchyError> {
        self.directory("perf_event", cgroup)
    }

    /// The directory on which counters for all tasks are opened. Fails if v1's controller is not mounted.
    pub fn perf_event_root(&self) -> Result<PathBuf, HierarchyError> {
        let root = self.mount("perf_event");
        // A mount point is there even when nothing is mounted on it.
        if self.version() == Version::V1 && !root.join("cgroup.procs").exists() {
            return Err(HierarchyError::MissingPaths { missing: vec![root] });
        }
        Ok(root)
    }
}

fn stalls(directory: &Path, resource: &'static str) -> impl Iterator<Item = Stall> + use<> {
    // With PSI off, the file may exist and refuse to be read.
    let text = read(&directory.join(format!("{resource}.pressure"))).ok().flatten().unwrap_or_default();
    ["some", "full"].into_iter().filter_map(move |kind| {
        let total = after(&text, kind)?.split(' ').find_map(|field| field.strip_prefix("total="))?;
        Some(Stall { resource, kind, total: Duration::from_micros(total.parse().ok()?) })
    })
}

/// The rest of the line that starts with the word `key`.
fn after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))
}
