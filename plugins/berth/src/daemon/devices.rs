//! The device plugin's tasks, and what the pod-resources endpoint is told of berth's placements.

use std::time::Duration;

use berth_device::{ClaimsByPod, Placements, PodResources, Question, Resource, Roots};
use berth_engine::{DeviceAsk, Inventory, Mode, NodeView};
use berth_managers::{Charge, DeviceId, describe};
use itertools::Itertools;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::debug;

/// How long the kubelet's inventory may hold up advice or a status. All admissions wait for advice.
const INVENTORY_TIMEOUT: Duration = Duration::from_millis(250);

/// A question from the kubelet, with what it knows of all devices if it told in time.
pub(super) struct Inquiry {
    pub(super) ask: DeviceAsk,
    pub(super) inventory: Option<Inventory>,
    pub(super) reply: oneshot::Sender<Vec<DeviceId>>,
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
        let inventory =
            inventory(&kubelet).await.map_err(|why| debug!("{why}; advising by the watch alone")).ok();
        let ask = DeviceAsk { resource, available, must_include, count };
        if inquiries.send(Inquiry { ask, inventory, reply }).await.is_err() {
            break;
        }
    }
}

/// What the kubelet knows of the real devices of all plugins.
pub(super) async fn inventory(kubelet: &PodResources) -> Result<Inventory, String> {
    let answers = tokio::try_join!(
        kubelet.allocatable_devices(INVENTORY_TIMEOUT),
        kubelet.held_devices(INVENTORY_TIMEOUT)
    );
    let (allocatable, listing) = answers.map_err(|error| describe(&error))?;
    Ok(Inventory { allocatable, listing }.without_tokens())
}

/// `None` while berth only observes.
pub(super) fn placements(view: NodeView<'_>) -> Option<Placements> {
    let allocator = view.allocator();
    let pools = |node| allocator.allocatable(node).map(move |(kind, bytes)| Charge { node, kind, bytes });
    (view.mode() == Mode::Enforce).then(|| Placements {
        cpus: allocator.allocatable_cpus(),
        memory: allocator.memory_nodes().iter().flat_map(pools).collect(),
        pods: view.allocations().map(|(pod, allocation)| (pod.clone(), allocation.clone())).collect(),
    })
}

/// An observer adds nothing to the kubelet's answers.
pub(super) fn claims(view: NodeView<'_>) -> ClaimsByPod {
    let claimed = view.claimed().filter(|_| view.mode() == Mode::Enforce);
    claimed.map(|(pod, device, _)| (pod.name.clone(), device.clone())).into_group_map().into_iter().collect()
}
