//! The kernel's one-line files.

use std::fmt::Display;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use berth_topology::CpuSet;
use nix::errno::Errno;

#[derive(Debug, thiserror::Error)]
#[error("cannot {step} {}: {cause}", path.display())]
pub(crate) struct FileError {
    step: String,
    path: PathBuf,
    cause: io::Error,
}

impl FileError {
    pub(super) fn during(step: impl Display, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self { step: step.to_string(), path: path.into(), cause }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn kind(&self) -> ErrorKind {
        self.cause.kind()
    }

    pub(super) fn errno(&self) -> Option<Errno> {
        self.cause.raw_os_error().map(Errno::from_raw)
    }

    /// A cgroup that is removed while its file is open gives `ENODEV`.
    pub(super) fn is_gone(&self) -> bool {
        matches!(self.errno(), Some(Errno::ENOENT | Errno::ENODEV))
    }
}

pub(crate) fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, FileError> {
    // Behind `take`, the file is not asked for its size, which these files do not know.
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(u64::MAX)));
    let unknown = |text: &str| io::Error::other(format!("{:?} is not understood", format!("{text:.60}")));
    text.and_then(|text| parse(text.trim()).ok_or_else(|| unknown(&text)))
        .map_err(FileError::during("read", path))
}

pub(super) fn read_cpus(path: &Path) -> Result<CpuSet, FileError> {
    read(path, |list| list.parse().ok())
}

pub(super) fn write(path: &Path, value: impl Display) -> Result<(), FileError> {
    let file = OpenOptions::new().write(true).truncate(true).open(path);
    // Without the newline, an empty value would never reach the kernel.
    let written = file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()));
    written.map_err(FileError::during(format_args!("write \"{value}\" to"), path))
}

/// The names of the folders in one.
pub(crate) fn folders(path: &Path) -> Result<Vec<String>, FileError> {
    let entries = fs::read_dir(path).map_err(FileError::during("list", path))?.flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    Ok(folders.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
}
