//! A choice among the three things that settings can state.

use std::fmt;

use berth_model::CgroupSettings;

bitflags::bitflags! {
    /// Some of a cgroup's CPUs, memory nodes and quota.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Parts: u8 {
        const CPUS = 1;
        const MEMS = 1 << 1;
        const QUOTA = 1 << 2;
    }
}

impl Parts {
    pub(crate) fn stated_in(desired: &CgroupSettings) -> Self {
        Self::CPUS.when(desired.cpus.is_some())
            | Self::MEMS.when(desired.mems.is_some())
            | Self::QUOTA.when(desired.no_quota)
    }

    pub(crate) fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }

    /// The settings that state only these parts of `desired`.
    pub(crate) fn of(self, desired: &CgroupSettings) -> CgroupSettings {
        CgroupSettings {
            cpus: desired.cpus.clone().filter(|_| self.contains(Self::CPUS)),
            mems: desired.mems.clone().filter(|_| self.contains(Self::MEMS)),
            no_quota: desired.no_quota && self.contains(Self::QUOTA),
        }
    }
}

impl fmt::Display for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [(Self::CPUS, "CPUs"), (Self::MEMS, "memory nodes"), (Self::QUOTA, "CPU quota")];
        let names: Vec<_> =
            all.iter().filter(|(part, _)| self.contains(*part)).map(|(_, name)| *name).collect();
        f.write_str(&names.join(" and "))
    }
}
