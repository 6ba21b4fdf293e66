//! A stand-in for the kubelet's side of the device-plugin API.

use std::fs;
use std::path::{Path, PathBuf};

use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tonic::codegen::tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Response, Status, Streaming};

use crate::plugin::proto::device_plugin_client::DevicePluginClient;
use crate::plugin::proto::registration_server::{Registration, RegistrationServer};
use crate::plugin::proto::*;
use crate::plugin::registration::KUBELET_SOCKET;

pub(super) struct Kubelet {
    links: mpsc::UnboundedReceiver<Link>,
    _server: JoinSet<Result<(), tonic::transport::Error>>,
}

/// The kubelet's connection to one plugin.
pub(super) struct Link {
    pub(super) resource: String,
    pub(super) socket: PathBuf,
    pub(super) client: DevicePluginClient<Channel>,
    pub(super) lists: Streaming<ListAndWatchResponse>,
}

impl Kubelet {
    /// Deletes every socket in `folder`, as a starting kubelet does, and listens.
    pub(super) fn start(folder: &Path) -> Self {
        fs::create_dir_all(folder).unwrap();
        for entry in fs::read_dir(folder).unwrap() {
            fs::remove_file(entry.unwrap().path()).unwrap();
        }
        let connections = UnixListenerStream::new(UnixListener::bind(folder.join(KUBELET_SOCKET)).unwrap());
        let (registered, links) = mpsc::unbounded_channel();
        let service = RegistrationServer::new(Registrar { folder: folder.into(), registered });
        let mut server = JoinSet::new();
        server.spawn(Server::builder().serve_with_incoming(service, connections));
        Self { links, _server: server }
    }

    pub(super) async fn registration(&mut self) -> Link {
        self.links.recv().await.unwrap()
    }
}

impl Link {
    /// The next list, with each device as `ID HEALTH NODES`.
    pub(super) async fn list(&mut self) -> Vec<String> {
        let line = |Device { id, health, topology }| {
            let nodes = topology.map(|topology| Vec::from_iter(topology.nodes.iter().map(|node| node.id)));
            format!("{id} {health} {}", nodes.map_or("unknown".into(), |nodes| format!("{nodes:?}")))
        };
        self.lists.message().await.unwrap().unwrap().devices.into_iter().map(line).collect()
    }

    pub(super) async fn allocate(&mut self, ids: &[&str]) -> Result<ContainerAllocateResponse, Status> {
        let container_requests = vec![ContainerAllocateRequest { device_ids: owned(ids) }];
        let response = self.client.allocate(AllocateRequest { container_requests }).await?;
        Ok(response.into_inner().container_responses.remove(0))
    }

    pub(super) async fn prefer(&mut self, available: &[&str], required: &[&str], count: i32) -> Vec<String> {
        let container_requests = vec![ContainerPreferredAllocationRequest {
            available_device_ids: owned(available),
            must_include_device_ids: owned(required),
            allocation_size: count,
        }];
        let response =
            self.client.get_preferred_allocation(PreferredAllocationRequest { container_requests });
        response.await.unwrap().into_inner().container_responses.remove(0).device_ids
    }
}

fn owned(ids: &[&str]) -> Vec<String> {
    ids.iter().map(|&id| id.to_owned()).collect()
}

struct Registrar {
    folder: PathBuf,
    registered: mpsc::UnboundedSender<Link>,
}

#[tonic::async_trait]
impl Registration for Registrar {
    /// Dials back before it answers, as the kubelet does.
    async fn register(&self, request: Request<RegisterRequest>) -> Result<Response<Empty>, Status> {
        let RegisterRequest { version, endpoint, resource_name: resource } = request.into_inner();
        assert_eq!(version, "v1beta1");
        let socket = self.folder.join(endpoint);
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap();
        let mut client = DevicePluginClient::new(endpoint.connect_lazy());
        let advises =
            client.get_device_plugin_options(Empty {}).await?.get_ref().get_preferred_allocation_available;
        assert_eq!(advises, resource != berth_managers::Token::RESOURCE);
        let lists = client.list_and_watch(Empty {}).await?.into_inner();
        let link = Link { resource, socket, client, lists };
        self.registered.send(link).map_err(|_| Status::unavailable("stopped"))?;
        Ok(Response::new(Empty {}))
    }
}
