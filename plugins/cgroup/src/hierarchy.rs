//! The files of a mounted cgroup v2 hierarchy.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_managers::{Bandwidth, CgroupPath, Goal, Occupancy};
use berth_topology::{CpuSet, Id, IdSet, NodeSet};

use crate::files::{read, read_value, write};
use crate::parts::Parts;
use crate::{Version, names};

/// A mounted cgroup hierarchy. It never creates or removes a cgroup.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    root: Arc<Path>,
    version: Version,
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
    #[error("the cpuset controller is not available in {}", root.display())]
    NoCpuset { root: PathBuf },
    #[error("{path} does not name a cgroup below the root")]
    Outside { path: CgroupPath },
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
        Ok(Self { root: root.into(), version: Version::detect(root)? })
    }

    /// Which kind of hierarchy it is.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Where it is mounted.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether anything runs in a cgroup or below it.
    pub fn occupancy(&self, cgroup: &CgroupPath) -> Result<Occupancy, HierarchyError> {
        let path = self.directory(cgroup)?.join("cgroup.events");
        let Some(text) = read(&path)? else { return Ok(Occupancy::Gone) };
        match text.lines().find_map(|line| line.strip_prefix("populated ")) {
            Some("0") => Ok(Occupancy::Empty),
            Some("1") => Ok(Occupancy::Populated),
            _ => Err(HierarchyError::Parse { path, text }),
        }
    }

    /// Where a cgroup's tasks may run, and where their memory may be.
    pub fn cpuset(&self, cgroup: &CgroupPath) -> Result<(CpuSet, NodeSet), HierarchyError> {
        let directory = self.directory(cgroup)?;
        Ok((
            self.effective(&directory, "cpuset.cpus.effective")?,
            self.effective(&directory, "cpuset.mems.effective")?,
        ))
    }

    /// A cgroup's CFS quota, or `None` if it is gone or lacks the controller.
    pub fn bandwidth(&self, cgroup: &CgroupPath) -> Result<Option<Bandwidth>, HierarchyError> {
        let path = self.directory(cgroup)?.join("cpu.max");
        let Some(text) = read(&path)? else { return Ok(None) };
        let bandwidth = text.trim().split_once(' ').and_then(|(quota, period)| {
            let quota = if quota == "max" { None } else { Some(quota.parse().ok()?) };
            Some(Bandwidth { quota, period: period.parse().ok()? })
        });
        bandwidth.map(Some).ok_or(HierarchyError::Parse { path, text })
    }

    /// Writes a cgroup's CFS quota, without telling systemd.
    pub fn set_bandwidth(&self, cgroup: &CgroupPath, bandwidth: Bandwidth) -> Result<(), HierarchyError> {
        let quota = bandwidth.quota.map_or("max".into(), |quota| quota.to_string());
        write(&self.directory(cgroup)?.join("cpu.max"), format!("{quota} {}", bandwidth.period))
    }

    /// The parts of `goal` that the cgroup does not meet, or `None` if there is no such cgroup.
    pub(crate) fn gap(&self, cgroup: &CgroupPath, goal: &Goal) -> Result<Option<Parts>, HierarchyError> {
        let directory = self.directory(cgroup)?;
        let exists = directory.try_exists();
        if !exists.map_err(|source| HierarchyError::Read { path: directory.clone(), source })? {
            return Ok(None);
        }
        let mut gap = Parts::NONE;
        if let Some(cpus) = &goal.cpus {
            gap |= Parts::CPUS.when(!self.confines(&directory, "cpuset.cpus.effective", cpus)?);
        }
        if let Some(mems) = &goal.mems {
            gap |= Parts::MEMS.when(!self.confines(&directory, "cpuset.mems.effective", mems)?);
        }
        if goal.no_quota {
            // Without the cpu controller there is no file, and no quota.
            let limit = read(&directory.join("cpu.max"))?;
            gap |= Parts::QUOTA.when(limit.is_some_and(|limit| !limit.starts_with("max")));
        }
        Ok(Some(gap))
    }

    /// Writes what `change` states to the cgroup's own files. One part's failure does not stop the others.
    pub(crate) fn apply(&self, cgroup: &CgroupPath, change: &Goal) -> Result<(), HierarchyError> {
        let directory = self.directory(cgroup)?;
        let cpus = change.cpus.as_ref().map(|cpus| self.set_cpuset(&directory, "cpuset.cpus", cpus));
        let mems = change.mems.as_ref().map(|mems| self.set_cpuset(&directory, "cpuset.mems", mems));
        let quota = change.no_quota.then(|| write(&directory.join("cpu.max"), "max"));
        [cpus, mems, quota].into_iter().flatten().collect()
    }

    fn directory(&self, cgroup: &CgroupPath) -> Result<PathBuf, HierarchyError> {
        let names = names::components(cgroup.as_str());
        let names = names.ok_or_else(|| HierarchyError::Outside { path: cgroup.clone() })?;
        Ok(self.root.join(names.join("/")))
    }

    /// The directories above a cgroup, from its parent to the root.
    fn parents<'a>(&'a self, directory: &'a Path) -> impl Iterator<Item = &'a Path> {
        directory.ancestors().skip(1).take_while(|parent| parent.starts_with(&self.root))
    }

    /// Where the controller is not enabled, the nearest cgroup above that has it decides.
    fn effective<T: Id>(&self, directory: &Path, file: &str) -> Result<IdSet<T>, HierarchyError> {
        let mut levels = [directory].into_iter().chain(self.parents(directory));
        let found = levels.find_map(|level| read_value(&level.join(file)).transpose());
        found.ok_or_else(|| HierarchyError::NoCpuset { root: self.root.to_path_buf() })?
    }

    /// Whether the cgroup's tasks get exactly as much of `wanted` as its parent has to give.
    fn confines<T: Id + Eq>(
        &self,
        directory: &Path,
        file: &str,
        wanted: &IdSet<T>,
    ) -> Result<bool, HierarchyError> {
        let inherited = self.effective(self.parents(directory).next().unwrap_or(directory), file)?;
        let expected = wanted & &inherited;
        let effective = read_value(&directory.join(file))?.unwrap_or(inherited);
        Ok(!expected.is_empty() && effective == expected)
    }

    fn set_cpuset<T: Id + Eq>(
        &self,
        directory: &Path,
        file: &str,
        wanted: &IdSet<T>,
    ) -> Result<(), HierarchyError> {
        let path = directory.join(file);
        match read_value::<IdSet<T>>(&path)? {
            Some(own) if own == *wanted => return Ok(()),
            Some(_) => {}
            None => self.enable_cpuset(directory)?,
        }
        write(&path, wanted)
    }

    /// A cgroup has cpuset files only once every cgroup above it hands the controller down.
    fn enable_cpuset(&self, directory: &Path) -> Result<(), HierarchyError> {
        for parent in self.parents(directory).collect::<Vec<_>>().into_iter().rev() {
            let path = parent.join("cgroup.subtree_control");
            if !read(&path)?.unwrap_or_default().split_whitespace().any(|name| name == "cpuset") {
                write(&path, "+cpuset")?;
            }
        }
        Ok(())
    }
}
