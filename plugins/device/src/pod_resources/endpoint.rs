//! berth's own pod-resources socket. With its managers off the kubelet lists no CPUs or memory, so this serves the
//! kubelet's answers with berth's filled in.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use berth_managers::{Allocation, Charge, ClaimedDevice, ContainerName, PodName, Role};
use berth_server::{FolderMode, KeptSocket};
use berth_topology::CpuSet;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tonic::{Request, Response, Status};

use super::proto::pod_resources_lister_server::{PodResourcesLister, PodResourcesListerServer};
use super::proto::{
    self, AllocatableResourcesRequest, AllocatableResourcesResponse, GetPodResourcesRequest,
    GetPodResourcesResponse, ListPodResourcesRequest, ListPodResourcesResponse,
};
use super::{AskError, PodResources, convert};
use crate::grpc;

const LIMITS: grpc::Limits = grpc::Limits {
    connections: 32,
    // Clients that call without a pause are always busy, and must not keep all others out.
    max_wait: Some(Duration::from_secs(1)),
    // Each holds a copy of the whole list until its client has read it.
    active_calls: 2,
    request_bytes: 16 << 10,
};

const KUBELET_TIMEOUT: Duration = Duration::from_secs(2);

/// The least time between two like calls to the kubelet. Admission draws on the same rate limit, and clients of
/// this socket must not use it up.
const PACE: Duration = Duration::from_millis(50);

/// What berth has to add to the kubelet's answers.
#[derive(Clone, Debug, Default)]
pub struct Placements {
    /// The CPUs that can be given out, held or not.
    pub cpus: CpuSet,
    /// The memory that can be, by node and kind.
    pub memory: Vec<Charge>,
    /// What each pod holds.
    pub pods: BTreeMap<PodName, Allocation>,
}

/// A request for the present placements. The answer `None` leaves the kubelet's word as it is.
pub type PlacementsAsk = oneshot::Sender<Option<Placements>>;

/// The devices of each pod's claims.
pub type ClaimsByPod = BTreeMap<PodName, Vec<ClaimedDevice>>;

/// The socket could not be made.
#[derive(Debug, thiserror::Error)]
#[error("cannot serve the pod-resources API at {}", socket.display())]
pub struct EndpointError {
    socket: PathBuf,
    source: io::Error,
}

/// Listens at `socket`, in a folder of its own that only this user can enter, on the current tokio runtime.
/// The socket and its folder are made again if they are removed.
pub fn serve_pod_resources(
    socket: &Path,
    kubelet: PodResources,
    placements: mpsc::Sender<PlacementsAsk>,
) -> Result<(), EndpointError> {
    serve_pod_resources_with_claims(socket, kubelet, placements, mpsc::channel(1).0)
}

/// The same, and the kubelet's lists of dynamic resources are completed with the answers to `claims`.
pub fn serve_pod_resources_with_claims(
    socket: &Path,
    kubelet: PodResources,
    placements: mpsc::Sender<PlacementsAsk>,
    claims: mpsc::Sender<oneshot::Sender<ClaimsByPod>>,
) -> Result<(), EndpointError> {
    let listener = KeptSocket::bind(socket, FolderMode::Private)
        .map_err(|source| EndpointError { socket: socket.into(), source })?;
    let service =
        Service { kubelet, placements, claims, list: Paced::default(), allocatable: Paced::default() };
    tokio::spawn(grpc::serve(listener, LIMITS, PodResourcesListerServer::new(service)));
    Ok(())
}

struct Service {
    kubelet: PodResources,
    placements: mpsc::Sender<PlacementsAsk>,
    claims: mpsc::Sender<oneshot::Sender<ClaimsByPod>>,
    list: Paced<Arc<[proto::PodResources]>>,
    allocatable: Paced<AllocatableResourcesResponse>,
}

impl Service {
    async fn placements(&self) -> Result<Option<Placements>, Status> {
        let (ask, answer) = oneshot::channel();
        // If the request cannot be sent it is dropped, and the answer says so.
        let _ = self.placements.send(ask).await;
        answer.await.map_err(|_| Status::unavailable("berth is stopping"))
    }

