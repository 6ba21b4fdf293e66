//! The pod watch: it goes to the controller, and a part is kept for measuring and for telling an uninstall.

use std::collections::BTreeMap;

use berth_cluster::Access;
use berth_engine::Event;
use berth_managers::{Manifest, PodEvent, PodTraits, PodUid};
use tokio::sync::{mpsc, watch};

use super::or_never;

pub(in crate::daemon) struct PodWatch {
    events: mpsc::Receiver<PodEvent>,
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
        tokio::spawn(berth_cluster::follow_pods(node, access, sender));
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
        let event = or_never(self.events.recv().await).await;
        match &event {
            PodEvent::Listed(pods) => {
                self.traits.clear();
                self.version += 1;
                self.own_daemon_set.send_replace(None);
                pods.iter().for_each(|pod| self.keep(pod));
            }
            PodEvent::Changed(pod) => self.keep(pod),
            PodEvent::Deleted(uid) => {
                self.traits.remove(uid);
                self.version += 1;
                if self.own_pod.as_ref() == Some(uid) {
                    self.own_daemon_set.send_replace(None);
                }
            }
            _ => {}
        }
        Event::Pods(event)
    }

    fn keep(&mut self, Manifest { spec, traits, .. }: &Manifest) {
        if self.own_pod.as_ref() == Some(&spec.uid) {
            let owner = traits.owner.as_ref().filter(|owner| owner.kind == "DaemonSet");
            let namespace = spec.name.namespace.clone();
            self.own_daemon_set
                .send_replace(owner.map(|owner| DaemonSet { namespace, name: owner.name.clone() }));
        }
        if self.traits.get(&spec.uid) != Some(traits) {
            self.traits.insert(spec.uid.clone(), traits.clone());
            self.version += 1;
        }
    }
}
