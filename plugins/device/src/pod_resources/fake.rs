//! A stand-in for the kubelet's pod-resources socket.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use berth_managers::{DeviceListing, Devices, MemoryKind, PodDevices, PodName};
use tokio::net::UnixListener;
use tokio::task::AbortHandle;
use tonic::codegen::tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::proto::pod_resources_lister_server::{PodResourcesLister, PodResourcesListerServer};
use super::proto::{
    AllocatableResourcesRequest, AllocatableResourcesResponse, ContainerDevices, ContainerResources,
    GetPodResourcesRequest, GetPodResourcesResponse, ListPodResourcesRequest, ListPodResourcesResponse,
    PodResources,
};
use super::{Managed, convert};

/// Serves the pod-resources API until it is dropped, and then removes its socket.
pub struct FakeKubelet {
    socket: PathBuf,
    service: Service,
    server: AbortHandle,
}

impl FakeKubelet {
    /// Listens at `socket`, on the current tokio runtime, as a kubelet that pins what `managed` says.
    pub fn start(socket: &Path, managed: Managed) -> io::Result<Self> {
        let connections = UnixListenerStream::new(UnixListener::bind(socket)?);
        let service = Service(Arc::new(Mutex::new(Script { managed, ..Script::default() })));
        let serve = Server::builder()
            .serve_with_incoming(PodResourcesListerServer::new(service.clone()), connections);
        Ok(Self { socket: socket.into(), service, server: tokio::spawn(serve).abort_handle() })
    }

    /// Changes the answer to later calls.
    pub fn set(&self, managed: Managed) {
        self.service.script().managed = managed;
    }

    /// Lists a pod from now on. Its devices are allocatable too.
    pub fn admit(&self, pod: PodName, devices: PodDevices) {
        self.service.script().listing.insert(pod, devices);
    }

    /// Makes the next calls hit the rate limit.
    pub fn reject_next(&self, calls: usize) {
        self.service.script().rejections = calls;
    }

    /// How many calls it has answered.
    pub fn calls(&self) -> usize {
        self.service.script().calls
    }
}

impl Drop for FakeKubelet {
    fn drop(&mut self) {
        self.server.abort();
        // The test may have removed the whole folder already.
        let _ = fs::remove_file(&self.socket);
    }
}

#[derive(Clone)]
struct Service(Arc<Mutex<Script>>);

#[derive(Default)]
struct Script {
    managed: Managed,
    listing: DeviceListing,
    rejections: usize,
    calls: usize,
}

impl Service {
    fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer<T>(&self, answer: impl FnOnce(&Script) -> T) -> Result<Response<T>, Status> {
        let mut script = self.script();
        if script.rejections > 0 {
            script.rejections -= 1;
            return Err(Status::resource_exhausted("rejected by rate limit"));
        }
        script.calls += 1;
        Ok(Response::new(answer(&script)))
    }
}

#[tonic::async_trait]
impl PodResourcesLister for Service {
    async fn list(
        &self,
        _: Request<ListPodResourcesRequest>,
    ) -> Result<Response<ListPodResourcesResponse>, Status> {
        let pod = |(pod, containers): (&PodName, &PodDevices)| PodResources {
            name: pod.name.clone(),
            namespace: pod.namespace.clone(),
            containers: containers
                .iter()
                .map(|(name, devices)| ContainerResources {
                    name: name.as_str().into(),
                    devices: items(devices),
                    ..Default::default()
                })
                .collect(),
            ..Default::default()
        };
        self.answer(|script| ListPodResourcesResponse {
            pod_resources: script.listing.iter().map(pod).collect(),
        })
    }

    async fn get(
        &self,
        _: Request<GetPodResourcesRequest>,
    ) -> Result<Response<GetPodResourcesResponse>, Status> {
        Err(Status::unimplemented("kubelets before 1.34 have this off"))
    }

    async fn get_allocatable_resources(
        &self,
        _: Request<AllocatableResourcesRequest>,
    ) -> Result<Response<AllocatableResourcesResponse>, Status> {
        self.answer(|script| AllocatableResourcesResponse {
            devices: script.listing.values().flat_map(PodDevices::values).flat_map(items).collect(),
            cpu_ids: if script.managed.cpus { vec![1, 2, 3] } else { vec![] },
            memory: script
                .managed
                .memory
                .then(|| convert::block(MemoryKind::Ordinary, 1 << 30, []))
                .into_iter()
                .collect(),
        })
    }
}

/// One item for each device and node, as the kubelet has them.
fn items(devices: &Devices) -> Vec<ContainerDevices> {
    let mut items = Vec::new();
    for (resource, device) in
        devices.iter().flat_map(|(resource, all)| all.iter().map(move |device| (resource, device)))
    {
        let places = device.nodes.iter().map(|node| Some(convert::topology([node])));
        items.extend(places.chain(device.nodes.is_empty().then_some(None)).map(|topology| {
            ContainerDevices {
                resource_name: resource.as_str().into(),
                device_ids: vec![device.id.as_str().into()],
                topology,
            }
        }));
    }
    items
}
