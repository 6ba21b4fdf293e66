//! Where the guest keeps its pods' cgroups, and what their files are called.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cgroups {
    pub(crate) version: Version,
    pub(crate) driver: Driver,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    V1,
    V2,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Driver {
    Systemd,
    Cgroupfs,
}

impl Cgroups {
    /// The folder above all pods, in the hierarchy that has `controller`.
    pub(crate) fn kubepods(self, controller: &str) -> String {
        let name = match self.driver {
            Driver::Systemd => "kubepods.slice",
            Driver::Cgroupfs => "kubepods",
        };
        match self.version {
            Version::V1 => format!("/sys/fs/cgroup/{controller}/{name}"),
            Version::V2 => format!("/sys/fs/cgroup/{name}"),
        }
    }

    pub(crate) fn effective_cpus(self) -> &'static str {
        match self.version {
            Version::V1 => "cpuset.effective_cpus",
            Version::V2 => "cpuset.cpus.effective",
        }
    }

    pub(crate) fn effective_mems(self) -> &'static str {
        match self.version {
            Version::V1 => "cpuset.effective_mems",
            Version::V2 => "cpuset.mems.effective",
        }
    }

    pub(crate) fn quota(self) -> &'static str {
        match self.version {
            Version::V1 => "cpu.cfs_quota_us",
            Version::V2 => "cpu.max",
        }
    }
}

impl fmt::Display for Cgroups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = match self.version {
            Version::V1 => 1,
            Version::V2 => 2,
        };
        let driver = match self.driver {
            Driver::Systemd => "systemd",
            Driver::Cgroupfs => "cgroupfs",
        };
        write!(f, "cgroup v{version} with the {driver} driver")
    }
}
