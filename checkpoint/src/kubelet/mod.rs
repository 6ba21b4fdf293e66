//! The kubelet's own state files, read and written byte for byte as it does.
//!
//! Each is one line of JSON. Its checksum covers not that text but Go's printout of the value in memory, type
//! names included, so every layout that the kubelet has had has a printout of its own.

mod checksum;
mod cpu;
mod file;
mod limits;
mod memory;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

pub use self::cpu::{CpuEntries, CpuState, PodCpus};
pub use self::file::StateFile;
pub use self::memory::{Block, MemoryState, MemoryTable, NodeState, PodBlocks};
use crate::Damage;

/// Values by pod UID and container name.
pub type ByContainer<T> = BTreeMap<String, BTreeMap<String, T>>;

/// Why a state file could not be read.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum ReadError {
    #[error("cannot read {}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is damaged: {damage}", path.display())]
    Damaged { path: PathBuf, damage: Damage },
}
