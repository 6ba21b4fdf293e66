//! The atomic replace, and the files kept aside.

use std::io;
use std::path::{Path, PathBuf};

use crate::document::{self, HEAD_BYTES};
use crate::{Damage, Error, Folder, LockedFolder, MAX_FILE_BYTES};

const STATE: &str = "state.json";
const DRAFT: &str = "state.json.new";
/// Newest first.
const DAMAGED: [&str; 3] = ["state.json.damaged", "state.json.damaged.1", "state.json.damaged.2"];

/// Sole use of a folder's `state.json`, until dropped.
#[derive(Debug)]
pub struct Store<F = LockedFolder> {
    folder: F,
    path: PathBuf,
    /// Whether the file is known not to belong to a later release.
    replaceable: bool,
    expected: Expected,
}

/// The file that a store last saved or loaded.
#[derive(Clone, Copy, Debug)]
enum Expected {
    Nothing,
    Fingerprint(u64),
    /// The file went with its folder, or before its fingerprint could be taken.
    Lost,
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
        LockedFolder::open(dir.as_ref()).map(Self::new)
    }
}

impl<F: Folder> Store<F> {
    /// A store in a folder that nothing else writes to.
    pub fn new(folder: F) -> Self {
        // A crash during a save leaves a draft. If it stays, the next save writes over it.
        let _ = folder.remove(DRAFT);
        Self { path: folder.path().join(STATE), folder, replaceable: false, expected: Expected::Nothing }
    }

    /// The state file, whether or not it exists.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the file that was last saved or loaded, or its folder, has since been removed, replaced or written
    /// to by someone else. This holds until the next save or load, and costs three `stat` calls.
    pub fn is_lost(&self) -> bool {
        self.folder.is_replaced() || self.is_file_lost()
    }

    /// Reads and checks the file, and sets it aside if it is damaged. What is found survives a power cut.
    ///
    /// A file that cannot be read, or states a version above `newest_known_version`, is an
    /// error and stays where it is.
    pub fn load(&mut self, newest_known_version: u32) -> Result<Loaded, Error> {
        self.follow_changes()?;
        let before_reading = self.present_file();
        let reason = match self.inspect(newest_known_version)? {
            Contents::Missing => {
                self.expected = Expected::Nothing;
                return Ok(Loaded::Missing);
            }
            Contents::Oversized { size, .. } => Damage::TooLarge(size),
            Contents::Whole(bytes) => match document::decode(&bytes) {
                Ok((version, state)) => {
                    // Its writer may have died just before this step, and the caller is about to rely on it.
                    self.sync_folder()?;
                    self.expected = before_reading;
                    return Ok(Loaded::Found { version, state: state.to_vec() });
                }
                Err(damage) => damage,
            },
        };
        Ok(Loaded::Damaged { kept: self.move_aside()?, reason })
    }

    /// Moves the loaded file to `state.json.damaged` and returns that path. For a state that
    /// is intact but makes no sense to the caller. The two files before it are kept as well.
    pub fn set_aside(&mut self) -> Result<PathBuf, Error> {
        self.follow_changes()?;
        if !self.replaceable {
            return Err(Error::NotLoaded { path: self.path.clone() });
        }
        self.move_aside()
    }

    /// Replaces the file with `state`, which must be JSON text and is not parsed here.
    ///
    /// Returns once the file and its folder are synced. A crash leaves the old state or the
    /// new one. An error leaves the old one, unless only the last step, syncing the folder,
    /// failed. A file of a later release is never replaced, whether or not it was loaded.
    ///
    /// If the folder has been removed or replaced, the one at its path is created if need be and
    /// locked first. While another store has that one, the error is [`Error::Locked`].
    pub fn save(&mut self, version: u32, state: &[u8]) -> Result<(), Error> {
        self.follow_changes()?;
        if !self.replaceable {
            self.inspect(version)?;
        }
        let bytes = document::encode(version, state);
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::TooLarge { path: self.path.clone(), size: bytes.len() });
        }
        let written = self.folder.write(DRAFT, &bytes).and_then(|file| self.folder.sync_file(file));
        written
            .map_err(self.failed("write", DRAFT))
            .and_then(|()| self.folder.rename(DRAFT, STATE).map_err(self.failed("replace", STATE)))
            .inspect_err(|_| drop(self.folder.remove(DRAFT)))?;
        self.expected = self.present_file();
        self.sync_folder()
    }

    fn move_aside(&mut self) -> Result<PathBuf, Error> {
        // With nothing to keep, the older files must not be pushed out.
        self.folder.size(STATE).map_err(self.failed("set aside", STATE))?;
        let [newest, middle, oldest] = DAMAGED;
        for (from, to) in [(middle, oldest), (newest, middle)] {
            if_present(self.folder.rename(from, to)).map_err(self.failed("rename", from))?;
        }
        self.folder.rename(STATE, newest).map_err(self.failed("set aside", STATE))?;
        self.expected = Expected::Nothing;
        self.sync_folder()?;
        Ok(self.folder.path().join(newest))
    }

    /// Locks a folder that has replaced the store's own, and stops trusting a file that someone else has changed.
    fn follow_changes(&mut self) -> Result<(), Error> {
        if self.folder.is_replaced() {
            self.expected = Expected::Lost;
            self.folder.reopen()?;
        }
        self.replaceable &= !self.is_file_lost();
        Ok(())
    }

    fn is_file_lost(&self) -> bool {
        match self.expected {
            Expected::Nothing => false,
            Expected::Fingerprint(known) => self.folder.fingerprint(STATE).ok() != Some(known),
            Expected::Lost => true,
        }
    }

    fn present_file(&self) -> Expected {
        self.folder.fingerprint(STATE).map_or(Expected::Lost, Expected::Fingerprint)
    }

    /// Reads the file and settles whether it may be replaced.
    fn inspect(&mut self, known: u32) -> Result<Contents, Error> {
        self.replaceable = false;
        let contents = Contents::read(&self.folder).map_err(self.failed("read", STATE))?;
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
        let synced = if self.folder.is_replaced() {
            Err(io::Error::other("it was removed or replaced meanwhile"))
        } else {
            self.folder.sync()
        };
        synced.map_err(Error::io("sync the folder", self.folder.path()))
    }

    fn failed(&self, step: &'static str, name: &str) -> impl FnOnce(io::Error) -> Error {
        move |source| Error::Io { step, path: self.folder.path().join(name), source }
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
    fn read(folder: &impl Folder) -> io::Result<Self> {
        Ok(match if_present(folder.size(STATE))? {
            None => Self::Missing,
            Some(size) if size > MAX_FILE_BYTES => {
                Self::Oversized { size, head: folder.read(STATE, HEAD_BYTES)? }
            }
            Some(_) => Self::Whole(folder.read(STATE, MAX_FILE_BYTES)?),
        })
    }
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
