//! The files of the mounted cgroups, and where each version keeps them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_model::{CgroupPath, Occupancy};
use berth_topology::{CpuSet, IdSet, NodeSet};

use crate::cpuset::{Resource, v2};
use crate::files::{read_value, read_with, unless_gone};
use crate::{Version, names};

/// A mounted cgroup hierarchy. No method creates or removes a cgroup.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    root: Arc<Path>,
    version: Version,
    possible_cpus: CpuSet,
}

/// A failure to use the hierarchy's files.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum HierarchyError {
    #[error("{} holds no cgroup hierarchy; mount the node's /sys/fs/cgroup there", root.display())]
    NotMounted { root: PathBuf },
    #[error(
        "{} lacks {}; boot a kernel that has these controllers, without cgroup_disable= for them",
        list.display(),
        missing.join(", ")
    )]
    MissingControllers { list: PathBuf, missing: Vec<&'static str> },
    #[error(
        "cannot find {}; mount these cgroup v1 controllers on the node, and give berth the node's \
         /sys/fs/cgroup with all mounts below it",
        missing.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ")
    )]
    MissingPaths { missing: Vec<PathBuf> },
    #[error("the cpuset controller is not available in {}", path.display())]
    NoCpuset { path: PathBuf },
    #[error("{path} does not name a cgroup below the root")]
    Outside { path: CgroupPath },
    #[error("the cgroups above {} have none of {wanted}", path.display())]
    OutOfReach { path: PathBuf, wanted: String },
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot understand {text:?} in {}", path.display())]
    Parse { path: PathBuf, text: String },
    #[error("cannot write {value:?} to {}", path.display())]
    Write { path: PathBuf, value: String, source: io::Error },
}

impl Hierarchy {
    /// Opens what is mounted at `root`, if it has every controller that berth needs.
    pub fn open(root: &Path) -> Result<Self, HierarchyError> {
        let version = Version::detect(root)?;
        let missing =
            || HierarchyError::Read { path: POSSIBLE_CPUS.into(), source: io::ErrorKind::NotFound.into() };
        let possible_cpus = read_value(Path::new(POSSIBLE_CPUS))?.ok_or_else(missing)?;
        Ok(Self { root: root.into(), version, possible_cpus })
    }

    /// Opens `root` for reading, whichever controllers it has. What is missing shows in each later read.
    pub fn open_unchecked(root: &Path) -> Self {
        let possible_cpus = read_value(Path::new(POSSIBLE_CPUS)).ok().flatten().unwrap_or_default();
        Self { root: root.into(), version: Version::guess(root), possible_cpus }
    }

    /// Replaces the possible CPUs, for a machine other than the one that berth runs on.
    pub fn with_possible_cpus(self, possible_cpus: CpuSet) -> Self {
        Self { possible_cpus, ..self }
    }

    /// Whether this is cgroup v1 or v2.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Where the hierarchy is mounted.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether anything runs in a cgroup or below it.
    pub fn occupancy(&self, cgroup: &CgroupPath) -> Result<Occupancy, HierarchyError> {
        let directory = self.directory("pids", cgroup)?;
        let count: Option<u64> = match self.version {
            // The lists of tasks leave out those of other PID namespaces. This counts all, at any depth.
            Version::V1 => read_value(&directory.join("pids.current"))?,
            Version::V2 => read_with(&directory.join("cgroup.events"), |text| {
                text.lines().find_map(|line| line.strip_prefix("populated "))?.parse().ok()
            })?,
        };
        Ok(match count {
            None => Occupancy::Gone,
            Some(0) => Occupancy::Empty,
            Some(_) => Occupancy::Populated,
        })
    }

    /// Where a cgroup's tasks may run, and where their memory may be.
    pub fn cpuset(&self, cgroup: &CgroupPath) -> Result<(CpuSet, NodeSet), HierarchyError> {
        let directory = self.directory("cpuset", cgroup)?;
        Ok((self.effective(&directory)?, self.effective(&directory)?))
    }

    /// The online CPUs that a cgroup's tasks may use, or `None` if the cgroup is gone.
    pub fn effective_cpus(&self, cgroup: &CgroupPath) -> Result<Option<CpuSet>, HierarchyError> {
        self.effective_unless_gone(cgroup)
    }

    /// The nodes that a cgroup's memory may come from, or `None` if the cgroup is gone.
    pub fn effective_mems(&self, cgroup: &CgroupPath) -> Result<Option<NodeSet>, HierarchyError> {
        self.effective_unless_gone(cgroup)
    }

    /// The cgroup below a container's scope in which crun keeps its processes, with a cpuset and a quota of its own.
    pub fn subgroup(&self, container: &CgroupPath) -> Option<CgroupPath> {
        (self.version == Version::V2 && container.as_str().ends_with(".scope")).then_some(())?;
        let subgroup = format!("{container}/container").as_str().into();
        self.directory("cpuset", &subgroup).is_ok_and(|it| it.is_dir()).then_some(subgroup)
    }

    /// Every CPU that is online or could ever come online.
    pub fn possible_cpus(&self) -> &CpuSet {
        &self.possible_cpus
    }

    /// On v2. `cgroup` is any of the pods', among which partitions are looked for.
    pub(crate) fn online_cpus(&self, cgroup: &CgroupPath) -> Result<CpuSet, HierarchyError> {
        v2::Cpuset { root: &self.root, directory: &self.directory("cpuset", cgroup)? }.online()
    }

    /// The root of the hierarchy that has `controller`.
    pub(crate) fn mount(&self, controller: &str) -> PathBuf {
        match self.version {
            Version::V1 => self.root.join(controller),
            Version::V2 => self.root.to_path_buf(),
        }
    }

    /// Where a cgroup has the files of `controller`.
    pub(crate) fn directory(&self, controller: &str, cgroup: &CgroupPath) -> Result<PathBuf, HierarchyError> {
        let names = names::components(cgroup.as_str());
        let names = names.ok_or_else(|| HierarchyError::Outside { path: cgroup.clone() })?;
        Ok(self.mount(controller).join(names.join("/")))
    }

    fn effective_unless_gone<T: Resource>(
        &self,
        cgroup: &CgroupPath,
    ) -> Result<Option<IdSet<T>>, HierarchyError> {
        let directory = self.directory("cpuset", cgroup)?;
        let set = self.effective(&directory);
        // Checked last, since a removed cgroup lacks the file too, and would seem to inherit its parent's set.
        unless_gone(&directory, directory.metadata())?.map(|_| set).transpose()
    }

    fn effective<T: Resource>(&self, directory: &Path) -> Result<IdSet<T>, HierarchyError> {
        match self.version {
            Version::V1 => read_value(&directory.join(T::V1_EFFECTIVE))?
                .ok_or_else(|| HierarchyError::NoCpuset { path: directory.into() }),
            Version::V2 => v2::Cpuset { root: &self.root, directory }.effective(),
        }
    }
}

const POSSIBLE_CPUS: &str = "/sys/devices/system/cpu/possible";
