//! `berth uninstalled`, which the gate's pod asks when it is told to stop. The gate has no Kubernetes client.

use std::time::Duration;

use anyhow::Context;
use berth_cluster::{Access, ApiClient, Presence};
use tokio::time::timeout;

/// Leaves most of the pod's grace period for removing the gate.
const ASK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The namespace of the DaemonSet
    namespace: String,
    /// Its name
    name: String,
}

/// Returns whether the DaemonSet is gone. An uninstall deletes the pod's account and rights too, often first.
pub(crate) fn run(Args { namespace, name }: &Args) -> anyhow::Result<bool> {
    let client = ApiClient::new(String::new(), Access::InCluster);
    let presence =
        crate::executor::block_on(async { timeout(ASK_TIMEOUT, client.daemon_set(namespace, name)).await })?;
    Ok(presence.context("the API server did not answer in time")?? != Presence::Present)
}
