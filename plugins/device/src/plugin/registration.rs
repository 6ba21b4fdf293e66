//! Keeps one resource registered. The kubelet never calls back by itself, so starting over is the normal path.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use berth_managers::{ResourceName, describe};
use berth_server::Socket;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, Endpoint};

use super::proto::RegisterRequest;
use super::proto::device_plugin_server::DevicePluginServer;
use super::proto::registration_client::RegistrationClient;
use super::service::{Plugin, Service};
use crate::grpc;
use crate::resource::shortened;

pub(super) const KUBELET_SOCKET: &str = "kubelet.sock";

/// The kubelet allows itself 10 s to dial back.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);

/// A socket's path holds 107 bytes. This leaves room for the kubelet's folder, or for a longer one.
const MAX_STEM: usize = 48;

const LIMITS: grpc::Limits = grpc::Limits {
    connections: 4,
    // The kubelet's connection is always busy with its stream, and must never be closed for a newcomer.
    max_wait: None,
    active_calls: 8,
    // A request may name every id of a resource twice.
    request_bytes: 2 << 20,
};

/// Registers again and again, and never returns.
pub(super) async fn maintain(plugin: Arc<impl Plugin>, folder: &Path, tick: Duration) {
    let mut logged = String::new();
    loop {
        let (failure, pause) = match register(&plugin, folder, tick).await {
            Ok(end) => {
                tracing::info!("{}: registering again, since {end}", plugin.name());
                (String::new(), tick)
            }
            // The kubelet logs each refusal.
            Err(failure @ Failure::Refused(_)) => (describe(&failure), 5 * tick),
            Err(failure) => (describe(&failure), tick),
        };
        if !failure.is_empty() && failure != logged {
            tracing::warn!("{}: {failure}; trying again", plugin.name());
        }
        logged = failure;
        // The kubelet tracks plugins by resource, so an old stream that ends late disconnects the new
        // registration. The old one has been ended by now, and this gives the kubelet time to notice.
        sleep(pause).await;
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("cannot connect to the kubelet at {}", socket.display())]
    Connect { socket: PathBuf, source: tonic::transport::Error },
    #[error("cannot listen at {}", socket.display())]
    Listen { socket: PathBuf, source: io::Error },
    #[error("the kubelet did not accept the registration: {}", .0.message())]
    Refused(tonic::Status),
    #[error("the kubelet did not ask for the devices within {HANDSHAKE_TIMEOUT:?}")]
    Silent,
}

/// Serves one registration, and says why it ended. Its socket and streams end with it.
async fn register(plugin: &Arc<impl Plugin>, folder: &Path, tick: Duration) -> Result<&'static str, Failure> {
    // The kubelet clears the folder before it listens, so a socket made after this is safe from it.
    let mut kubelet = connect(folder.join(KUBELET_SOCKET)).await?;
    let name = plugin.name();
    let endpoint = socket_name(name);
    let socket = folder.join(&endpoint);
    let mut bound = Bound(None, Handle::current());
    let socket = bound.at(socket.clone()).await.map_err(|source| Failure::Listen { socket, source })?;

    let (streams, mut open) = watch::channel(None);
    let service = DevicePluginServer::new(Service { plugin: plugin.clone(), streams });
    let server = grpc::serve(socket, LIMITS, service);
    let watched = async {
        let handshake = async {
            let resource_name = name.as_str().to_owned();
            let request = RegisterRequest { version: "v1beta1".into(), endpoint, resource_name };
            kubelet.register(request).await.map_err(Failure::Refused)?;
            open.wait_for(Option::is_some).await.map(drop).map_err(|_| Failure::Silent)
        };
        timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(|_| Failure::Silent)??;
        tracing::info!("{name}: registered with the kubelet");
        // This is also how a kubelet that stops or restarts shows.
        open.wait_for(|&open| open == Some(0)).await.ok();
        Ok("the kubelet closed its stream")
    };
    let deleted = async {
        while socket.is_in_place() {
            sleep(tick).await;
        }
    };
    tokio::select! {
        end = watched => end,
        () = deleted => Ok("its socket was deleted"),
        never = server => match never {},
    }
}

/// A socket whose file is made and removed on another thread, since either can wait for a slow disk.
struct Bound(Option<Socket>, Handle);

impl Bound {
    async fn at(&mut self, path: PathBuf) -> io::Result<&Socket> {
        Ok(self.0.insert(self.1.spawn_blocking(move || Socket::bind(&path)).await??))
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        let socket = self.0.take();
        self.1.spawn_blocking(move || drop(socket));
    }
}

/// No domain has a `_`, so no two resources have the same socket.
fn socket_name(resource: &ResourceName) -> String {
    format!("berth-{}.sock", shortened(&resource.as_str().replace('/', "_"), MAX_STEM))
}

async fn connect(socket: PathBuf) -> Result<RegistrationClient<Channel>, Failure> {
    let address = format!("unix://{}", socket.display());
    let channel = async { Endpoint::from_shared(address)?.connect().await };
    channel.await.map(RegistrationClient::new).map_err(|source| Failure::Connect { socket, source })
}
