//! A folder that stands in for cgroup v2 under the cgroupfs driver.
//!
//! Each effective cpuset is a link to the file that decides it, so what berth writes reads back.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_nri::Resources;

use crate::workload::{Class, Workload};

const ALL_CPUS: &str = "0-255";
const ALL_NODES: &str = "0-7";

/// Where a cgroup's effective CPUs come from.
enum Cpus<'a> {
    Own(&'a str),
    Inherited,
}

pub(crate) struct Cgroups {
    root: PathBuf,
    /// A cgroup is made and taken apart here, so that it comes and goes in one step.
    aside: PathBuf,
}

impl Cgroups {
    pub(crate) fn new(root: PathBuf) -> Result<Self> {
        let cgroups = Self { aside: root.with_extension("aside"), root };
        for path in
            ["", "/init", "/system", "/user", "/kubepods", "/kubepods/burstable", "/kubepods/besteffort"]
        {
            cgroups.add(path, Cpus::Own(ALL_CPUS), &Resources::default())?;
        }
        fs::write(cgroups.root.join("cgroup.controllers"), "cpuset cpu memory\n")?;
        Ok(cgroups)
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn add_pod(&self, Workload { class, pod, .. }: &Workload) -> Result<()> {
        let is_guaranteed = matches!(class, Class::Exclusive | Class::Fractional);
        let cpus = if is_guaranteed { Cpus::Own(ALL_CPUS) } else { Cpus::Inherited };
        self.add(&pod.cgroup_parent, cpus, &pod.resources)
    }

    /// `resources` are the container's after berth's adjustment.
    pub(crate) fn add_container(&self, path: &str, resources: &Resources) -> Result<()> {
        let cpus = if resources.cpus.is_empty() { Cpus::Inherited } else { Cpus::Own(&resources.cpus) };
        self.add(path, cpus, resources)
    }

    pub(crate) fn remove(&self, path: &str) -> Result<()> {
        fs::rename(self.directory(path), &self.aside)?;
        Ok(fs::remove_dir_all(&self.aside)?)
    }

    /// The CPUs on which a cgroup's tasks would run.
    pub(crate) fn effective_cpus(&self, path: &str) -> Result<String> {
        Ok(fs::read_to_string(self.directory(path).join("cpuset.cpus.effective"))?)
    }

    pub(crate) fn is_partition(&self, path: &str) -> Result<bool> {
        Ok(fs::read_to_string(self.directory(path).join("cpuset.cpus.partition"))?.trim() == "isolated")
    }

    fn add(&self, path: &str, cpus: Cpus, resources: &Resources) -> Result<()> {
        let (own, effective) = match cpus {
            Cpus::Own(cpus) => (cpus, "cpuset.cpus"),
            Cpus::Inherited => ("", "../cpuset.cpus.effective"),
        };
        let mems = if resources.mems.is_empty() { ALL_NODES } else { &resources.mems };
        let quota = resources.cpu_quota.filter(|&quota| quota > 0);
        let max = quota.map_or("max 100000".into(), |quota| format!("{quota} 100000"));
        fs::create_dir(&self.aside)?;
        let files = [
            ("cpuset.cpus", own),
            ("cpuset.mems", mems),
            ("cpuset.cpus.exclusive", ""),
            ("cpuset.cpus.partition", "member"),
            ("cpu.max", &max),
            ("cgroup.events", "populated 1"),
        ];
        for (file, text) in files {
            fs::write(self.aside.join(file), format!("{text}\n"))?;
        }
        symlink(effective, self.aside.join("cpuset.cpus.effective"))?;
        symlink("cpuset.mems", self.aside.join("cpuset.mems.effective"))?;
        Ok(fs::rename(&self.aside, self.directory(path))?)
    }

    fn directory(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }
}
