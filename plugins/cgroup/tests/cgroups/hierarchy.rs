use std::fs;

use berth_cgroup::{Hierarchy, HierarchyError};
use berth_managers::Occupancy;
use tempfile::TempDir;

use crate::cgroupfs::Cgroupfs;

#[test]
fn only_a_v2_root_opens() {
    let root = TempDir::new().unwrap();
    assert!(matches!(Hierarchy::open(root.path()), Err(HierarchyError::NotMounted { .. })));
    fs::create_dir(root.path().join("cpuset")).unwrap();
    assert!(matches!(Hierarchy::open(root.path()), Err(HierarchyError::Version1 { .. })));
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
fn a_path_that_leaves_the_root_is_refused() {
    let files = Cgroupfs::new();
    assert!(matches!(files.open().occupancy(&"/a/../..".into()), Err(HierarchyError::Outside { .. })));
}
