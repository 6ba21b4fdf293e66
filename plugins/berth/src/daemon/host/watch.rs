//! The pod watch: specs go to the controller, and the rest is kept for measuring and for telling an uninstall.

use std::collections::BTreeMap;

use berth_cluster::{Access, WatchEvent, WatchedPod};
use berth_engine::{Event, PodEvent};
use berth_managers::{PodSpec, PodTraits, PodUid};
use tokio::sync::{mpsc, watch};

use super::or_never;

pub(in crate::daemon) struct PodWatch {
    events: mpsc::Receiver<WatchEvent>,
    traits: BTreeMap<PodUid, PodTraits>,
    /// Counts the changes of `traits`.
    version: u64,
    own_pod: Option<PodUid>,
    own_daemon_set: watch::Sender<Option<DaemonSet>>,
}

#[derive(Clone)]
pub(in crate::daemon) struct DaemonSet {
    pub(in crate::daemon) namespace: String,
    pub(in crate::daemon) name: String,
}

impl PodWatch {
    pub(in crate::daemon) fn start(node: String, access: Access, own_pod: Option<PodUid>) -> Self {
        let (sender, events) = mpsc::channel(64);
        tokio::spawn(berth_cluster::watch_pods(node, access, sender));
        Self {
            events,
            traits: BTreeMap::new(),
            version: 0,
            own_pod,
            own_daemon_set: watch::Sender::default(),
        }
    }

    /// Of every pod that the API server has.
    pub(in crate::daemon) fn traits(&self) -> &BTreeMap<PodUid, PodTraits> {
        &self.traits
    }

    pub(in crate::daemon) fn version(&self) -> u64 {
        self.version
    }

    /// The owner of berth's own pod, for as long as the API server has that pod.
    pub(in crate::daemon) fn own_daemon_set(&self) -> watch::Receiver<Option<DaemonSet>> {
        self.own_daemon_set.subscribe()
    }

    pub(super) async fn next(&mut self) -> Event {
        Event::Pods(match or_never(self.events.recv().await).await {
            WatchEvent::ListAsked => PodEvent::ListAsked,
            WatchEvent::Listed(pods) => {
                self.traits.clear();
                self.version += 1;
                self.own_daemon_set.send_replace(None);
                PodEvent::Listed(pods.into_iter().map(|pod| self.keep(pod)).collect())
            }
            WatchEvent::Changed(pod) => {
                let (spec, finished) = self.keep(pod);
                PodEvent::Changed(spec, finished)
            }
            WatchEvent::Deleted(uid) => {
                self.traits.remove(&uid);
                self.version += 1;
                if self.own_pod.as_ref() == Some(&uid) {
                    self.own_daemon_set.send_replace(None);
                }
                PodEvent::Deleted(uid)
            }
            WatchEvent::Broken => PodEvent::Broken,
            WatchEvent::Resumed => PodEvent::Resumed,
        })
    }

    fn keep(&mut self, WatchedPod { spec, traits, finished }: WatchedPod) -> (PodSpec, bool) {
        if self.own_pod.as_ref() == Some(&spec.uid) {
            let owner = traits.owner.as_ref().filter(|owner| owner.kind == "DaemonSet");
            let namespace = spec.name.namespace.clone();
            self.own_daemon_set
                .send_replace(owner.map(|owner| DaemonSet { namespace, name: owner.name.clone() }));
        }
        if self.traits.get(&spec.uid) != Some(&traits) {
            self.traits.insert(spec.uid.clone(), traits);
            self.version += 1;
        }
        (spec, finished)
    }
}
