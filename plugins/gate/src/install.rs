//! Putting the gate where the runtime launches it from. A broken file there would keep containerd 1.7 from
//! starting, so the very file that is installed has first been launched against this runtime.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::UNIX_EPOCH;

use anyhow::{Context, ensure};

use crate::launched::SOCKET_VARIABLE;

/// The runtime passes over folders, and would launch a draft that lay beside the plugins or fail on its name.
const DRAFTS: &str = ".berth-gate";

/// The file that this process has installed.
pub(crate) struct Installed {
    /// Held open, so that no later file gets its inode number.
    file: File,
}

impl Installed {
    /// Installs this program as `plugin`, after a trial on this `connection` to the runtime.
    pub(crate) fn new(plugin: &Path, connection: UnixStream) -> anyhow::Result<Self> {
        let folder = plugin.parent().context("the plugin has no folder")?;
        let drafts = folder.join(DRAFTS);
        let installed = Self::through(&drafts, plugin, connection);
        // A draft that stays does no harm, and the next attempt removes it.
        let _ = fs::remove_dir_all(&drafts);
        let installed = installed.with_context(|| format!("cannot install {}", plugin.display()))?;
        sync(folder).with_context(|| format!("cannot sync {}", folder.display()))?;
        Ok(installed)
    }

    fn through(drafts: &Path, plugin: &Path, connection: UnixStream) -> anyhow::Result<Self> {
        // Each pod has a draft of its own, since one that was force-deleted may still be at work.
        let draft = drafts.join(UNIX_EPOCH.elapsed()?.as_nanos().to_string());
        fs::create_dir_all(drafts)?;
        fs::copy("/proc/self/exe", &draft)?;
        let file = File::open(&draft)?;
        file.sync_all()?;
        let mut trial = Command::new(&draft);
        trial.arg("--trial").env_clear().env(SOCKET_VARIABLE, "0").stdin(OwnedFd::from(connection));
        let status = trial.status().context("the copy does not run; is the folder mounted noexec?")?;
        ensure!(status.success(), "the copy failed its trial with {status}");
        fs::rename(&draft, plugin)?;
        Ok(Self { file })
    }
}

/// Removes `plugin`, unless a later pod has put it in the place of the one that this process `installed`.
pub(crate) fn remove(plugin: &Path, installed: Option<&Installed>) -> io::Result<()> {
    let own = installed.map(|installed| installed.file.metadata()).transpose()?;
    if fs::metadata(plugin).is_ok_and(|present| own.is_none_or(|own| own.ino() == present.ino())) {
        fs::remove_file(plugin)?;
    }
    plugin.parent().map_or(Ok(()), sync)
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
