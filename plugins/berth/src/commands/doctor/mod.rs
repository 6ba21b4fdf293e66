//! `berth doctor`.

#[derive(Debug, clap::Args)]
pub(crate) struct Args {}

/// Returns whether the node is fit for berth.
pub(crate) fn run(_: &Args) -> anyhow::Result<bool> {
    anyhow::bail!("not built yet")
}
