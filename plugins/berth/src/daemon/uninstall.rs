//! Tells an uninstall from an upgrade or a restart, which all arrive as the same signal.

use std::time::Duration;

use berth_cluster::{ApiClient, Presence};
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::warn;

use super::host::DaemonSet;
use crate::service::Signals;

/// Leaves most of the pod's grace period for clearing the cpusets.
const ASK_TIMEOUT: Duration = Duration::from_secs(3);

/// Why berth is stopping.
#[derive(PartialEq, Eq)]
pub(super) enum Stop {
    /// Another berth follows, or may.
    Restart,
    Uninstall,
}

/// Waits for a signal, and asks the API server why it came. berth goes on answering the runtime meanwhile.
///
/// `own` is empty once berth's pod is force-deleted, since the pod's token then stops working just as after an
/// uninstall.
pub(super) async fn await_stop(
    mut signals: Signals,
    client: ApiClient,
    own: watch::Receiver<Option<DaemonSet>>,
) -> Stop {
    let was_visible = tokio::spawn(is_visible(client.clone(), own.clone()));
    signals.received().await;
    let Some(DaemonSet { namespace, name }) = own.borrow().clone() else { return Stop::Restart };
    let is_gone = async {
        anyhow::Ok(match client.daemon_set(&namespace, &name).await? {
            Presence::Present => false,
            Presence::Gone => true,
            // An uninstall deletes berth's account and rights too, often first.
            Presence::Hidden => was_visible.await?,
        })
    };
    match timeout(ASK_TIMEOUT, is_gone).await.map_err(anyhow::Error::new).flatten() {
        Ok(true) => Stop::Uninstall,
        Ok(false) => Stop::Restart,
        Err(error) => {
            warn!("cannot tell whether berth is being uninstalled, so the shared pool stays: {error:#}");
            Stop::Restart
        }
    }
}

/// Whether berth can see its DaemonSet at first. Only then does it mean something if it no longer can.
async fn is_visible(client: ApiClient, mut own: watch::Receiver<Option<DaemonSet>>) -> bool {
    let known = own.wait_for(Option::is_some).await.ok().and_then(|own| own.clone());
    let Some(DaemonSet { namespace, name }) = known else { return false };
    let presence = client.daemon_set(&namespace, &name).await.ok();
    if presence == Some(Presence::Hidden) {
        warn!(
            "berth lacks the right to get DaemonSet {namespace}/{name}; run `berth release` before an uninstall"
        );
    }
    presence == Some(Presence::Present)
}
