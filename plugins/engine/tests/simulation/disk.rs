//! A disk that fills up, fails, and loses in a power cut whatever was not synced.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use berth_checkpoint::Folder;

/// Clones are the same disk.
#[derive(Clone)]
pub(crate) struct Disk(Rc<RefCell<State>>);

pub(crate) struct State {
    /// The folder as last synced, and after each change since. A power cut leaves any one of them.
    versions: Vec<Names>,
    pub(crate) is_full: bool,
    /// What goes wrong, after this many more changes.
    pub(crate) fuse: Option<(Mishap, u8)>,
    /// Where the writer died. Nothing that it does after that has any effect.
    pub(crate) crash: Option<&'static str>,
    pub(crate) skips_folder_sync: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mishap {
    Error,
    Crash,
}

type Names = BTreeMap<String, Rc<RefCell<File>>>;

pub(crate) struct File {
    bytes: Vec<u8>,
    is_synced: bool,
}

impl Disk {
    pub(crate) fn new() -> Self {
        Self::with(Names::new())
    }

    pub(crate) fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    /// Every disk that a power cut could leave now.
    pub(crate) fn remains(&self) -> Vec<Self> {
        let remains = |names: &Names| {
            let file = |file: &File| {
                let length = if file.is_synced { file.bytes.len() } else { file.bytes.len() / 2 };
                Rc::new(RefCell::new(File { bytes: file.bytes[..length].to_vec(), is_synced: true }))
            };
            Self::with(names.iter().map(|(name, old)| (name.clone(), file(&old.borrow()))).collect())
        };
        self.state().versions.iter().map(remains).collect()
    }

    /// Cuts the power, and keeps the version that `pick` chooses among so many.
    pub(crate) fn cut_power(&self, pick: impl FnOnce(usize) -> usize) {
        let remains = self.remains();
        self.state().versions = remains[pick(remains.len())].state().versions.clone();
    }

    /// Removes every file, or cuts each short.
    pub(crate) fn damage(&self, remove: bool) {
        let mut names = self.state().names().clone();
        names.retain(|_, _| !remove);
        names.values().for_each(|file| file.borrow_mut().bytes.truncate(40));
        self.state().versions = vec![names];
    }

    fn with(names: Names) -> Self {
        let versions = vec![names];
        let state = State { versions, is_full: false, fuse: None, crash: None, skips_folder_sync: false };
        Self(Rc::new(RefCell::new(state)))
    }

    fn file(&self, name: &str) -> io::Result<Rc<RefCell<File>>> {
        self.state().names().get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }

    /// Lets the fuse burn down by one change.
    fn begin_change(&self, crash: &'static str) -> io::Result<RefMut<'_, State>> {
        let mut state = self.state();
        match state.fuse.take() {
            Some((Mishap::Error, 0)) => return Err(io::Error::other("input/output error")),
            Some((Mishap::Crash, 0)) => state.crash = Some(crash),
            fuse => state.fuse = fuse.map(|(mishap, left)| (mishap, left - 1)),
        }
        if state.crash.is_some() { Err(io::Error::other("the process is dead")) } else { Ok(state) }
    }
}

impl State {
    fn names(&self) -> &Names {
        self.versions.last().unwrap()
    }

    fn next_version(&mut self) -> &mut Names {
        self.versions.push(self.names().clone());
        self.versions.last_mut().unwrap()
    }
}

impl Folder for Disk {
    type File = Rc<RefCell<File>>;

    fn path(&self) -> &Path {
        Path::new("/state")
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(self.file(name)?.borrow().bytes.len() as u64)
    }

    fn read(&self, name: &str, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = self.file(name)?.borrow().bytes.clone();
        bytes.truncate(limit.try_into().unwrap());
        Ok(bytes)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<Self::File> {
        let mut state = self.begin_change("crashes before the write")?;
        let empty = || File { bytes: Vec::new(), is_synced: false };
        let file = state.next_version().entry(name.into()).or_insert_with(|| Rc::new(empty().into())).clone();
        file.replace(empty());
        if state.is_full {
            return Err(ErrorKind::StorageFull.into());
        }
        file.borrow_mut().bytes = bytes.to_vec();
        Ok(file)
    }

    fn sync_file(&self, file: Self::File) -> io::Result<()> {
        self.begin_change("crashes before the file sync")?;
        file.borrow_mut().is_synced = true;
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let file = self.file(from)?;
        let mut state = self.begin_change("crashes before the rename")?;
        let names = state.next_version();
        names.remove(from);
        names.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.file(name)?;
        self.begin_change("crashes before a draft is removed")?.next_version().remove(name);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.begin_change("crashes before the folder sync")?;
        if !state.skips_folder_sync {
            state.versions = vec![state.names().clone()];
        }
        if state.fuse.take_if(|fuse| *fuse == (Mishap::Crash, 0)).is_some() {
            state.crash = Some("crashes between a save and its answer");
        }
        Ok(())
    }
}
