//! Tells an uninstall from an upgrade or a restart, which all arrive as the same signal.

use std::time::Duration;

use berth_cluster::{Actor, Presence, WatchEvent, WatchedPod};
use berth_managers::PodUid;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::warn;

/// Leaves most of the pod's grace period for lifting the cpusets.
const ASK_LIMIT: Duration = Duration::from_secs(3);

/// berth's own pod, and the DaemonSet that it belongs to.
pub(super) struct Installation {
    actor: Actor,
    pod: Option<PodUid>,
    /// Its namespace and name. It is forgotten if the pod is force-deleted, since the pod's token then stops
    /// working just as after an uninstall.
    daemon_set: Option<(String, String)>,
    /// Whether berth could see it at first. Only then does it mean something if it no longer can.
    first_look: Option<JoinHandle<bool>>,
    verdict: Option<JoinHandle<bool>>,
}

impl Installation {
    pub(super) fn new(actor: Actor, pod: Option<PodUid>) -> Self {
        Self { actor, pod, daemon_set: None, first_look: None, verdict: None }
    }

    pub(super) fn on_watch(&mut self, event: &WatchEvent) {
        let is_own = |uid: &PodUid| self.pod.as_ref() == Some(uid);
        self.daemon_set = match event {
            WatchEvent::Listed(pods) => pods.iter().find(|pod| is_own(&pod.spec.uid)).and_then(daemon_set),
            WatchEvent::Changed(pod) if is_own(&pod.spec.uid) => daemon_set(pod),
            WatchEvent::Deleted(uid) if is_own(uid) => None,
            _ => return,
        };
        if let (None, Some((namespace, name))) = (&self.first_look, self.daemon_set.clone()) {
            let actor = self.actor.clone();
            self.first_look = Some(tokio::spawn(async move {
                let presence = actor.daemon_set(&namespace, &name).await.ok();
                if presence == Some(Presence::Hidden) {
                    warn!(
                        "berth lacks the right to get DaemonSet {namespace}/{name}; run `berth release` before an uninstall"
                    );
                }
                presence == Some(Presence::Present)
            }));
        }
    }

    /// berth was told to stop. It goes on answering the runtime while the API server is asked why.
    pub(super) fn ask_why(&mut self) {
        let (actor, daemon_set, first_look) =
            (self.actor.clone(), self.daemon_set.clone(), self.first_look.take());
        let ask = async move {
            let (Some((namespace, name)), Some(first_look)) = (daemon_set, first_look) else {
                return Ok(false);
            };
            anyhow::Ok(match actor.daemon_set(&namespace, &name).await? {
                Presence::Present => false,
                Presence::Gone => true,
                // An uninstall deletes berth's account and rights too, often first.
                Presence::Hidden => first_look.await?,
            })
        };
        let verdict = async move {
            timeout(ASK_LIMIT, ask).await.map_err(anyhow::Error::new).flatten().unwrap_or_else(|error| {
                warn!("cannot tell whether berth is being uninstalled, so the shared pool stays: {error:#}");
                false
            })
        };
        self.verdict.get_or_insert_with(|| tokio::spawn(verdict));
    }

    /// Waits until it is time to stop, and returns whether that is for good.
    pub(super) async fn is_over(&mut self) -> bool {
        match &mut self.verdict {
            Some(verdict) => verdict.await.unwrap_or(false),
            None => std::future::pending().await,
        }
    }
}

fn daemon_set(pod: &WatchedPod) -> Option<(String, String)> {
    let owner = pod.traits.owner.as_ref().filter(|owner| owner.kind == "DaemonSet")?;
    Some((pod.spec.name.namespace.clone(), owner.name.clone()))
}
