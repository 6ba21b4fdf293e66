use std::fs;

use berth_cgroup::{Hierarchy, HierarchyError, Version};
use berth_model::Occupancy;
use tempfile::TempDir;

use crate::cgroupfs::Cgroupfs;

#[test]
fn every_missing_v1_path_is_named() {
    let root = TempDir::new().unwrap();
    assert!(matches!(Hierarchy::open(root.path()), Err(HierarchyError::NotMounted { .. })));
    fs::create_dir(root.path().join("memory")).unwrap();
    fs::create_dir(root.path().join("cpuset")).unwrap();
    fs::write(root.path().join("cpuset/cpuset.cpus"), "0").unwrap();
    let error = Hierarchy::open(root.path()).unwrap_err().to_string();
    let error = error.replace(root.path().to_str().unwrap(), "");
    let expected =
        "cannot find /cpu/cpu.cfs_quota_us, /memory/memory.limit_in_bytes, /pids/cgroup.procs; mount";
    assert!(error.starts_with(expected), "{error}");
}

#[test]
fn every_missing_v2_controller_is_named() {
    let files = Cgroupfs::new();
    assert_eq!(files.open().version(), Version::V2);
    files.write("", "cgroup.controllers", "cpuset io");
    let error = Hierarchy::open(&files.path("")).unwrap_err().to_string();
    assert!(error.contains("cgroup.controllers lacks cpu, memory; boot"), "{error}");
}

#[test]
fn occupancy_is_what_the_kernel_reports() {
    let files = Cgroupfs::new();
    let occupancy = || files.open().occupancy(&"/pod".into());
    assert_eq!(occupancy().unwrap(), Occupancy::Gone);
    files.write("/pod", "cgroup.events", "populated 1\nfrozen 0");
    assert_eq!(occupancy().unwrap(), Occupancy::Populated);
    files.write("/pod", "cgroup.events", "populated 0\nfrozen 1");
    assert_eq!(occupancy().unwrap(), Occupancy::Empty);
    files.write("/pod", "cgroup.events", "");
    assert!(matches!(occupancy(), Err(HierarchyError::Parse { .. })));
}

#[test]
fn on_v1_occupancy_counts_the_tasks_that_berth_cannot_list() {
    let files = Cgroupfs::v1();
    assert_eq!(files.open().version(), Version::V1);
    let occupancy = || files.open().occupancy(&"/pod".into()).unwrap();
    assert_eq!(occupancy(), Occupancy::Gone);
    files.write("pids/pod", "cgroup.procs", "");
    files.write("pids/pod", "pids.current", "3");
    assert_eq!(occupancy(), Occupancy::Populated);
    files.write("pids/pod", "pids.current", "0");
    assert_eq!(occupancy(), Occupancy::Empty);
}

#[test]
fn a_path_that_leaves_the_root_is_refused() {
    let files = Cgroupfs::new();
    assert!(matches!(files.open().occupancy(&"/a/../..".into()), Err(HierarchyError::Outside { .. })));
}
