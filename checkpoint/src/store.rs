//! The folder: its lock, the atomic replace, and the files kept aside.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::document::{self, HEAD_BYTES};
use crate::{Damage, Error, MAX_FILE_BYTES};

const STATE: &str = "state.json";
const DRAFT: &str = "state.json.new";
/// Newest first.
const DAMAGED: [&str; 3] = ["state.json.damaged", "state.json.damaged.1", "state.json.damaged.2"];

/// Sole use of a folder's `state.json`, until dropped.
#[derive(Debug)]
pub struct Store {
    dir: PathBuf,
    path: PathBuf,
    /// The open folder, which also carries the lock: there is no lock file to delete by mistake.
    folder: File,
    /// Whether the file is known not to belong to a later release.
    replaceable: bool,
}

/// What [`Store::load`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loaded {
    /// There is no file.
    Missing,
    /// The file is intact.
    Found {
        /// The version it was saved with.
        version: u32,
        /// The JSON text that was saved, without the space around it.
        state: Vec<u8>,
    },
    /// The file was damaged and has been moved out of the way.
    Damaged {
        /// Where it is now.
        kept: PathBuf,
        /// What is wrong with it.
        reason: Damage,
    },
}

impl Store {
    /// Locks `dir`, first creating it with mode 0700 if it is missing.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        let dir = dir.as_ref().to_owned();
        create_folder(&dir).map_err(Error::io("create the folder", &dir))?;
        let folder = File::open(&dir).map_err(Error::io("open the folder", &dir))?;
        match folder.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::Locked { dir }),
            Err(TryLockError::Error(error)) => return Err(Error::io("lock", &dir)(error)),
        }
        // A crash during a save leaves a draft. If it stays, the next save writes over it.
        let _ = fs::remove_file(dir.join(DRAFT));
        Ok(Self { path: dir.join(STATE), dir, folder, replaceable: false })
    }

    /// The state file, whether or not it exists.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads and checks the file, and sets it aside if it is damaged.
    ///
    /// A file that cannot be read, or states a version above `newest_known_version`, is an
    /// error and stays where it is.
    pub fn load(&mut self, newest_known_version: u32) -> Result<Loaded, Error> {
        let reason = match self.inspect(newest_known_version)? {
            Contents::Missing => return Ok(Loaded::Missing),
            Contents::Oversized { size, .. } => Damage::TooLarge(size),
            Contents::Whole(bytes) => match document::decode(&bytes) {
                Ok((version, state)) => return Ok(Loaded::Found { version, state: state.to_vec() }),
                Err(damage) => damage,
            },
        };
        Ok(Loaded::Damaged { kept: self.set_aside()?, reason })
    }

    /// Moves the loaded file to `state.json.damaged` and returns that path. For a state that
    /// is intact but makes no sense to the caller. The two files before it are kept as well.
    pub fn set_aside(&mut self) -> Result<PathBuf, Error> {
        if !self.replaceable {
            return Err(Error::NotLoaded { path: self.path.clone() });
        }
        // With nothing to keep, the older files must not be pushed out.
        fs::symlink_metadata(&self.path).map_err(Error::io("set aside", &self.path))?;
        let [newest, middle, oldest] = DAMAGED.map(|name| self.dir.join(name));
        for (from, to) in [(&middle, &oldest), (&newest, &middle)] {
            if_present(fs::rename(from, to)).map_err(Error::io("rename", from))?;
        }
        fs::rename(&self.path, &newest).map_err(Error::io("set aside", &self.path))?;
        self.sync_folder()?;
        Ok(newest)
    }

    /// Replaces the file with `state`, which must be JSON text and is not parsed here.
    ///
    /// Returns once the file and its folder are synced. A crash leaves the old state or the
    /// new one. An error leaves the old one, unless only the last step, syncing the folder,
    /// failed. A file of a later release is never replaced, whether or not it was loaded.
    pub fn save(&mut self, version: u32, state: &[u8]) -> Result<(), Error> {
        if !self.replaceable {
            self.inspect(version)?;
        }
        let bytes = document::encode(version, state);
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::TooLarge { path: self.path.clone(), size: bytes.len() });
        }
        let draft = self.dir.join(DRAFT);
        write_synced(&draft, &bytes)
            .map_err(Error::io("write", &draft))
            .and_then(|()| fs::rename(&draft, &self.path).map_err(Error::io("replace", &self.path)))
            .inspect_err(|_| drop(fs::remove_file(&draft)))?;
        self.sync_folder()
    }

    /// Reads the file and settles whether it may be replaced.
    fn inspect(&mut self, known: u32) -> Result<Contents, Error> {
        self.replaceable = false;
        let contents = Contents::read(&self.path).map_err(Error::io("read", &self.path))?;
        if let Contents::Whole(bytes) | Contents::Oversized { head: bytes, .. } = &contents
            && let Some(found) = document::stated_version(bytes)
            && found > u64::from(known)
        {
            return Err(Error::Newer { path: self.path.clone(), found, known });
        }
        self.replaceable = true;
        Ok(contents)
    }

    fn sync_folder(&self) -> Result<(), Error> {
        self.folder.sync_all().map_err(Error::io("sync the folder", &self.dir))
    }
}

enum Contents {
    Missing,
    Whole(Vec<u8>),
    /// Only the head is read, since a later release may have raised the limit.
    Oversized {
        size: u64,
        head: Vec<u8>,
    },
}

impl Contents {
    fn read(path: &Path) -> io::Result<Self> {
        let Some(file) = if_present(File::open(path))? else { return Ok(Self::Missing) };
        let size = file.metadata()?.len();
        let mut bytes = Vec::new();
        if size > MAX_FILE_BYTES {
            file.take(HEAD_BYTES).read_to_end(&mut bytes)?;
            return Ok(Self::Oversized { size, head: bytes });
        }
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(Self::Whole(bytes))
    }
}

/// Syncs the parent of each folder it makes, or a crash could lose the folder with the file in it.
fn create_folder(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing = dir.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
    dir.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
