//! The calls that the kubelet makes. It sets them no deadline, and admits no other pod meanwhile.

use std::sync::Arc;
use std::time::Duration;

use berth_server::{Busy, Connection};
use futures::stream::{self, BoxStream, StreamExt};
use itertools::Itertools;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use super::proto::device_plugin_server::DevicePlugin;
use super::proto::{
    AllocateRequest, AllocateResponse, CdiDevice, ContainerAllocateResponse,
    ContainerPreferredAllocationResponse, Device, DevicePluginOptions, DeviceSpec, Empty,
    ListAndWatchResponse, Mount, NumaNode, PreferredAllocationRequest, PreferredAllocationResponse,
    TopologyInfo,
};
use super::stock::Stock;
use super::{Question, preference};
use crate::Resource;
use crate::discovery::Unit;

/// How long the kubelet's admission may be held up for advice.
const ADVICE_TIMEOUT: Duration = Duration::from_secs(1);

/// What outlives a registration.
pub(super) struct Plugin {
    pub(super) resource: Resource,
    pub(super) stock: watch::Receiver<Stock>,
    pub(super) questions: mpsc::Sender<Question>,
}

/// Serves one registration.
pub(super) struct Service {
    pub(super) plugin: Arc<Plugin>,
    /// How many streams are open, once there has been one. They all end when the receiver is dropped.
    pub(super) streams: watch::Sender<Option<usize>>,
}

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream = BoxStream<'static, Result<ListAndWatchResponse, Status>>;

    async fn get_device_plugin_options(
        &self,
        _: Request<Empty>,
    ) -> Result<Response<DevicePluginOptions>, Status> {
        Ok(Response::new(DevicePluginOptions { get_preferred_allocation_available: true }))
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
            let device_ids = preference::advise(&self.plugin, container, deadline).await;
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

impl Plugin {
    /// Records nothing: the kubelet knows who holds what, and never says when a device is free again.
    fn allocate(&self, ids: &[String]) -> Result<ContainerAllocateResponse, Status> {
        let (stock, resource) = (self.stock.borrow(), &self.resource);
        let unit = |id: &String| match stock.get(&id.as_str().into()) {
            None => Err(Status::not_found(format!("{} has no device \"{id:.70}\"", resource.name))),
            Some(Unit { fault: Some(fault), .. }) => {
                Err(Status::failed_precondition(format!("{} {id} is unhealthy: {fault}", resource.name)))
            }
            Some(unit) => Ok(unit),
        };
        let mut units: Vec<&Unit> = ids.iter().map(unit).try_collect()?;
        units.sort_by_key(|unit| &unit.name);
        units.dedup();
        Ok(access(resource, &units))
    }
}

/// What a container needs in order to use `units`.
fn access(resource: &Resource, units: &[&Unit]) -> ContainerAllocateResponse {
    let files = units.iter().flat_map(|unit| unit.files.iter().chain(&unit.helpers)).unique();
    let devices = files.map(|file| format!("/dev/{file}")).map(|path| DeviceSpec {
        container_path: path.clone(),
        host_path: path,
        permissions: resource.permissions.clone(),
    });
    let mounts = resource.mounts.iter().map(|mount| Mount {
        container_path: mount.container_path.clone(),
        host_path: mount.host_path.clone(),
        read_only: mount.read_only,
    });
    let cdi_devices = resource.cdi.iter().cartesian_product(units).map(|(kind, unit)| {
        let name = unit.name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.:".contains(c), "_");
        CdiDevice { name: format!("{kind}={name}") }
    });
    let list = units.iter().map(|unit| resource.selector.spell(&unit.name)).join(",");
    ContainerAllocateResponse {
        envs: resource.env.clone().into_iter().chain([(resource.variable(), list)]).collect(),
        mounts: mounts.collect(),
        devices: devices.collect(),
        cdi_devices: cdi_devices.collect(),
    }
}

/// One `ListAndWatch` stream, which is counted while it lives.
struct Watcher {
    stock: watch::Receiver<Stock>,
    streams: watch::Sender<Option<usize>>,
    sent: Option<ListAndWatchResponse>,
    /// Keeps the connection open while there is no new list to send.
    _busy: Option<Busy>,
}

impl Watcher {
    fn new(service: &Service, busy: Option<Busy>) -> Self {
        service.streams.send_modify(|open| *open.get_or_insert(0) += 1);
        Self {
            stock: service.plugin.stock.clone(),
            streams: service.streams.clone(),
            sent: None,
            _busy: busy,
        }
    }

    /// The next list that differs from the last, or `None` once the registration is over.
    async fn next(&mut self) -> Option<ListAndWatchResponse> {
        loop {
            let list = list(&self.stock.borrow_and_update());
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

impl Drop for Watcher {
    fn drop(&mut self) {
        self.streams.send_modify(|open| *open = open.map(|open| open.saturating_sub(1)));
    }
}

fn list(stock: &Stock) -> ListAndWatchResponse {
    let devices = stock.iter().map(|(id, unit)| {
        let nodes: Vec<_> = unit.nodes.iter().map(|node| NumaNode { id: node.0.into() }).collect();
        Device {
            id: id.as_str().to_owned(),
            health: if unit.fault.is_none() { "Healthy" } else { "Unhealthy" }.to_owned(),
            topology: (!nodes.is_empty()).then_some(TopologyInfo { nodes }),
        }
    });
    ListAndWatchResponse { devices: devices.collect() }
}
