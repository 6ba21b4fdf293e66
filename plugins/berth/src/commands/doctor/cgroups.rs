//! The cgroup version, controllers and driver, and the bus that the systemd driver needs.

use std::path::{Path, PathBuf};

use berth_cgroup::{Bus, Hierarchy, Version};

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
    let (driver, found) = (find(&top).map(|(_, driver)| driver), format!("{version} with {controllers}"));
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
            let knock = |socket| socket::knock(socket, "the system bus is down", START_BUS);
            match (knock(bus).await, &Bus::Socket(bus.into()).private_socket()) {
                (Ok(()), _) => Finding::ok(format!("the system bus listens at {}", bus.display())),
                (Err(_), Some(private)) if knock(private).await.is_ok() => Finding::ok(format!(
                    "there is no system bus, and systemd listens at {}",
                    private.display()
                )),
                (Err(finding), _) => finding,
            }
        }
    }
}

/// The cgroup of all pods, in the hierarchy of the cpu controller.
pub(super) fn kubepods(root: &Path) -> Option<PathBuf> {
    find(root).or_else(|| find(&root.join("cpu"))).map(|(path, _)| path)
}

/// The cgroup of all pods, at the top or under a `cgroupRoot` of `/kubelet`. Its name tells the driver.
fn find(top: &Path) -> Option<(PathBuf, Driver)> {
    let names = [
        ("kubepods.slice", Driver::Systemd),
        ("kubelet.slice/kubelet-kubepods.slice", Driver::Systemd),
        ("kubepods", Driver::Cgroupfs),
        ("kubelet/kubepods", Driver::Cgroupfs),
    ];
    names.into_iter().map(|(name, driver)| (top.join(name), driver)).find(|(path, _)| path.is_dir())
}
