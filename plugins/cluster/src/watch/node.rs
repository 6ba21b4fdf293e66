//! One node's pods, as events for its daemon.

use std::mem;

use berth_model::{Manifest, PodEvent};
use tokio::sync::mpsc;

use super::holdings::{Holdings, MAX_CONTAINERS};
use super::wire::{self, Pod};
use super::{Progress, Query, Receiver, follow};
use crate::Access;
use crate::api::{Cause, PODS};

/// Reports the pods of `node` until the receiver of `events` is dropped. No failure ends it: it keeps trying
/// while the server or the credentials are not there.
pub async fn follow_pods(node: String, access: Access, events: mpsc::Sender<PodEvent>) {
    follow_as(node, access, events, Some).await;
}

pub(crate) async fn follow_as<E>(
    node: String,
    access: Access,
    events: mpsc::Sender<E>,
    convert: fn(PodEvent) -> Option<E>,
) {
    let query = Query {
        noun: "pod",
        collection: PODS,
        selector: format!("spec.nodeName={node}"),
        fields: &wire::FIELDS,
    };
    let pods = Pods { events: &events, convert, holdings: Holdings::default(), list: List::default() };
    tokio::select! {
        () = events.closed() => {}
        () = follow(&query, &access, pods) => {}
    }
}

struct Pods<'a, E> {
    events: &'a mpsc::Sender<E>,
    convert: fn(PodEvent) -> Option<E>,
    holdings: Holdings,
    list: List,
}

/// As far as it has come.
#[derive(Default)]
struct List {
    pods: Vec<Manifest>,
    /// The events for its mirror pods.
    mirrors: Vec<PodEvent>,
    containers: usize,
    holdings: Holdings,
}

impl<E> Receiver for Pods<'_, E> {
    async fn progress(&mut self, progress: Progress) {
        let List { pods, mirrors, holdings, .. } = mem::take(&mut self.list);
        match progress {
            Progress::ListAsked => self.send(PodEvent::ListAsked).await,
            Progress::ListEnded => {
                self.holdings = holdings;
                for event in [PodEvent::Listed(pods)].into_iter().chain(mirrors) {
                    self.send(event).await;
                }
            }
            Progress::Broken => self.send(PodEvent::Broken).await,
            Progress::Resumed => self.send(PodEvent::Resumed).await,
        }
    }

    fn listed(&mut self, object: &[u8]) -> Result<(), Cause> {
        let list = &mut self.list;
        match serde_json::from_slice::<Pod<'_>>(object)?.change() {
            Some(PodEvent::Changed(pod)) => {
                list.containers += pod.spec.containers.len();
                if list.containers > MAX_CONTAINERS {
                    return Err(format!("the list has over {MAX_CONTAINERS} containers").into());
                }
                list.holdings.put(&pod.spec, object.len())?;
                list.pods.push(pod);
            }
            mirror => list.mirrors.extend(mirror),
        }
        Ok(())
    }

    async fn changed(&mut self, object: &[u8], is_deleted: bool) -> Result<(), Cause> {
        let pod: Pod<'_> = serde_json::from_slice(object)?;
        let event = if is_deleted {
            pod.mirrored().is_none().then(|| PodEvent::Deleted(pod.uid()))
        } else {
            pod.change()
        };
        let Some(event) = event else { return Ok(()) };
        match &event {
            PodEvent::Changed(pod) => self.holdings.put(&pod.spec, object.len())?,
            PodEvent::Deleted(uid) => self.holdings.remove(uid),
            _ => {}
        }
        self.send(event).await;
        Ok(())
    }
}

impl<E> Pods<'_, E> {
    async fn send(&self, event: PodEvent) {
        // Sending fails only once the receiver is gone, and the whole watch is then dropped.
        if let Some(event) = (self.convert)(event) {
            let _ = self.events.send(event).await;
        }
    }
}
