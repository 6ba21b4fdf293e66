//! A temporary folder laid out as a host's sysfs and `/dev`.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::resource::tests::resource;
use crate::{PciSelector, Resource, Selector};

/// Every function is behind this bridge.
pub(crate) const BRIDGE: &str = "0000:00:01.0";

pub(crate) struct Host {
    root: TempDir,
    minor: Cell<u32>,
}

impl Host {
    pub(crate) fn new() -> Self {
        let host = Self { root: TempDir::new().unwrap(), minor: Cell::new(0) };
        host.link("real", "/dev");
        host.plug(BRIDGE, "pcieport", 0);
        host
    }

    pub(crate) fn path(&self, below: &str) -> PathBuf {
        self.root.path().join(below)
    }

    /// Adds or changes a function, and returns its folder.
    pub(crate) fn plug(&self, address: &str, driver: &str, node: i32) -> String {
        let bridge = format!("sys/devices/pci0000:00/{BRIDGE}");
        let folder = if address == BRIDGE { bridge } else { format!("{bridge}/{address}") };
        let driver = if driver.is_empty() { String::new() } else { format!("DRIVER={driver}\n") };
        self.write(&format!("{folder}/uevent"), &format!("{driver}PCI_CLASS=10802\nPCI_ID=1B36:0010"));
        self.write(&format!("{folder}/numa_node"), &node.to_string());
        self.link(&format!("sys/bus/pci/devices/{address}"), self.path(&folder));
        folder
    }

    pub(crate) fn unplug(&self, address: &str) {
        fs::remove_file(self.path(&format!("sys/bus/pci/devices/{address}"))).unwrap();
    }

    /// Adds a driver's device, with a file in `/dev`.
    pub(crate) fn attach(&self, folder: &str, file: &str) {
        self.write(&format!("dev/{file}"), "");
        self.minor.set(self.minor.get() + 1);
        self.write(&format!("{folder}/uevent"), &format!("MAJOR=240\nDEVNAME={file}"));
        self.number(folder, &format!("240:{}", self.minor.get()));
    }

    pub(crate) fn number(&self, folder: &str, number: &str) {
        self.link(&format!("sys/dev/char/{number}"), folder.replacen("sys", "../..", 1));
    }

    /// Makes `file` a true device file. Only root can create one, so it leads to one such as `null`.
    pub(crate) fn device_file(&self, file: &str, real: &str) {
        self.link(&format!("dev/{file}"), self.path(&format!("real/{real}")));
    }

    /// As in sysfs, no reader sees half of the text.
    pub(crate) fn write(&self, file: &str, text: &str) {
        fs::write(self.path("draft"), format!("{text}\n")).unwrap();
        self.publish(file);
    }

    pub(crate) fn link(&self, link: &str, target: impl AsRef<Path>) {
        symlink(target, self.path("draft")).unwrap();
        self.publish(link);
    }

    fn publish(&self, file: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::rename(self.path("draft"), self.path(file)).unwrap();
    }
}

/// `example.com/DRIVER`, which has the functions bound to that driver.
pub(crate) fn bound_to(driver: &str) -> Resource {
    let selector = PciSelector { drivers: vec![driver.into()], ..PciSelector::default() };
    resource(&format!("example.com/{driver}"), Selector::Pci(selector))
}

/// `example.com/file`, which has the files that match.
pub(crate) fn files(pattern: &str) -> Resource {
    resource("example.com/file", Selector::Paths(vec![pattern.parse().unwrap()]))
}
