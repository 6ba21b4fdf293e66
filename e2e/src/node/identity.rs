//! Making sure that a node is of the kind that was asked for.

use anyhow::{Context, Result, bail, ensure};

use super::{NAME, Node};
use crate::cgroups::{Cgroups, Driver, Version};

impl Node {
    /// Says what the running node is made of, and fails if that is not its kind.
    pub(crate) fn verify_kind(&self) -> Result<()> {
        let info = &self.get(&["node", NAME])?["status"]["nodeInfo"];
        let field = |name| info[name].as_str().with_context(|| format!("the node's status has no {name}"));
        let (kernel, runtime) = (field("kernelVersion")?, field("containerRuntimeVersion")?);
        let cgroups = self.find_cgroups()?;
        println!("the node has Linux {kernel}, {}, and {cgroups}", runtime.replace("://", " "));

        let kind = self.kind;
        ensure!(
            cgroups == kind.cgroups() && runtime.starts_with(kind.runtime()),
            "this is not a {kind} node, which has {}x and {}",
            kind.runtime().replace("://", " "),
            kind.cgroups()
        );
        Ok(())
    }

    /// Goes by the folder that the kubelet has made for its pods.
    fn find_cgroups(&self) -> Result<Cgroups> {
        let found = self.ssh("shopt -s nullglob; echo /sys/fs/cgroup/{,cpuset/}kubepods*")?;
        for version in [Version::V1, Version::V2] {
            for driver in [Driver::Systemd, Driver::Cgroupfs] {
                let cgroups = Cgroups { version, driver };
                if found.trim_end() == cgroups.kubepods("cpuset") {
                    return Ok(cgroups);
                }
            }
        }
        bail!("expected one cgroup above all pods, but found {found:?}")
    }
}
