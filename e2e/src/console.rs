//! The guest's console, which alone tells of a kernel panic: the guest reboots, and the node comes back.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::files;

/// In the run's folder.
pub(crate) const FILE: &str = "console.log";

/// What the console prints from some moment on.
pub(crate) struct Console {
    path: PathBuf,
    start: usize,
}

impl Console {
    pub(crate) fn from_now(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        Ok(Self { start: files::read(&path)?.len(), path })
    }

    /// Fails if the kernel has panicked, whatever a case made of the rebooted node.
    pub(crate) fn expect_no_panic(&self) -> Result<()> {
        let bytes = files::read(&self.path)?;
        let text = String::from_utf8_lossy(bytes.get(self.start..).unwrap_or_default());
        if let Some(line) = text.lines().find(|line| line.contains("Kernel panic")) {
            bail!("the guest crashed during the case; see {}: {}", self.path.display(), line.trim());
        }
        Ok(())
    }
}
