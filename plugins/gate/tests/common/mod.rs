//! A node in a temporary folder: a mock runtime, and the real gate as a process.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use berth_model::GateRules;
use berth_nri::testing::{Options, Runtime};
use berth_nri::{Container, Pod, Resources};
use tempfile::TempDir;

pub(crate) const MARK: &str = "berth.dev/answered";

pub(crate) struct Node {
    pub(crate) runtime: Runtime,
    pub(crate) dir: TempDir,
}

/// Ends with the test.
pub(crate) struct Process(pub(crate) Child);

impl Node {
    /// With rules that hold containers of whole CPUs.
    pub(crate) fn new(options: Options) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        fs::create_dir(dir.path().join("plugins"))?;
        fs::create_dir(dir.path().join("gate"))?;
        fs::write(dir.path().join(GateRules::FILE), r#"{"pinsCpus": true, "fromALaterRelease": 1}"#)?;
        Ok(Self { runtime: Runtime::listen(dir.path().join("nri.sock"), options)?, dir })
    }

    pub(crate) fn plugin(&self) -> PathBuf {
        self.dir.path().join("plugins").join(GateRules::PLUGIN)
    }

    /// Launches the plugin as a runtime does, after linking it to `binary` if it is not there.
    pub(crate) async fn launch(&mut self, binary: &Path) -> Result<Process> {
        if !self.plugin().exists() {
            std::os::unix::fs::symlink(binary, self.plugin())?;
        }
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(self.plugin());
        command.arg("--state-dir").arg(self.dir.path()).env_clear().env("NRI_PLUGIN_SOCKET", "0");
        let process = Process(command.stdin(OwnedFd::from(theirs)).stderr(Stdio::null()).spawn()?);
        ours.set_nonblocking(true)?;
        self.runtime.adopt(tokio::net::UnixStream::from_std(ours)?).await?;
        Ok(process)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A pod below this cgroup, and its container.
pub(crate) fn workload(id: &str, parent: &str, milli_cpu: u64) -> (Pod, Container) {
    let (id, cgroup_parent) = (id.to_owned(), format!("{parent}/pod{id}"));
    let pod =
        Pod { id: id.clone(), uid: id.clone(), namespace: "default".into(), cgroup_parent, ..Pod::default() };
    let resources = Resources { cpu_shares: Some(milli_cpu * 1024 / 1000), ..Resources::default() };
    (pod, Container { id: id.clone(), pod_id: id, name: "app".into(), resources, ..Container::default() })
}
