//! Reading sysfs. A device can vanish between any two reads, so what cannot be read counts as absent.

use std::fs;
use std::path::{Path, PathBuf};

use berth_topology::NodeId;
use nix::sys::stat::{major, minor};

#[derive(Clone, Copy)]
pub(super) struct Sysfs<'a>(pub(super) &'a Path);

impl Sysfs<'_> {
    /// The folder of the `char` or `block` device that has this number.
    pub(super) fn numbered(self, kind: &str, number: u64) -> Option<PathBuf> {
        self.follow(&self.0.join(format!("dev/{kind}/{}:{}", major(number), minor(number))))
    }

    /// The folders of all that has a device file. This is far cheaper than walking the tree of devices.
    pub(super) fn all_numbered(self) -> impl Iterator<Item = PathBuf> {
        let links = ["dev/char", "dev/block"].map(|kind| self.0.join(kind)).into_iter().flat_map(entries);
        links.filter_map(move |link| self.follow(&link))
    }

    /// Takes one system call, where `canonicalize` takes one for each folder on the way.
    fn follow(self, link: &Path) -> Option<PathBuf> {
        Some(self.0.join(fs::read_link(link).ok()?.strip_prefix("../..").ok()?))
    }
}

/// Where a device hangs in the tree of hardware. That is its own folder, except for an NVMe namespace under
/// native multipath, which is virtual and is reached through each controller of its subsystem.
pub(super) fn homes(folder: &Path) -> Vec<PathBuf> {
    let is_subsystem = |path: &&Path| path.parent().is_some_and(|parent| parent.ends_with("nvme-subsystem"));
    let Some(subsystem) = folder.ancestors().find(is_subsystem) else { return vec![folder.to_owned()] };
    let controllers =
        entries(subsystem).filter(|entry| name(entry).starts_with("nvme") && entry.is_symlink());
    controllers.filter_map(|link| link.canonicalize().ok()).collect()
}

/// The node of the device or, if it states none, of its nearest parent that does. The kernel's -1 is unknown.
pub(super) fn numa_node(folder: &Path) -> Option<NodeId> {
    folder.ancestors().find_map(|parent| text(&parent.join("numa_node")))?.parse().ok().map(NodeId)
}

/// The value of `key` in the text of a `uevent` file.
pub(super) fn field<'a>(uevent: &'a str, key: &str) -> Option<&'a str> {
    uevent.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
}

pub(super) fn text(file: &Path) -> Option<String> {
    fs::read_to_string(file).ok().map(|text| text.trim().to_owned())
}

pub(super) fn entries<P: AsRef<Path>>(folder: P) -> impl Iterator<Item = PathBuf> + use<P> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub(super) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
