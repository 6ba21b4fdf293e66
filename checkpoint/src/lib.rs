//! One state file that survives crashes, damage and downgrades. The [`kubelet`] module reads and writes the
//! kubelet's own.
//!
//! A [`Store`] keeps the caller's JSON in `state.json`, inside a document that people and
//! `jq` can read:
//!
//! ```json
//! {
//!   "format": "berth-checkpoint",
//!   "version": 1,
//!   "crc32": 3613749787,
//!   "state": {"pods": []}
//! }
//! ```
//!
//! `crc32` covers the bytes of `state` as stored, with `version` as its initial value. Later
//! versions may change everything but this: the file opens a JSON object that has a numeric
//! `version` within its first 4 KiB.
//!
//! ```
//! use berth_checkpoint::{Loaded, Store};
//!
//! # let dir = tempfile::tempdir()?;
//! let mut store = Store::open(&dir)?;
//! assert_eq!(store.load(1)?, Loaded::Missing);
//! store.save(1, b"[2, 3]")?;
//! assert_eq!(store.load(1)?, Loaded::Found { version: 1, state: b"[2, 3]".to_vec() });
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod document;
mod error;
mod folder;
pub mod kubelet;
mod store;

pub use document::{Damage, MAX_FILE_BYTES};
pub use error::Error;
pub use folder::{Folder, LockedFolder};
pub use store::{Loaded, Store};
