//! Asking the kubelet what it manages itself.

use std::path::PathBuf;
use std::time::Duration;

use tonic::transport::Endpoint;
use tonic::{Code, Status};

use crate::proto::AllocatableResourcesRequest;
use crate::proto::pod_resources_lister_client::PodResourcesListerClient;

/// The kubelet's pod-resources socket, usually `/var/lib/kubelet/pod-resources/kubelet.sock`.
///
/// Each question has a connection of its own. Questions are rare, and a kubelet that restarts makes a new
/// socket.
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

/// The kubelet gave no answer, which says nothing about its policies.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum AskError {
    #[error("cannot connect to the kubelet at {}", socket.display())]
    Connect { socket: PathBuf, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("the kubelet at {} did not list its allocatable resources", socket.display())]
    Call { socket: PathBuf, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("the kubelet at {} was silent or over its rate limit for {limit:?}", socket.display())]
    Busy { socket: PathBuf, limit: Duration },
}

impl PodResources {
    /// Names the socket, which need not exist yet.
    pub fn new(socket: PathBuf) -> Self {
        Self { socket }
    }

    /// Asks which resources the kubelet pins, taking no longer than `limit`.
    pub async fn kubelet_manages(&self, limit: Duration) -> Result<Managed, AskError> {
        let answer = tokio::time::timeout(limit, self.ask()).await;
        answer.unwrap_or_else(|_| Err(AskError::Busy { socket: self.socket.clone(), limit }))
    }

    async fn ask(&self) -> Result<Managed, AskError> {
        let connect =
            async { Endpoint::from_shared(format!("unix://{}", self.socket.display()))?.connect().await };
        let channel = connect
            .await
            .map_err(|error| AskError::Connect { socket: self.socket.clone(), source: error.into() })?;
        let mut client = PodResourcesListerClient::new(channel);
        loop {
            match client.get_allocatable_resources(AllocatableResourcesRequest {}).await {
                Ok(response) => {
                    let listed = response.into_inner();
                    return Ok(Managed {
                        cpus: !listed.cpu_ids.is_empty(),
                        memory: !listed.memory.is_empty(),
                    });
                }
                Err(status) if is_rate_limit(&status) => tokio::time::sleep(RATE_LIMIT_PAUSE).await,
                Err(status) => {
                    return Err(AskError::Call { socket: self.socket.clone(), source: status.into() });
                }
            }
        }
    }
}

/// All of the kubelet's callers share 100 calls a second, so this leaves room for the others.
const RATE_LIMIT_PAUSE: Duration = Duration::from_millis(25);

fn is_rate_limit(status: &Status) -> bool {
    status.code() == Code::ResourceExhausted
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::testing::FakeKubelet;

    const AMPLE: Duration = Duration::from_secs(60);
    const CPUS: Managed = Managed { cpus: true, memory: false };
    const MEMORY: Managed = Managed { cpus: false, memory: true };

    fn client() -> (TempDir, PodResources) {
        let folder = TempDir::new().unwrap();
        let client = PodResources::new(folder.path().join("kubelet.sock"));
        (folder, client)
    }

    #[tokio::test]
    async fn a_listed_resource_is_a_managed_one() {
        let (_folder, client) = client();
        let kubelet = FakeKubelet::start(&client.socket, CPUS).unwrap();
        for managed in [Managed::default(), CPUS, MEMORY] {
            kubelet.set(managed);
            assert_eq!(client.kubelet_manages(AMPLE).await.unwrap(), managed);
        }
    }

    #[tokio::test]
    async fn a_stopped_kubelet_is_an_error_until_it_returns() {
        let (_folder, client) = client();
        let kubelet = FakeKubelet::start(&client.socket, CPUS).unwrap();
        assert_eq!(client.kubelet_manages(AMPLE).await.unwrap(), CPUS);
        drop(kubelet);
        assert!(matches!(client.kubelet_manages(AMPLE).await, Err(AskError::Connect { .. })));
        let _kubelet = FakeKubelet::start(&client.socket, MEMORY).unwrap();
        assert_eq!(client.kubelet_manages(AMPLE).await.unwrap(), MEMORY);
    }

    #[tokio::test]
    async fn the_rate_limit_is_waited_out() {
        let (_folder, client) = client();
        let kubelet = FakeKubelet::start(&client.socket, CPUS).unwrap();
        kubelet.reject_next(3);
        assert_eq!(client.kubelet_manages(AMPLE).await.unwrap(), CPUS);
    }

    #[tokio::test]
    async fn a_kubelet_that_never_answers_is_given_up_on() {
        let (_folder, client) = client();
        let _silent = tokio::net::UnixListener::bind(&client.socket).unwrap();
        let answer = client.kubelet_manages(Duration::from_millis(10)).await;
        assert!(matches!(answer, Err(AskError::Busy { .. })));
    }
}
