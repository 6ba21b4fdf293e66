//! A plugin's socket file, which a starting kubelet deletes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use berth_managers::ResourceName;
use tokio::net::UnixListener;

use crate::resource::shortened;

/// A socket's path holds 107 bytes. This leaves room for the kubelet's folder, or for a longer one.
const MAX_STEM: usize = 48;

/// The name of a resource's socket. No domain has a `_`, so no two resources have the same.
pub(super) fn file_name(resource: &ResourceName) -> String {
    format!("berth-{}.sock", shortened(&resource.as_str().replace('/', "_"), MAX_STEM))
}

/// Removes the file when dropped, unless it has become someone else's.
pub(super) struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    /// Listens at `path`, in place of whatever an earlier run left there.
    pub(super) fn bind(path: &Path) -> io::Result<(UnixListener, Self)> {
        match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let listener = UnixListener::bind(path)?;
        Ok((listener, Self { path: path.to_owned(), inode: path.metadata()?.ino() }))
    }

    pub(super) fn is_in_place(&self) -> bool {
        self.path.metadata().is_ok_and(|file| file.ino() == self.inode)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.is_in_place() {
            // A file left behind does no harm: the next `bind` replaces it.
            let _ = fs::remove_file(&self.path);
        }
    }
}
