//! Telling cgroup v1 from v2, and whether the controllers that berth needs are there.

use std::fmt;
use std::path::Path;

use berth_topology::CpuId;

use crate::HierarchyError;
use crate::cpuset::Resource;
use crate::files::read;

/// Which kind of hierarchy holds the controllers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// A hierarchy for each controller. A hybrid node is of this kind.
    V1,
    /// The unified hierarchy.
    V2,
}

impl Version {
    /// Tells the versions apart without asking for any controller but cpuset.
    pub(crate) fn guess(root: &Path) -> Self {
        if root.join("cpuset").join(CpuId::V1_EFFECTIVE).exists() { Self::V1 } else { Self::V2 }
    }

    pub(crate) fn detect(root: &Path) -> Result<Self, HierarchyError> {
        let list = root.join("cgroup.controllers");
        if let Some(offered) = read(&list)? {
            let is_missing = |name: &&str| !offered.split_whitespace().any(|offered| offered == *name);
            let missing: Vec<_> = V2_CONTROLLERS.into_iter().filter(is_missing).collect();
            return if missing.is_empty() {
                Ok(Self::V2)
            } else {
                Err(HierarchyError::MissingControllers { list, missing })
            };
        }
        if !V1_FILES.iter().any(|(controller, _)| root.join(controller).exists()) {
            return Err(HierarchyError::NotMounted { root: root.into() });
        }
        let files = V1_FILES.iter().map(|(controller, file)| root.join(controller).join(file));
        let missing: Vec<_> = files.filter(|file| !file.exists()).collect();
        if missing.is_empty() { Ok(Self::V1) } else { Err(HierarchyError::MissingPaths { missing }) }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V1 => "cgroup v1",
            Self::V2 => "cgroup v2",
        })
    }
}

const V2_CONTROLLERS: [&str; 3] = ["cpu", "cpuset", "memory"];

/// A file at the root of each hierarchy, since a mount point is there even when nothing is mounted on it.
const V1_FILES: [(&str, &str); 4] = [
    ("cpu", "cpu.cfs_quota_us"),
    ("cpuset", "cpuset.cpus"),
    ("memory", "memory.limit_in_bytes"),
    ("pids", "cgroup.procs"),
];
