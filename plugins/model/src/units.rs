//! Amounts of CPU and memory.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use berth_topology::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Quantity;

/// Thousandths of a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MilliCpu(pub u64);

impl MilliCpu {
    /// The request from which the kubelet derived a container's CPU shares, and its CFS quota and period.
    pub fn from_shares(shares: u64, quota: Option<i64>, period: Option<u64>) -> Self {
        // The kubelet clamps shares to this range.
        const MIN: u64 = 2;
        const MAX: u64 = 262_144;
        // At the upper clamp only the limit is left to go by. In a Guaranteed pod it equals the request.
        let limit = || u64::try_from(quota?).ok()?.checked_mul(1000)?.checked_div(period?);
        Self(match shares {
            ..=MIN => 0,
            MAX.. => limit().unwrap_or(0).max(MAX * 1000 / 1024),
            _ => (shares * 1000).div_ceil(1024),
        })
    }

    /// The number of CPUs, if that is a whole number above zero.
    pub fn whole(self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(self.rounded_up()).filter(|_| self.0.is_multiple_of(1000))
    }

    /// The whole CPUs in this amount.
    pub fn rounded_down(self) -> Self {
        Self(self.0 - self.0 % 1000)
    }

    /// The fewest CPUs that cover this amount.
    pub fn rounded_up(self) -> usize {
        usize::try_from(self.0.div_ceil(1000)).unwrap_or(usize::MAX)
    }
}

/// Ordinary memory, or hugepages of one size. It is written as the Kubernetes resource name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MemoryKind {
    /// `memory`.
    Ordinary,
    /// `hugepages-SIZE`, with the size of a page in bytes.
    Hugepages(u64),
}

/// A resource name that is neither `memory` nor `hugepages-SIZE`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a kind of memory; write `memory` or a hugepage size such as `hugepages-2Mi`")]
pub struct UnknownMemoryKind(String);

impl FromStr for MemoryKind {
    type Err = UnknownMemoryKind;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        if name == "memory" {
            return Ok(Self::Ordinary);
        }
        name.strip_prefix("hugepages-")
            .and_then(|size| size.parse::<Quantity>().ok())
            .map(Quantity::units)
            .filter(|&size| size > 0)
            .map(Self::Hugepages)
            .ok_or_else(|| UnknownMemoryKind(name.to_owned()))
    }
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ordinary => f.write_str("memory"),
            Self::Hugepages(size) => write!(f, "hugepages-{}", Bytes(*size).exact()),
        }
    }
}

impl Serialize for MemoryKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for MemoryKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_amounts_above_zero_count_as_cpus() {
        let whole = |milli| MilliCpu(milli).whole().map(NonZeroUsize::get);
        assert_eq!([0, 500, 1000, 1500, 4000].map(whole), [None, None, Some(1), None, Some(4)]);
    }

    #[test]
    fn every_cpu_request_is_recovered_from_the_kubelets_values() {
        for milli in (3..=4000).chain([255_999, 256_000, 300_000, 1_024_000]) {
            let (shares, quota) = ((milli * 1024 / 1000).min(262_144), i64::try_from(milli * 100).ok());
            assert_eq!(MilliCpu::from_shares(shares, quota, Some(100_000)), MilliCpu(milli));
        }
    }

    #[test]
    fn hugepage_names_are_read_by_size() {
        let kind: MemoryKind = "hugepages-2048Ki".parse().unwrap();
        assert_eq!(kind, MemoryKind::Hugepages(2 << 20));
        assert_eq!(kind.to_string(), "hugepages-2Mi");
        assert!("hugepages-0".parse::<MemoryKind>().is_err());
        assert!("cpu".parse::<MemoryKind>().is_err());
    }
}
