//! The cgroup version, controllers and driver, and the bus that the systemd driver needs.

use std::path::Path;

use berth_cgroup::{Hierarchy, Version};

use super::{Finding, socket};

const MOUNT: &str = "Enable the cpu, cpuset and memory controllers, and pids on cgroup v1. If the node's \
                     hierarchy is mounted elsewhere, name it with --cgroup-root.";
const START_BUS: &str = "Install and start D-Bus on the node: `systemctl start dbus`. Without it, each reload of \
                         systemd undoes berth's cpusets and quotas.";

#[derive(Clone, Copy)]
pub(super) enum Driver {
    Systemd,
    Cgroupfs,
}

pub(super) fn check(root: &Path) -> (Finding, Option<Driver>) {
    let version = match Hierarchy::open(root) {
        Ok(hierarchy) => hierarchy.version(),
        Err(error) => return (Finding::fail(format!("{:#}", anyhow::Error::new(error)), MOUNT), None),
    };
    let (top, controllers) = match version {
        Version::V1 => (root.join("cpu"), "cpu, cpuset, memory and pids"),
        Version::V2 => (root.into(), "cpu, cpuset and memory"),
    };
    let (driver, found) = (driver(&top), format!("{version} with {controllers}"));
    let finding = match driver {
        Some(Driver::Systemd) => Finding::ok(format!("{found}; systemd driver")),
        Some(Driver::Cgroupfs) => Finding::ok(format!("{found}; cgroupfs driver")),
        None => {
            Finding::skip(format!("{found}; the driver is unknown, as {} has no kubepods", top.display()))
        }
    };
    (finding, driver)
}

pub(super) async fn check_systemd(driver: Option<Driver>, bus: &Path) -> Finding {
    match driver {
        None => Finding::skip("the cgroup driver is unknown"),
        Some(Driver::Cgroupfs) => Finding::skip("not needed with the cgroupfs driver"),
        Some(Driver::Systemd) => {
            let knocked = socket::knock(bus, "the system bus is down", START_BUS).await;
            knocked
                .err()
                .unwrap_or_else(|| Finding::ok(format!("the system bus listens at {}", bus.display())))
        }
    }
}

/// Goes by how the kubelet has named the pods' cgroup, at the top or under a `cgroupRoot` of `/kubelet`.
fn driver(top: &Path) -> Option<Driver> {
    let names = [
        ("kubepods.slice", Driver::Systemd),
        ("kubelet.slice/kubelet-kubepods.slice", Driver::Systemd),
        ("kubepods", Driver::Cgroupfs),
        ("kubelet/kubepods", Driver::Cgroupfs),
    ];
    names.into_iter().find_map(|(name, driver)| top.join(name).is_dir().then_some(driver))
}
