//! A stand-in for the kubelet's pod-resources socket.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use tokio::net::UnixListener;
use tokio::task::AbortHandle;
use tonic::codegen::tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use crate::Managed;
use crate::proto::pod_resources_lister_server::{PodResourcesLister, PodResourcesListerServer};
use crate::proto::{AllocatableResourcesRequest, AllocatableResourcesResponse, ContainerMemory};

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
        let service = Service(Arc::new(Mutex::new(Script { managed, rejections: 0 })));
        let serve = Server::builder()
            .serve_with_incoming(PodResourcesListerServer::new(service.clone()), connections);
        Ok(Self { socket: socket.into(), service, server: tokio::spawn(serve).abort_handle() })
    }

    /// Changes the answer to later calls.
    pub fn set(&self, managed: Managed) {
        self.service.script().managed = managed;
    }

    /// Makes the next calls hit the rate limit.
    pub fn reject_next(&self, calls: usize) {
        self.service.script().rejections = calls;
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

struct Script {
    managed: Managed,
    rejections: usize,
}

impl Service {
    fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[tonic::async_trait]
impl PodResourcesLister for Service {
    async fn get_allocatable_resources(
        &self,
        _: Request<AllocatableResourcesRequest>,
    ) -> Result<Response<AllocatableResourcesResponse>, Status> {
        let mut script = self.script();
        if script.rejections > 0 {
            script.rejections -= 1;
            return Err(Status::resource_exhausted("rejected by rate limit"));
        }
        let memory = ContainerMemory { memory_type: "memory".into(), size: 1 << 30 };
        Ok(Response::new(AllocatableResourcesResponse {
            cpu_ids: if script.managed.cpus { vec![1, 2, 3] } else { vec![] },
            memory: if script.managed.memory { vec![memory] } else { vec![] },
        }))
    }
}
