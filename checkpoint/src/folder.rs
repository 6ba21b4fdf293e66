//! The file system, as far as a store uses it.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::Error;

/// The files of one folder, by name. A power cut may undo whatever has not been synced.
pub trait Folder {
    /// A file that was just written.
    type File;

    /// Where the folder is, for messages.
    fn path(&self) -> &Path;

    /// How many bytes a file has.
    fn size(&self, name: &str) -> io::Result<u64>;

    /// A file's first `limit` bytes.
    fn read(&self, name: &str, limit: u64) -> io::Result<Vec<u8>>;

    /// Creates a file, or writes over it.
    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<Self::File>;

    /// Makes a file's content last, but not its name.
    fn sync_file(&self, file: Self::File) -> io::Result<()>;

    /// Gives a file another name, in place of any file that has it.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes the names last.
    fn sync(&self) -> io::Result<()>;

    /// A number that changes when a file is written to or replaced. The default never changes.
    fn fingerprint(&self, _name: &str) -> io::Result<u64> {
        Ok(0)
    }

    /// Whether the path now leads to another folder than the one that was opened, or to none.
    fn is_replaced(&self) -> bool {
        false
    }

    /// Takes the folder that is now at the path, first creating it if it is missing.
    fn reopen(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// A real folder, locked until this is dropped.
#[derive(Debug)]
pub struct LockedFolder {
    path: PathBuf,
    /// Also carries the lock: there is no lock file to delete by mistake.
    handle: File,
}

impl LockedFolder {
    pub(crate) fn open(dir: &Path) -> Result<Self, Error> {
        create(dir).map_err(Error::io("create the folder", dir))?;
        let handle = File::open(dir).map_err(Error::io("open the folder", dir))?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: dir.to_owned(), handle }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { dir: dir.to_owned() }),
            Err(TryLockError::Error(error)) => Err(Error::io("lock", dir)(error)),
        }
    }
}

impl Folder for LockedFolder {
    type File = File;

    fn path(&self) -> &Path {
        &self.path
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.path.join(name))?.len())
    }

    fn read(&self, name: &str, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(self.path.join(name))?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<File> {
        let path = self.path.join(name);
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        file.write_all(bytes)?;
        Ok(file)
    }

    fn sync_file(&self, file: File) -> io::Result<()> {
        file.sync_all()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn fingerprint(&self, name: &str) -> io::Result<u64> {
        let file = fs::metadata(self.path.join(name))?;
        let mut hasher = DefaultHasher::new();
        (file.ino(), file.len(), file.ctime(), file.ctime_nsec()).hash(&mut hasher);
        Ok(hasher.finish())
    }

    fn is_replaced(&self) -> bool {
        // The open handle keeps its inode number from being given to a new folder.
        let identity = |folder: fs::Metadata| (folder.dev(), folder.ino());
        fs::metadata(&self.path).map(identity).ok() != self.handle.metadata().map(identity).ok()
    }

    fn reopen(&mut self) -> Result<(), Error> {
        let reopened = Self::open(&self.path)?;
        // Whoever made the new folder need not have synced its name.
        let parent = self.path.join("..");
        File::open(&parent)
            .and_then(|parent| parent.sync_all())
            .map_err(Error::io("sync the folder", &parent))?;
        *self = reopened;
        Ok(())
    }
}

/// Syncs the parent of each folder it makes, or a crash could lose the folder with the file in it.
fn create(dir: &Path) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let missing = dir.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
    dir.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}
