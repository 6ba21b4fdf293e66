//! A part's journal on disk. It is replaced in one step and never synced: all that it records ends with a reboot.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::journal::Records;
use crate::kernel::Fault;

pub(super) struct Store {
    file: PathBuf,
    boot: String,
}

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    boot: String,
    records: R,
}

impl Store {
    pub(super) fn new(file: PathBuf, proc: &Path) -> Self {
        let boot = fs::read_to_string(proc.join("sys/kernel/random/boot_id")).unwrap_or_default();
        Self { file, boot: boot.trim().into() }
    }

    /// The records of this boot.
    pub(super) fn load(&self) -> Records {
        let stored = match fs::read(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Records::default(),
            // A power cut leaves this.
            Ok(bytes) if bytes.is_empty() => Ok(None),
            read => read.and_then(|bytes| Ok(Some(serde_json::from_slice::<Stored<Records>>(&bytes)?))),
        };
        match stored {
            Ok(Some(Stored { boot, records })) if boot == self.boot => return records,
            Ok(_) => drop(fs::remove_file(&self.file)),
            Err(error) => {
                let kept = self.file.with_extension("json.damaged");
                let _ = fs::rename(&self.file, &kept);
                warn!(
                    "cannot read {}, which is kept as {}: {error}. What it recorded stays in force until a reboot",
                    self.file.display(),
                    kept.display()
                );
            }
        }
        Records::default()
    }

    pub(super) fn save(&self, records: &Records) -> Result<(), Fault> {
        self.replace(records).map_err(|error| {
            Fault::Failed(format!("cannot save the original values to {}: {error}", self.file.display()))
        })
    }

    pub(super) fn is_lost(&self) -> bool {
        !self.file.exists()
    }

    fn replace(&self, records: &Records) -> io::Result<()> {
        if records.is_empty() {
            return if self.is_lost() { Ok(()) } else { fs::remove_file(&self.file) };
        }
        let draft = self.file.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&Stored { boot: self.boot.clone(), records })?)?;
        fs::rename(draft, &self.file)
    }
}
