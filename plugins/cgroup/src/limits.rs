//! A cgroup's CPU and memory limits, alike on both versions.
//!
//! A reader gives `None` if the cgroup is gone or lacks the controller. A writer does not tell systemd, which
//! puts a unit's own values back when it reloads.

use std::path::PathBuf;

use berth_model::{Bandwidth, CgroupPath};

use crate::files::{read_value, read_with, write};
use crate::{Hierarchy, HierarchyError, Version};

/// How much memory a cgroup may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryLimit {
    /// At most this much.
    Bytes(u64),
    /// As much as the cgroups above it allow.
    Unlimited,
}

impl Hierarchy {
    /// A cgroup's CFS quota and period.
    pub fn bandwidth(&self, cgroup: &CgroupPath) -> Result<Option<Bandwidth>, HierarchyError> {
        let parse_quota =
            |text: &str| if text == self.unlimited() { Some(None) } else { text.parse().ok().map(Some) };
        let file = self.file(cgroup, QUOTA)?;
        match self.version() {
            Version::V1 => {
                let period = read_value(&file.with_file_name(V1_PERIOD))?;
                Ok(read_with(&file, parse_quota)?
                    .zip(period)
                    .map(|(quota, period)| Bandwidth { quota, period }))
            }
            Version::V2 => read_with(&file, |text| {
                let (quota, period) = text.split_once(' ')?;
                Some(Bandwidth { quota: parse_quota(quota)?, period: period.parse().ok()? })
            }),
        }
    }

    /// Sets a cgroup's CFS quota and period.
    pub fn set_bandwidth(&self, cgroup: &CgroupPath, bandwidth: Bandwidth) -> Result<(), HierarchyError> {
        let quota = bandwidth.quota.map_or(self.unlimited().into(), |quota| quota.to_string());
        let file = self.file(cgroup, QUOTA)?;
        match self.version() {
            Version::V1 => {
                // The new period with the old quota may exceed the parent's rate. Then the quota goes first.
                let set_period = || write(&file.with_file_name(V1_PERIOD), bandwidth.period);
                let first_try = set_period();
                write(&file, quota)?;
                first_try.or_else(|_| set_period())
            }
            Version::V2 => write(&file, format!("{quota} {}", bandwidth.period)),
        }
    }

    /// A cgroup's claim on busy CPUs, at 1024 a CPU. On v2 that is its weight, in steps of about 26 shares.
    pub fn shares(&self, cgroup: &CgroupPath) -> Result<Option<u64>, HierarchyError> {
        let value = read_value(&self.file(cgroup, SHARES)?)?;
        Ok(if self.version() == Version::V2 { value.map(shares_of) } else { value })
    }

    /// Sets a cgroup's shares, or on v2 the weight that the kubelet would give for them.
    pub fn set_shares(&self, cgroup: &CgroupPath, shares: u64) -> Result<(), HierarchyError> {
        let value = if self.version() == Version::V2 { weight_of(shares) } else { shares };
        write(&self.file(cgroup, SHARES)?, value)
    }

    /// A cgroup's own memory limit.
    pub fn memory_limit(&self, cgroup: &CgroupPath) -> Result<Option<MemoryLimit>, HierarchyError> {
        read_with(&self.file(cgroup, MEMORY_LIMIT)?, |text| match text.parse() {
            Ok(bytes @ ..V1_NO_MEMORY_LIMIT) => Some(MemoryLimit::Bytes(bytes)),
            Ok(_) => Some(MemoryLimit::Unlimited),
            Err(_) => (text == self.unlimited()).then_some(MemoryLimit::Unlimited),
        })
    }

    /// Sets a cgroup's memory limit.
    pub fn set_memory_limit(&self, cgroup: &CgroupPath, limit: MemoryLimit) -> Result<(), HierarchyError> {
        let file = self.file(cgroup, MEMORY_LIMIT)?;
        match limit {
            MemoryLimit::Bytes(bytes) => write(&file, bytes),
            MemoryLimit::Unlimited => write(&file, self.unlimited()),
        }
    }

    /// The bytes charged to a cgroup and those below it, page cache included.
    pub fn memory_use(&self, cgroup: &CgroupPath) -> Result<Option<u64>, HierarchyError> {
        read_value(&self.file(cgroup, MEMORY_USE)?)
    }

    pub(crate) fn has_quota(&self, cgroup: &CgroupPath) -> Result<bool, HierarchyError> {
        let limited =
            read_with(&self.file(cgroup, QUOTA)?, |text| Some(!text.starts_with(self.unlimited())))?;
        Ok(limited == Some(true))
    }

    pub(crate) fn clear_quota(&self, cgroup: &CgroupPath) -> Result<(), HierarchyError> {
        write(&self.file(cgroup, QUOTA)?, self.unlimited())
    }

    fn unlimited(&self) -> &'static str {
        match self.version() {
            Version::V1 => "-1",
            Version::V2 => "max",
        }
    }

    fn file(&self, cgroup: &CgroupPath, file: File) -> Result<PathBuf, HierarchyError> {
        let name = if self.version() == Version::V1 { file.v1 } else { file.v2 };
        Ok(self.directory(file.controller, cgroup)?.join(name))
    }
}

/// A controller's file, and its name on each version.
struct File {
    controller: &'static str,
    v1: &'static str,
    v2: &'static str,
}

const QUOTA: File = File { controller: "cpu", v1: "cpu.cfs_quota_us", v2: "cpu.max" };
const SHARES: File = File { controller: "cpu", v1: "cpu.shares", v2: "cpu.weight" };
const MEMORY_LIMIT: File = File { controller: "memory", v1: "memory.limit_in_bytes", v2: "memory.max" };
const MEMORY_USE: File = File { controller: "memory", v1: "memory.usage_in_bytes", v2: "memory.current" };
const V1_PERIOD: &str = "cpu.cfs_period_us";

/// v1 shows the lack of a limit as the last whole page below 2⁶³, whatever the size of a page.
const V1_NO_MEMORY_LIMIT: u64 = 1 << 62;

const MIN_SHARES: u64 = 2;
const MAX_SHARES: u64 = 262_144;
const MAX_WEIGHT: u64 = 10_000;

fn weight_of(shares: u64) -> u64 {
    1 + (shares.clamp(MIN_SHARES, MAX_SHARES) - MIN_SHARES) * (MAX_WEIGHT - 1) / (MAX_SHARES - MIN_SHARES)
}

/// The fewest shares that give this weight, so that writing back what was read changes nothing.
fn shares_of(weight: u64) -> u64 {
    MIN_SHARES + ((weight.clamp(1, MAX_WEIGHT) - 1) * (MAX_SHARES - MIN_SHARES)).div_ceil(MAX_WEIGHT - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_weight_survives_the_way_through_shares() {
        assert!((1..=MAX_WEIGHT).all(|weight| weight_of(shares_of(weight)) == weight));
        assert_eq!([0, 1024, u64::MAX].map(weight_of), [1, 39, MAX_WEIGHT]);
    }
}
