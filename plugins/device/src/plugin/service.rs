//! The calls that the kubelet makes. It sets them no deadline, and admits no other pod meanwhile.

use std::sync::Arc;
use std::time::Duration;

use berth_managers::{DeviceId, ResourceName};
use berth_server::{Busy, Connection};
use berth_topology::NodeId;
use futures::stream::{self, BoxStream, StreamExt};
use itertools::Itertools;
use tokio::sync::watch;
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use super::proto::device_plugin_server::DevicePlugin;
use super::proto::{
    AllocateRequest, AllocateResponse, ContainerAllocateResponse, ContainerPreferredAllocationRequest,
    ContainerPreferredAllocationResponse, Device, DevicePluginOptions, Empty, ListAndWatchResponse, NumaNode,
    PreferredAllocationRequest, PreferredAllocationResponse, TopologyInfo,
};

/// How long the kubelet's admission may be held up for advice.
const ADVICE_TIMEOUT: Duration = Duration::from_secs(1);

/// One extended resource. It outlives a registration.
pub(super) trait Plugin: Send + Sync + 'static {
    /// What the list of its devices is made from.
    type Stock: Send + Sync + 'static;
    /// Whether the kubelet is to call [`advise`](Self::advise).
    const ADVISES: bool = false;

    fn name(&self) -> &ResourceName;

    fn stock(&self) -> watch::Receiver<Self::Stock>;

    fn list(stock: &Self::Stock) -> Vec<Device>;

    /// The ids that the kubelet should pick.
    fn advise(
        &self,
        _: ContainerPreferredAllocationRequest,
        _deadline: Instant,
    ) -> impl Future<Output = Vec<String>> + Send {
        async { Vec::new() }
    }

    /// An error fails the pod for good.
    fn allocate(&self, ids: &[String]) -> Result<ContainerAllocateResponse, Status>;
}

/// Serves one registration.
pub(super) struct Service<P> {
    pub(super) plugin: Arc<P>,
    /// How many streams are open, once there has been one. They all end when the receiver is dropped.
    pub(super) streams: watch::Sender<Option<usize>>,
}

#[tonic::async_trait]
impl<P: Plugin> DevicePlugin for Service<P> {
    type ListAndWatchStream = BoxStream<'static, Result<ListAndWatchResponse, Status>>;

    async fn get_device_plugin_options(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<DevicePluginOptions>, Status> {
        Ok(Response::new(DevicePluginOptions { get_preferred_allocation_available: P::ADVISES }))
    }

    async fn list_and_watch(
        &self,
        request: Request<Empty>,
    ) -> Result<Response<Self::ListAndWatchStream>, Status> {
        let busy = request.extensions().get().map(Connection::busy);
        let lists = stream::unfold(Watcher::new(self, busy), |mut watcher| async move {
            Some((Ok(watcher.next().await?), watcher))
        });
        Ok(Response::new(lists.boxed()))
    }

    async fn get_preferred_allocation(
        &self,
        request: Request<PreferredAllocationRequest>,
    ) -> Result<Response<PreferredAllocationResponse>, Status> {
        let deadline = Instant::now() + ADVICE_TIMEOUT;
        let mut container_responses = Vec::new();
        for container in request.into_inner().container_requests {
            let device_ids = self.plugin.advise(container, deadline).await;
            container_responses.push(ContainerPreferredAllocationResponse { device_ids });
        }
        Ok(Response::new(PreferredAllocationResponse { container_responses }))
    }

    async fn allocate(
        &self,
        request: Request<AllocateRequest>,
    ) -> Result<Response<AllocateResponse>, Status> {
        let containers = request.get_ref().container_requests.iter();
        let container_responses = containers.map(|container| self.plugin.allocate(&container.device_ids));
        Ok(Response::new(AllocateResponse { container_responses: container_responses.try_collect()? }))
    }
}

/// One `ListAndWatch` stream, which is counted while it lives.
struct Watcher<P: Plugin> {
    stock: watch::Receiver<P::Stock>,
    streams: watch::Sender<Option<usize>>,
    sent: Option<ListAndWatchResponse>,
    /// Keeps the connection open while there is no new list to send.
    _busy: Option<Busy>,
}

impl<P: Plugin> Watcher<P> {
    fn new(service: &Service<P>, busy: Option<Busy>) -> Self {
        service.streams.send_modify(|open| *open.get_or_insert(0) += 1);
        Self { stock: service.plugin.stock(), streams: service.streams.clone(), sent: None, _busy: busy }
    }

    /// The next list that differs from the last, or `None` once the registration is over.
    async fn next(&mut self) -> Option<ListAndWatchResponse> {
        loop {
            let list = ListAndWatchResponse { devices: P::list(&self.stock.borrow_and_update()) };
            if self.sent.as_ref() != Some(&list) {
                return Some(self.sent.insert(list).clone());
            }
            tokio::select! {
                changed = self.stock.changed() => changed.ok()?,
                () = self.streams.closed() => return None,
            }
        }
    }
}

impl<P: Plugin> Drop for Watcher<P> {
    fn drop(&mut self) {
        self.streams.send_modify(|open| *open = open.map(|open| open.saturating_sub(1)));
    }
}

pub(super) fn listed(id: &DeviceId, is_healthy: bool, nodes: impl IntoIterator<Item = NodeId>) -> Device {
    let nodes: Vec<_> = nodes.into_iter().map(|node| NumaNode { id: node.0.into() }).collect();
    Device {
        id: id.as_str().to_owned(),
        health: if is_healthy { "Healthy" } else { "Unhealthy" }.to_owned(),
        topology: (!nodes.is_empty()).then_some(TopologyInfo { nodes }),
    }
}
