//! The host's `/dev`, wherever it is mounted.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::Unit;
use super::sysfs::{self, Sysfs};

/// Ends a loop of symbolic links.
const MAX_LINKS: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Dev<'a>(pub(super) &'a Path);

impl Dev<'_> {
    /// The device files that match any of `patterns`. Other matches, such as folders, are passed over.
    pub(super) fn units(self, patterns: &[Pattern], sysfs: Sysfs<'_>) -> Vec<Unit> {
        let root = Pattern::escape(&self.0.to_string_lossy());
        let matches = patterns.iter().filter_map(|pattern| glob::glob(&format!("{root}/{pattern}")).ok());
        matches.flatten().filter_map(|path| self.unit(&path.ok()?, sysfs)).collect()
    }

    /// The file that `name` leads to, if there is one.
    pub(super) fn resolve(self, name: &str) -> Option<PathBuf> {
        let mut path = self.0.join(name);
        for _ in 0..MAX_LINKS {
            let Ok(target) = fs::read_link(&path) else { return path.canonicalize().ok() };
            // A link into /dev means the host's, not this container's.
            path = match target.strip_prefix("/dev") {
                Ok(below) => self.0.join(below),
                Err(_) => path.parent()?.join(target),
            };
        }
        None
    }

    fn unit(self, path: &Path, sysfs: Sysfs<'_>) -> Option<Unit> {
        let name = path.strip_prefix(self.0).ok()?.to_str()?;
        let file = self.resolve(name)?.metadata().ok()?;
        let kind = match file.file_type() {
            kind if kind.is_char_device() => "char",
            kind if kind.is_block_device() => "block",
            _ => return None,
        };
        let homes = sysfs.numbered(kind, file.rdev()).map(|folder| sysfs::homes(&folder)).unwrap_or_default();
        Some(Unit {
            name: name.to_owned(),
            nodes: homes.iter().filter_map(|home| sysfs::numa_node(home)).collect(),
            files: vec![name.to_owned()],
            helpers: Vec::new(),
            fault: None,
        })
    }
}
