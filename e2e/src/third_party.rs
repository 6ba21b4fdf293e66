//! Programs in the guest that know nothing of berth: a device plugin, and DRA drivers.

use std::env;

use anyhow::{Context, Result};

use crate::files;
use crate::node::Node;

/// A transient unit, which is stopped when this is dropped.
pub(crate) struct ThirdParty<'a> {
    node: &'a Node,
    unit: String,
    command: String,
}

impl<'a> ThirdParty<'a> {
    /// Offers a device on each of `numa_nodes`. Its source is in `e2e/foreign-plugin`.
    pub(crate) fn device_plugin(node: &'a Node, resource: &str, numa_nodes: &[&str]) -> Result<Self> {
        Self::start(node, "foreign-plugin", &[&[resource], numa_nodes].concat())
    }

    /// Their source is in `e2e/dra-driver`.
    pub(crate) fn dra_drivers(node: &'a Node, names: &[&str]) -> Result<Self> {
        Self::start(node, "dra-driver", names)
    }

    /// A device plugin registers only when it starts, so it needs this after the kubelet has restarted.
    pub(crate) fn restart(&self) -> Result<()> {
        let Self { node, unit, command } = self;
        // It exits if the kubelet does not listen yet, and is started again as a pod would be.
        let again =
            "--property=Restart=on-failure --property=RestartSec=1 --property=StartLimitIntervalSec=0";
        node.ssh(&format!(
            "systemctl stop {unit} || true; systemd-run --collect {again} --unit={unit} {command}"
        ))
        .map(drop)
    }

    fn start(node: &'a Node, program: &str, args: &[&str]) -> Result<Self> {
        // Each run has its own copy, so that a node which is kept up gets the latest build.
        let installed = format!("/usr/local/bin/{program}-{}", std::process::id());
        if node.ssh(&format!("test -x {installed}")).is_err() {
            let harness = env::current_exe().context("cannot find the harness's own folder")?;
            node.write(
                &installed,
                files::read(&harness.with_file_name(program)).context("run the suite with `make e2e`")?,
            )?;
            node.ssh(&format!("chmod +x {installed}"))?;
        }
        let unit = format!("{program}-{}", args.first().unwrap_or(&"").replace('/', "-"));
        let this = Self { node, unit, command: format!("{installed} {}", args.join(" ")) };
        this.restart().map(|()| this)
    }
}

impl Drop for ThirdParty<'_> {
    fn drop(&mut self) {
        // The next start stops it too.
        let _ = self.node.ssh(&format!("systemctl stop {}", self.unit));
    }
}
