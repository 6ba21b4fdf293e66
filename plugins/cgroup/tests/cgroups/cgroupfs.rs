//! A folder that stands in for the cgroup hierarchy of a node with eight CPUs and two NUMA nodes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use berth_cgroup::Hierarchy;
use tempfile::TempDir;

pub(crate) struct Cgroupfs(TempDir);

impl Cgroupfs {
    pub(crate) fn new() -> Self {
        let fake = Self(TempDir::new().unwrap());
        fake.write("", "cgroup.controllers", "cpuset cpu memory");
        fake.add("", "0-7");
        fake
    }

    /// The hierarchies of cgroup v1, with the cpu controller behind a link as systemd mounts it.
    pub(crate) fn v1() -> Self {
        let fake = Self(TempDir::new().unwrap());
        fs::create_dir(fake.path("cpu,cpuacct")).unwrap();
        symlink("cpu,cpuacct", fake.path("cpu")).unwrap();
        fake.write("memory", "memory.limit_in_bytes", "9223372036854771712");
        fake.write("pids", "cgroup.procs", "");
        fake.write("unified", "cgroup.controllers", "");
        fake.add_v1("", "0-7");
        fake
    }

    /// Makes a v1 cgroup with a quota.
    pub(crate) fn add_v1(&self, cgroup: &str, cpus: &str) {
        self.write(&format!("cpu{cgroup}"), "cpu.cfs_quota_us", "200000");
        self.write(&format!("cpu{cgroup}"), "cpu.cfs_period_us", "100000");
        let cpuset = format!("cpuset{cgroup}");
        for (kind, set) in [("cpus", cpus), ("mems", "0-1")] {
            let own = format!("cpuset.{kind}");
            self.write(&cpuset, &own, set);
            symlink(own, self.path(&cpuset).join(format!("cpuset.effective_{kind}"))).unwrap();
        }
    }

    pub(crate) fn open(&self) -> Hierarchy {
        Hierarchy::open(self.0.path()).unwrap().with_possible_cpus("0-15".parse().unwrap())
    }

    /// Makes a cgroup with a quota, whose effective sets are whatever was last written to its own.
    pub(crate) fn add(&self, cgroup: &str, cpus: &str) {
        self.write(cgroup, "cpu.max", "200000 100000");
        for (file, set) in [("cpuset.cpus", cpus), ("cpuset.mems", "0-1")] {
            self.write(cgroup, file, set);
            symlink(file, self.path(cgroup).join(format!("{file}.effective"))).unwrap();
        }
    }

    /// Replaces a file in one step, since the worker may be reading it.
    pub(crate) fn write(&self, cgroup: &str, file: &str, text: &str) {
        let directory = self.path(cgroup);
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("next"), format!("{text}\n")).unwrap();
        fs::rename(directory.join("next"), directory.join(file)).unwrap();
    }

    pub(crate) fn read(&self, cgroup: &str, file: &str) -> String {
        fs::read_to_string(self.path(cgroup).join(file)).unwrap().trim().into()
    }

    pub(crate) fn path(&self, cgroup: &str) -> PathBuf {
        self.0.path().join(cgroup.trim_start_matches('/'))
    }
}
