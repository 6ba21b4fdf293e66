//! `berth takeover`, `berth handback` and `berth release`, which the running daemon carries out.

use std::path::PathBuf;

use crate::api::control::{self, Request};
use crate::args::DaemonArgs;

pub(crate) const TAKEOVER_EXAMPLE: &str = "\
Example, as root on the node:
  systemctl stop kubelet
  crictl exec \"$(crictl ps --quiet --name '^berth$')\" berth takeover
  # set cpuManagerPolicy: none and memoryManagerPolicy: None, then
  systemctl start kubelet";

pub(crate) const HANDBACK_EXAMPLE: &str = "\
Example, as root on the node:
  systemctl stop kubelet
  # put the static policies back in the kubelet's configuration, then
  crictl exec \"$(crictl ps --quiet --name '^berth$')\" \\
    berth handback --kubelet-config /var/lib/kubelet/config.yaml
  systemctl start kubelet";

pub(crate) const RELEASE_EXAMPLE: &str = "\
Example, before a node is taken out of berth's DaemonSet:
  kubectl -n berth-system exec POD -- berth release";

#[derive(Debug, clap::Args)]
pub(crate) struct HandbackArgs {
    /// The KubeletConfiguration that the kubelet will start with [default: one with berth's settings]
    #[arg(long, value_name = "FILE")]
    kubelet_config: Option<PathBuf>,
    #[command(flatten)]
    daemon: DaemonArgs,
}

pub(crate) fn takeover(daemon: &DaemonArgs) -> anyhow::Result<()> {
    carry_out(daemon, &Request::Takeover)
}

pub(crate) fn handback(args: HandbackArgs) -> anyhow::Result<()> {
    let kubelet_config = args.kubelet_config.map(std::path::absolute).transpose()?;
    carry_out(&args.daemon, &Request::Handback { kubelet_config })
}

pub(crate) fn release(daemon: &DaemonArgs) -> anyhow::Result<()> {
    carry_out(daemon, &Request::Release)
}

fn carry_out(daemon: &DaemonArgs, request: &Request) -> anyhow::Result<()> {
    super::print(&control::ask(&daemon.state_dir, request)?)
}