    async fn claims(&self) -> ClaimsByPod {
        let (ask, answer) = oneshot::channel();
        let _ = self.claims.send(ask).await;
        answer.await.unwrap_or_default()
    }

    async fn pods(&self) -> Result<Arc<[proto::PodResources]>, Status> {
        self.list.get(self.list_pods()).await
    }

    async fn list_pods(&self) -> Result<Arc<[proto::PodResources]>, Status> {
        let mut pods = self.kubelet.list(KUBELET_TIMEOUT).await.map_err(unavailable)?.pod_resources;
        let placements = self.placements().await?.unwrap_or_default();
        let claims = self.claims().await;
        for pod in &mut pods {
            let name = convert::name(pod);
            for container in &mut pod.containers {
                let own = ContainerName::from(container.name.as_str());
                if let Some(grant) = placements.pods.get(&name).and_then(|allocation| allocation.grant(&own))
                {
                    (container.cpu_ids, container.memory) =
                        (convert::cpu_ids(&grant.cpus), convert::blocks(grant));
                }
                for device in
                    claims.get(&name).into_iter().flatten().filter(|device| device.serves(&own, Role::App))
                {
                    convert::add_claimed(&mut container.dynamic_resources, &name.namespace, device);
                }
            }
        }
        Ok(pods.into())
    }
}

#[tonic::async_trait]
impl PodResourcesLister for Service {
    async fn list(
        &self,
        _: Request<ListPodResourcesRequest>,
    ) -> Result<Response<ListPodResourcesResponse>, Status> {
        Ok(Response::new(ListPodResourcesResponse { pod_resources: self.pods().await?.to_vec() }))
    }

    async fn get(
        &self,
        request: Request<GetPodResourcesRequest>,
    ) -> Result<Response<GetPodResourcesResponse>, Status> {
        let GetPodResourcesRequest { pod_name, pod_namespace } = request.into_inner();
        let pods = self.pods().await?;
        let pod = pods.iter().find(|pod| pod.name == pod_name && pod.namespace == pod_namespace);
        let pod = pod.cloned().ok_or_else(|| {
            Status::not_found(format!("pod {pod_name} in namespace {pod_namespace} not found"))
        })?;
        Ok(Response::new(GetPodResourcesResponse { pod_resources: Some(pod) }))
    }

    async fn get_allocatable_resources(
        &self,
        _: Request<AllocatableResourcesRequest>,
    ) -> Result<Response<AllocatableResourcesResponse>, Status> {
        let mut all = self
            .allocatable
            .get(async { self.kubelet.allocatable(KUBELET_TIMEOUT).await.map_err(unavailable) })
            .await?;
        if let Some(Placements { cpus, memory, .. }) = self.placements().await? {
            all.cpu_ids = convert::cpu_ids(&cpus);
            all.memory =
                memory.iter().map(|pool| convert::block(pool.kind, pool.bytes, [pool.node])).collect();
        }
        Ok(Response::new(all))
    }
}

/// Half an answer would pass for the whole, so without the kubelet there is none.
fn unavailable(error: AskError) -> Status {
    Status::unavailable(error.to_string())
}

/// The latest answer to one question, with the time at which it was asked.
#[derive(Default)]
struct Paced<T>(Mutex<Option<(Instant, Result<T, Status>)>>);

impl<T: Clone> Paced<T> {
    /// An answer asked for no earlier than this call. Calls that wait together share one.
    async fn get(&self, ask: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let called = Instant::now();
        let mut latest = self.0.lock().await;
        match &*latest {
            Some((asked, answer)) if *asked >= called => return answer.clone(),
            Some((asked, _)) => sleep_until(*asked + PACE).await,
            None => {}
        }
        let asked = Instant::now();
        let answer = ask.await;
        latest.insert((asked, answer)).1.clone()
    }
}
