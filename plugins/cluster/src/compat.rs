//! Names from earlier releases.

#![doc(hidden)]

use berth_model::{Manifest, PodEvent, PodSpec, PodTraits, PodUid};
use tokio::sync::mpsc;

use crate::Access;
pub use crate::ApiClient as Actor;
use crate::watch::follow_as;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WatchEvent {
    ListAsked,
    Listed(Vec<WatchedPod>),
    Changed(WatchedPod),
    Deleted(PodUid),
    Broken,
    Resumed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchedPod {
    pub spec: PodSpec,
    pub traits: PodTraits,
    pub finished: bool,
}

pub async fn watch_pods(node: String, access: Access, events: mpsc::Sender<WatchEvent>) {
    follow_as(node, access, events, as_released).await;
}

fn as_released(event: PodEvent) -> Option<WatchEvent> {
    let pod = |Manifest { spec, traits, finished, .. }| WatchedPod { spec, traits, finished };
    Some(match event {
        PodEvent::ListAsked => WatchEvent::ListAsked,
        PodEvent::Listed(pods) => WatchEvent::Listed(pods.into_iter().map(pod).collect()),
        PodEvent::Changed(changed) => WatchEvent::Changed(pod(changed)),
        PodEvent::Deleted(uid) => WatchEvent::Deleted(uid),
        PodEvent::Broken => WatchEvent::Broken,
        PodEvent::Resumed => WatchEvent::Resumed,
        _ => return None,
    })
}
