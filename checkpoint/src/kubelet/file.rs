//! A state file in the kubelet's folder.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::libc::{O_NOCTTY, O_NONBLOCK};

use super::{ReadError, limits};
use crate::{Damage, Error, MAX_FILE_BYTES};

/// The state of one of the kubelet's managers. The kubelet must be stopped while its file is written or moved.
pub trait StateFile: Sized {
    /// The file's name in the kubelet's folder.
    const NAME: &str;
    /// What this manager calls its static policy.
    const STATIC: &str;

    /// The policy that the state belongs to. A kubelet with another one does not start on it.
    fn policy_name(&self) -> &str;

    /// Parses a file's content and verifies its checksum. Content far beyond that of any real node is refused.
    fn decode(bytes: &[u8]) -> Result<Self, Damage>;

    /// The content that the kubelet would write for this state.
    fn encode(&self) -> serde_json::Result<Vec<u8>>;

    /// Whether the state belongs to the static policy.
    fn is_static(&self) -> bool {
        self.policy_name() == Self::STATIC
    }

    /// Reads and verifies the file in `dir`, if there is one.
    fn read(dir: &Path) -> Result<Option<Self>, ReadError> {
        let path = dir.join(Self::NAME);
        let failed = |source| ReadError::Io { path: path.clone(), source };
        let damaged = |damage| ReadError::Damaged { path: path.clone(), damage };
        let metadata = match fs::metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(failed)?,
        };
        if !metadata.is_file() {
            return Err(failed(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")));
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Err(damaged(Damage::TooLarge(metadata.len())));
        }
        // The flags keep a FIFO or terminal that has replaced the file since then from blocking the daemon.
        let file =
            OpenOptions::new().read(true).custom_flags(O_NONBLOCK | O_NOCTTY).open(&path).map_err(failed)?;
        let mut bytes = Vec::new();
        file.take(limits::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(failed)?;
        Self::decode(&bytes).map(Some).map_err(damaged)
    }

    /// Replaces the file in `dir` and returns its path once it and `dir` are synced. A crash leaves the old file
    /// or the new one.
    fn write(&self, dir: &Path) -> Result<PathBuf, Error> {
        let (path, draft) = (dir.join(Self::NAME), dir.join(format!(".{}.new", Self::NAME)));
        let write_draft = || {
            // A leftover draft may be a FIFO or a link, so it is never opened.
            let _ = fs::remove_file(&draft);
            let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
            file.write_all(&self.encode()?)?;
            file.sync_all()
        };
        write_draft()
            .map_err(Error::io("write", &draft))
            .and_then(|()| rename(&draft, &path, dir))
            .inspect_err(|_| drop(fs::remove_file(&draft)))?;
        Ok(path)
    }

    /// Renames the file in `dir` to the first of `NAME.kept.1`, `NAME.kept.2` and so on that is not taken, and
    /// returns that path.
    fn set_aside(dir: &Path) -> Result<PathBuf, Error> {
        let numbered = |number: u64| dir.join(format!("{}.kept.{number}", Self::NAME));
        let taken = (1..).take_while(|&number| numbered(number).symlink_metadata().is_ok()).last();
        let kept = numbered(taken.unwrap_or(0) + 1);
        rename(&dir.join(Self::NAME), &kept, dir)?;
        Ok(kept)
    }
}

fn rename(from: &Path, to: &Path, dir: &Path) -> Result<(), Error> {
    fs::rename(from, to).map_err(Error::io("rename", from))?;
    File::open(dir).and_then(|folder| folder.sync_all()).map_err(Error::io("sync the folder", dir))
}
