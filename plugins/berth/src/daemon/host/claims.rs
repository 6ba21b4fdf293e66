//! Pods' ResourceClaims, and where on this machine their devices are.

use std::path::Path;
use std::sync::Arc;

use berth_cluster::{ClaimReader, DeviceAttributes};
use berth_device::{node_of_function, node_of_root_bus};
use berth_engine::{ClaimLookup, Event};
use berth_managers::{ClaimError, ClaimedDevice, PodClaim, PodName, PodUid};
use berth_topology::NodeId;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::Slot;

pub(in crate::daemon) struct Claims {
    reader: Arc<Mutex<ClaimReader>>,
    reading: Slot<Event>,
}

impl Claims {
    pub(in crate::daemon) fn new(reader: ClaimReader) -> Self {
        Self { reader: Arc::new(reader.into()), reading: Slot::new() }
    }

    pub(super) fn read(&mut self, pod: PodName, uid: PodUid, claims: Vec<PodClaim>) {
        let reader = self.reader.clone();
        self.reading.start(async move {
            let lookup = look_up(&mut *reader.lock().await, &pod, &uid, &claims).await;
            Event::Claims(uid, lookup)
        });
    }

    pub(super) async fn next(&mut self) -> Event {
        self.reading.outcome().await
    }
}

async fn look_up(reader: &mut ClaimReader, pod: &PodName, uid: &PodUid, claims: &[PodClaim]) -> ClaimLookup {
    let devices = reader.read(pod, uid, claims).await?;
    let locate = |(mut device, attributes): (ClaimedDevice, Option<DeviceAttributes>)| {
        device.candidates = attributes.map(|attributes| candidates(Path::new("/sys"), &attributes));
        device
    };
    let located = spawn_blocking(move || devices.into_iter().map(locate).collect()).await;
    located.map_err(|error| ClaimError::Failed(format!("cannot locate the devices: {error}")))
}

/// The address goes first: every driver of real devices has one, and the kernel knows best where it is.
fn candidates(sysfs: &Path, attributes: &DeviceAttributes) -> Vec<NodeId> {
    let of_function = attributes.pci_address.as_deref().and_then(|address| node_of_function(sysfs, address));
    let of_root = attributes.pcie_root.as_deref().and_then(|root| node_of_root_bus(sysfs, root));
    of_function.into_iter().chain(attributes.numa_nodes.iter().copied().map(NodeId)).chain(of_root).collect()
}
