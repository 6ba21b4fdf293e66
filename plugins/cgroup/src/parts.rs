//! A choice among the three things that settings can state.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use berth_model::CgroupSettings;

/// Some of a cgroup's CPUs, memory nodes and quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Parts(u8);

impl Parts {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const CPUS: Self = Self(1);
    pub(crate) const MEMS: Self = Self(2);
    pub(crate) const QUOTA: Self = Self(4);

    pub(crate) fn stated_in(desired: &CgroupSettings) -> Self {
        Self::CPUS.when(desired.cpus.is_some())
            | Self::MEMS.when(desired.mems.is_some())
            | Self::QUOTA.when(desired.no_quota)
    }

    pub(crate) fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }

    pub(crate) fn is_empty(self) -> bool {
        self == Self::NONE
    }

    /// The settings that state only these parts of `desired`.
    pub(crate) fn of(self, desired: &CgroupSettings) -> CgroupSettings {
        CgroupSettings {
            cpus: desired.cpus.clone().filter(|_| self.has(Self::CPUS)),
            mems: desired.mems.clone().filter(|_| self.has(Self::MEMS)),
            no_quota: desired.no_quota && self.has(Self::QUOTA),
        }
    }

    fn has(self, part: Self) -> bool {
        !(self & part).is_empty()
    }
}

impl BitOr for Parts {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Parts {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Parts {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Parts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl fmt::Display for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [(Self::CPUS, "CPUs"), (Self::MEMS, "memory nodes"), (Self::QUOTA, "CPU quota")];
        let names: Vec<_> = all.iter().filter(|(part, _)| self.has(*part)).map(|(_, name)| *name).collect();
        f.write_str(&names.join(" and "))
    }
}
