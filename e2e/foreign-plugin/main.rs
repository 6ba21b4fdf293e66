//! A device plugin that knows nothing of berth, for the suites to run in the guest.
//!
//! Its devices are imaginary. It gives no advice and puts nothing in a container, so only the
//! kubelet can tell who holds one.

mod api {
    #![allow(unreachable_pub, reason = "generated")]
    tonic::include_proto!("v1beta1");
}

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use clap::Parser;
use tokio::net::UnixListener;
use tonic::codegen::BoxStream;
use tonic::codegen::tokio_stream::wrappers::UnixListenerStream;
use tonic::codegen::tokio_stream::{StreamExt, once, pending};
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response, Status};

use crate::api::device_plugin_server::{DevicePlugin, DevicePluginServer};
use crate::api::registration_client::RegistrationClient;
use crate::api::{
    AllocateRequest, AllocateResponse, Device, Empty, ListAndWatchResponse, NumaNode, RegisterRequest,
    TopologyInfo,
};

/// Offers imaginary devices to the kubelet.
#[derive(Parser)]
struct Cli {
    /// The folder of the kubelet's socket.
    #[arg(long, default_value = "/var/lib/kubelet/device-plugins")]
    folder: PathBuf,
    /// The extended resource's name.
    resource: String,
    /// The NUMA node of each device.
    #[arg(required = true)]
    nodes: Vec<i64>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Cli { folder, resource, nodes } = Cli::parse();
    let socket = folder.join(socket_name(&resource));
    let listener = listen(&socket).with_context(|| format!("cannot listen on {}", socket.display()))?;

    let service = DevicePluginServer::new(Plugin::new(&nodes));
    let serve = Server::builder().serve_with_incoming(service, UnixListenerStream::new(listener));
    // The kubelet calls back before it answers the registration.
    tokio::try_join!(
        async { serve.await.with_context(|| format!("cannot serve {}", socket.display())) },
        async { register(&folder, &resource).await.with_context(|| format!("cannot register {resource}")) },
    )?;
    Ok(())
}

fn socket_name(resource: &str) -> String {
    format!("{}.sock", resource.replace('/', "_"))
}

/// Takes the place of any socket that an earlier run left.
fn listen(socket: &Path) -> io::Result<UnixListener> {
    if socket.exists() {
        fs::remove_file(socket)?;
    }
    UnixListener::bind(socket)
}

async fn register(folder: &Path, resource: &str) -> Result<()> {
    let kubelet = Endpoint::from_shared(format!("unix://{}/kubelet.sock", folder.display()))?;
    let request = RegisterRequest {
        version: "v1beta1".into(),
        endpoint: socket_name(resource),
        resource_name: resource.into(),
    };
    RegistrationClient::new(kubelet.connect().await?).register(request).await?;
    Ok(())
}

struct Plugin {
    devices: Vec<Device>,
}

impl Plugin {
    fn new(nodes: &[i64]) -> Self {
        let devices = nodes.iter().enumerate().map(|(index, &node)| Device {
            id: format!("device-{index}"),
            health: "Healthy".into(),
            topology: Some(TopologyInfo { nodes: vec![NumaNode { id: node }] }),
        });
        Self { devices: devices.collect() }
    }
}

#[tonic::async_trait]
impl DevicePlugin for Plugin {
    type ListAndWatchStream = BoxStream<ListAndWatchResponse>;

    async fn get_device_plugin_options(&self, _: Request<Empty>) -> Result<Response<Empty>, Status> {
        Ok(Response::new(Empty {}))
    }

    async fn list_and_watch(&self, _: Request<Empty>) -> Result<Response<Self::ListAndWatchStream>, Status> {
        let list = ListAndWatchResponse { devices: self.devices.clone() };
        // If the stream ended, the kubelet would take every device for unhealthy.
        Ok(Response::new(Box::pin(once(Ok(list)).chain(pending()))))
    }

    async fn allocate(
        &self,
        request: Request<AllocateRequest>,
    ) -> Result<Response<AllocateResponse>, Status> {
        let containers = request.get_ref().container_requests.len();
        Ok(Response::new(AllocateResponse { container_responses: vec![Empty {}; containers] }))
    }
}
