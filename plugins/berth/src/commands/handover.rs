//! `berth takeover`, `berth handback` and `berth release`, which the running daemon carries out.

use std::path::PathBuf;

use crate::cli::DaemonArgs;
use crate::daemon::control::{self, Request};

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
