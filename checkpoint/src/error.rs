//! Why the store could not do what was asked.

use std::io;
use std::path::{Path, PathBuf};

use crate::MAX_FILE_BYTES;

/// A failure of the store. A damaged file is not one; see [`Loaded`](crate::Loaded).
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Another store has the folder open.
    #[error("{} is locked by another process; only one daemon may use it at a time", dir.display())]
    Locked {
        /// The folder.
        dir: PathBuf,
    },
    /// A later release wrote the file. It is left as it is.
    #[error(
        "{} has version {found}, and this release knows versions up to {known}; \
         run the newer release again, or move the file away to start without it",
        path.display()
    )]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its version.
        found: u64,
        /// The newest version the caller knows.
        known: u32,
    },
    /// The state was not saved, because it could not have been loaded again.
    #[error("cannot save {size} bytes to {}: the limit is {MAX_FILE_BYTES}", path.display())]
    TooLarge {
        /// The file.
        path: PathBuf,
        /// The size it would have had.
        size: usize,
    },
    /// The file was not set aside, because it may belong to a later release.
    #[error("cannot set {} aside before it has been loaded", path.display())]
    NotLoaded {
        /// The file.
        path: PathBuf,
    },
    /// The file system refused.
    #[error("cannot {step} {}", path.display())]
    Io {
        /// What was being done.
        step: &'static str,
        /// The file or folder it was done to.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
}

impl Error {
    pub(crate) fn io(step: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { step, path: path.to_owned(), source }
    }
}
