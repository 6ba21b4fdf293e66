//! The kinds of node, which differ in their cgroups or their runtime.

use std::fmt;

use clap::ValueEnum;

use crate::cgroups::{Cgroups, Driver, Version};

/// `scripts/alter-disk` makes the others from the default.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Kind {
    /// containerd 1.7, and cgroup v2 under the systemd driver.
    Default,
    /// cgroup v1, on Debian 12's kernel.
    CgroupV1,
    /// The cgroupfs driver.
    Cgroupfs,
    /// containerd 2.
    #[value(name = "containerd-2")]
    Containerd2,
    /// containerd 1.7 with crun.
    Crun,
    /// CRI-O with crun.
    CriO,
}

impl Kind {
    pub(crate) fn kernel_args(self) -> &'static str {
        match self {
            Self::CgroupV1 => "systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1",
            _ => "",
        }
    }

    pub(crate) fn cgroups(self) -> Cgroups {
        Cgroups {
            version: if self == Self::CgroupV1 { Version::V1 } else { Version::V2 },
            driver: if self == Self::Cgroupfs { Driver::Cgroupfs } else { Driver::Systemd },
        }
    }

    /// How the runtime's name and version begin in the node's status.
    pub(crate) fn runtime(self) -> &'static str {
        match self {
            Self::Containerd2 => "containerd://2.",
            Self::CriO => "cri-o://1.",
            _ => "containerd://1.7.",
        }
    }

    pub(crate) fn runtime_unit(self) -> &'static str {
        if self == Self::CriO { "crio" } else { "containerd" }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
