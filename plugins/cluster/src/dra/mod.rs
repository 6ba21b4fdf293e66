//! Reading a pod's ResourceClaims, and what the node's ResourceSlices say of their devices.
//!
//! Nothing is watched, so a node without such pods costs the API server nothing.

mod claim;
mod slice;

use std::collections::BTreeMap;
use std::time::Duration;

use berth_model::{ClaimError, ClaimedDevice, PodClaim, PodName, PodUid, describe};
use http::StatusCode;
use kube::api::GetParams;
use kube::core::Request;
use tokio::time::Instant;

use self::claim::Claim;
pub use self::slice::DeviceAttributes;
use self::slice::{DeviceKey, Pools};
use crate::Access;
use crate::api::{Cause, Collection, Limits, Paging, Refusal, Server, within};

const API: &str = "/apis/resource.k8s.io/v1";
const SLICES: Collection =
    Collection { path: "/apis/resource.k8s.io/v1/resourceslices", items: "slices", limits: &Limits::NODE };

const TIMEOUT: Duration = Duration::from_secs(10);

/// One list serves a burst of pods. After that a driver may have given its names to other hardware.
const FRESH_FOR: Duration = Duration::from_secs(10);

/// Far more than a node has. Beyond it, only the latest list is kept.
const MAX_REMEMBERED: usize = 20_000;

/// Reads the claims of one node's pods.
pub struct ClaimReader {
    node: String,
    access: Access,
    server: Option<Server>,
    /// A kubelet deletes its node's slices when it starts, so what they said is remembered.
    devices: BTreeMap<DeviceKey, DeviceAttributes>,
    listed_at: Option<Instant>,
}

impl ClaimReader {
    /// Reads and sends nothing yet.
    pub fn new(node: String, access: Access) -> Self {
        Self { node, access, server: None, devices: BTreeMap::new(), listed_at: None }
    }

    /// The devices that the pod uses, each with its attributes if a slice has shown it.
    pub async fn read(
        &mut self,
        pod: &PodName,
        uid: &PodUid,
        claims: &[PodClaim],
    ) -> Result<Vec<(ClaimedDevice, Option<DeviceAttributes>)>, ClaimError> {
        // It is put back only after a success, since the credentials may be what failed.
        let server = match self.server.take() {
            Some(server) => server,
            None => {
                Server::new(&self.access).await.map_err(|cause| failure("reach the API server", &cause))?
            }
        };
        let mut devices = Vec::new();
        for PodClaim { name, users, .. } in claims {
            let step = format!("read ResourceClaim {name:?}");
            let claim = within(TIMEOUT, get_claim(&server, &pod.namespace, name)).await;
            let used = claim.map_err(|cause| failure(&step, &cause))?.devices(name, uid, users);
            devices.extend(used.map_err(|why| ClaimError::Failed(format!("ResourceClaim {name:?} {why}")))?);
        }
        let are_known =
            |known: &BTreeMap<_, _>| devices.iter().all(|device| known.contains_key(&key(device)));
        if !are_known(&self.devices) || self.listed_at.is_none_or(|time| time.elapsed() >= FRESH_FOR) {
            let listed = within(TIMEOUT, self.list_slices(&server)).await;
            if !are_known(&self.devices) {
                listed.map_err(|cause| failure("list the node's ResourceSlices", &cause))?;
            }
        }
        self.server = Some(server);
        let attributes: Vec<_> =
            devices.iter().map(|device| self.devices.get(&key(device)).cloned()).collect();
        Ok(devices.into_iter().zip(attributes).collect())
    }

    async fn list_slices(&mut self, server: &Server) -> Result<(), Cause> {
        let (selector, mut pools) = (format!("spec.nodeName={}", self.node), Pools::default());
        server.list(SLICES, &selector, Paging::Pages, &slice::LIST, |json| pools.add(json)).await?;
        if self.devices.len() > MAX_REMEMBERED {
            self.devices.clear();
        }
        self.devices.extend(pools.into_devices());
        self.listed_at = Some(Instant::now());
        Ok(())
    }
}

async fn get_claim(server: &Server, namespace: &str, name: &str) -> Result<Claim, Cause> {
    let claims = Request::new(format!("{API}/namespaces/{namespace}/resourceclaims"));
    server.send(claims.get(name, &GetParams::default())?).await?.object(&Claim::FIELDS).await
}

fn key(device: &ClaimedDevice) -> DeviceKey {
    (device.driver.clone(), device.pool.clone(), device.name.clone())
}

fn failure(step: &str, cause: &Cause) -> ClaimError {
    match Refusal::of(cause) {
        Some(refusal) if refusal.code == StatusCode::FORBIDDEN => ClaimError::Unavailable(
            "berth may not get resourceclaims or list resourceslices; upgrade its ClusterRole".into(),
        ),
        // The answer for a missing object names its kind.
        Some(refusal)
            if refusal.code == StatusCode::NOT_FOUND && !refusal.message.contains("resourceclaims") =>
        {
            ClaimError::Unavailable("the cluster does not serve resource.k8s.io/v1".into())
        }
        _ => ClaimError::Failed(format!("cannot {step}: {}", describe(cause.as_ref()))),
    }
}
