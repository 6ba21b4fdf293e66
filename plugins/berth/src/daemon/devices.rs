//! The dispatcher's part in devices: learning who holds which, advising the kubelet, and telling the pod-resources
//! endpoint what berth has placed.

use std::time::{Duration, Instant};

use berth_device::{Placements, PodResources, Question, Resource, Roots};
use berth_engine::{DeviceAsk, Inventory, Learnt, Mode};
use berth_managers::{Charge, DeviceId};
use tokio::sync::{mpsc, oneshot, watch};
use tracing::debug;

use super::dispatch::Dispatcher;

/// How long the kubelet's inventory, and then the watch, may each hold up advice. All admissions wait meanwhile.
const ADVICE_PATIENCE: Duration = Duration::from_millis(250);

/// A question from the kubelet, with what it knows of all devices if it told in time.
pub(super) struct Inquiry {
    ask: DeviceAsk,
    inventory: Option<Inventory>,
    reply: oneshot::Sender<Vec<DeviceId>>,
}

/// Serves the resources that the settings name, and starts over when they name others.
pub(super) async fn serve(
    mut resources: watch::Receiver<Vec<Resource>>,
    roots: Roots,
    kubelet: PodResources,
    questions: mpsc::Sender<Question>,
) {
    loop {
        let named = resources.borrow_and_update().clone();
        let changed = tokio::select! {
            () = berth_device::serve_plugins(named, roots.clone(), kubelet.clone(), questions.clone()) => resources.changed().await,
            changed = resources.changed() => changed,
        };
        if changed.is_err() {
            break;
        }
    }
}

/// Looks up the inventory for each question, outside the task that answers the runtime.
pub(super) async fn inquire(
    kubelet: PodResources,
    mut questions: mpsc::Receiver<Question>,
    inquiries: mpsc::Sender<Inquiry>,
) {
    while let Some(Question { resource, available, must_include, count, reply }) = questions.recv().await {
        let answers = tokio::try_join!(
            kubelet.allocatable_devices(ADVICE_PATIENCE),
            kubelet.held_devices(ADVICE_PATIENCE)
        );
        let answers =
            answers.map_err(|error| debug!("{:#}; advising by the watch alone", anyhow::Error::new(error)));
        let inventory = answers.ok().map(|(allocatable, listing)| Inventory { allocatable, listing });
        let ask = DeviceAsk { resource, available, must_include, count };
        if inquiries.send(Inquiry { ask, inventory, reply }).await.is_err() {
            break;
        }
    }
}

impl Dispatcher {
    pub(super) async fn learn_devices(&mut self, limit: Duration) -> Learnt {
        self.pod_resources
            .held_devices(limit)
            .await
            .map_err(|error| format!("{:#}", anyhow::Error::new(error)))
    }

    pub(super) async fn advise(&mut self, Inquiry { ask, inventory, reply }: Inquiry) {
        // The kubelet can hear of a pod before berth does.
        self.await_watch(ADVICE_PATIENCE, |engine| {
            engine.awaits_asker(&ask, inventory.as_ref(), Instant::now())
        })
        .await;
        let advice = self.engine.advise(&ask, inventory.as_ref());
        debug!("advising {advice:?} of {}", ask.resource);
        // The plugin may have stopped waiting, and answered by itself.
        let _ = reply.send(advice);
    }

    pub(super) fn placements(&self) -> Option<Placements> {
        let allocator = self.engine.allocator();
        let pools = |node| allocator.allocatable(node).map(move |(kind, bytes)| Charge { node, kind, bytes });
        let pods = self.engine.allocations().map(|(pod, allocation)| (pod.clone(), allocation.clone()));
        (self.engine.mode() == Mode::Enforce).then(|| Placements {
            cpus: allocator.allocatable_cpus(),
            memory: allocator.memory_nodes().iter().flat_map(pools).collect(),
            pods: pods.collect(),
        })
    }
}
