//! Asking the kubelet what it manages itself, and who holds which devices.

use std::path::PathBuf;
use std::time::Duration;

use berth_managers::{DeviceListing, Devices};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};

use super::convert;
use super::proto::pod_resources_lister_client::PodResourcesListerClient;
use super::proto::{
    AllocatableResourcesRequest, AllocatableResourcesResponse, ListPodResourcesRequest,
    ListPodResourcesResponse,
};

/// All of the kubelet's callers share 100 calls a second, so this leaves room for the others.
const RATE_LIMIT_PAUSE: Duration = Duration::from_millis(25);

/// Plugins that count memory as devices make answers far above gRPC's default of 4 MiB.
const MAX_ANSWER_BYTES: usize = 16 << 20;

/// The kubelet's pod-resources socket, usually `/var/lib/kubelet/pod-resources/kubelet.sock`.
///
/// Each question takes no longer than its `timeout`, and has a connection of its own: questions are rare, and a
/// kubelet that restarts makes a new socket.
#[derive(Clone, Debug)]
pub struct PodResources {
    socket: PathBuf,
}

/// The resources for which the kubelet's own static policy is on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Managed {
    /// Its CPU manager pins containers.
    pub cpus: bool,
    /// Its memory manager does.
    pub memory: bool,
}

/// The kubelet gave no answer.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum AskError {
    #[error("cannot connect to the kubelet at {}", socket.display())]
    Connect { socket: PathBuf, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("the kubelet at {} did not list its resources", socket.display())]
    Call { socket: PathBuf, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("the kubelet at {} was silent or over its rate limit for {limit:?}", socket.display())]
    Busy { socket: PathBuf, limit: Duration },
}

type Client = PodResourcesListerClient<Channel>;

impl PodResources {
    /// Names the socket, which need not exist yet.
    pub fn new(socket: PathBuf) -> Self {
        Self { socket }
    }

    /// Which resources the kubelet pins.
    pub async fn kubelet_manages(&self, timeout: Duration) -> Result<Managed, AskError> {
        let listed = self.allocatable(timeout).await?;
        Ok(Managed { cpus: !listed.cpu_ids.is_empty(), memory: !listed.memory.is_empty() })
    }

    /// The healthy devices of all plugins, held or not.
    pub async fn allocatable_devices(&self, timeout: Duration) -> Result<Devices, AskError> {
        Ok(convert::devices(&self.allocatable(timeout).await?.devices))
    }

    /// Who holds which devices.
    pub async fn held_devices(&self, timeout: Duration) -> Result<DeviceListing, AskError> {
        Ok(convert::listing(&self.list(timeout).await?.pod_resources))
    }

    pub(super) async fn allocatable(
        &self,
        timeout: Duration,
    ) -> Result<AllocatableResourcesResponse, AskError> {
        let call = |mut client: Client| async move {
            client.get_allocatable_resources(AllocatableResourcesRequest {}).await
        };
        self.ask(timeout, call).await
    }

    pub(super) async fn list(&self, timeout: Duration) -> Result<ListPodResourcesResponse, AskError> {
        self.ask(timeout, |mut client: Client| async move { client.list(ListPodResourcesRequest {}).await })
            .await
    }

    async fn ask<T, F>(&self, timeout: Duration, call: impl Fn(Client) -> F) -> Result<T, AskError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let socket = || self.socket.clone();
        let attempts = async {
            let connect =
                async { Endpoint::from_shared(format!("unix://{}", self.socket.display()))?.connect().await };
            let channel = connect
                .await
                .map_err(|error| AskError::Connect { socket: socket(), source: error.into() })?;
            let client = Client::new(channel).max_decoding_message_size(MAX_ANSWER_BYTES);
            loop {
                match call(client.clone()).await {
                    Ok(response) => return Ok(response.into_inner()),
                    Err(status) if status.code() == Code::ResourceExhausted => {}
                    Err(status) => return Err(AskError::Call { socket: socket(), source: status.into() }),
                }
                tokio::time::sleep(RATE_LIMIT_PAUSE).await;
            }
        };
        let answer = tokio::time::timeout(timeout, attempts).await;
        answer.unwrap_or_else(|_| Err(AskError::Busy { socket: socket(), limit: timeout }))
    }
}
