//! Reading and writing a cgroup's files. A cgroup can vanish at any moment, so absence is no failure to read.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::Path;
use std::str::FromStr;

use crate::HierarchyError;

pub(crate) fn read(path: &Path) -> Result<Option<String>, HierarchyError> {
    // Behind `take`, the file is not asked for its size, which a cgroup's files do not know.
    unless_gone(path, File::open(path).and_then(|file| io::read_to_string(file.take(u64::MAX))))
}

/// Reads a file that holds one number or one set.
pub(crate) fn read_value<T: FromStr>(path: &Path) -> Result<Option<T>, HierarchyError> {
    read_with(path, |text| text.parse().ok())
}

pub(crate) fn read_with<T>(
    path: &Path,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, HierarchyError> {
    let parse = |text: String| parse(text.trim()).ok_or(HierarchyError::Parse { path: path.into(), text });
    read(path)?.map(parse).transpose()
}

pub(crate) fn write(path: &Path, value: impl ToString) -> Result<(), HierarchyError> {
    let value = value.to_string();
    let file = OpenOptions::new().write(true).truncate(true).open(path);
    // Without the newline, an empty value would never reach the kernel.
    let written = file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()));
    written.map_err(|source| HierarchyError::Write { path: path.into(), value, source })
}

pub(crate) fn unless_gone<T>(path: &Path, outcome: io::Result<T>) -> Result<Option<T>, HierarchyError> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(ENODEV) => {
            Ok(None)
        }
        Err(source) => Err(HierarchyError::Read { path: path.into(), source }),
    }
}

/// What the kernel answers when a cgroup is removed between the opening and the reading of its file.
const ENODEV: i32 = 19;
