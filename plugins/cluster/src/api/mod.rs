//! Requests to the API server, with a bound on the time and memory that any answer can take.
//!
//! kube only connects and authenticates. Its `Api` and `runtime::watcher` hold each page of a list, each line
//! of a watch and each error body whole, whatever the size, and drop the `Retry-After` header.

mod body;
mod connection;
mod list;
mod refusal;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

pub(crate) use self::body::{Body, Reader};
pub(crate) use self::connection::Connection;
pub(crate) use self::list::{Collection, Limits, MAX_KEPT_BYTES, MAX_PODS, PODS, Paging, list_keeping};
pub(crate) use self::refusal::Refusal;

/// How to find the API server and prove who is asking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// By the environment and the service account of the pod that berth runs in.
    InCluster,
    /// By the current context of this kubeconfig file.
    Kubeconfig(PathBuf),
}

pub(crate) type Cause = Box<dyn Error + Send + Sync>;

/// A point in the API server's history, from which a watch can go on.
pub(crate) type Version = String;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Server(Client);

impl Server {
    /// Reads the credentials. Nothing is sent yet.
    pub(crate) async fn new(access: &Access) -> Result<Self, Cause> {
        // Files and credential plugins can hang, and each that does keeps its thread.
        static THREADS: Semaphore = Semaphore::const_new(4);
        let (access, runtime) = (access.clone(), Handle::current());
        within(REQUEST_TIMEOUT, async {
            let thread = THREADS.acquire().await?;
            spawn_blocking(move || {
                let _thread = thread;
                runtime.block_on(Self::read(&access))
            })
            .await?
        })
        .await
    }

    async fn read(access: &Access) -> Result<Self, Cause> {
        match access {
            Access::InCluster => Self::with(Config::incluster()?).await,
            Access::Kubeconfig(path) => Self::as_kubectl(Some(path), None).await,
        }
    }

    /// Finds the kubeconfig as kubectl does.
    pub(crate) async fn as_kubectl(file: Option<&Path>, context: Option<String>) -> Result<Self, Cause> {
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let config = match file {
            Some(path) => {
                quietly(Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options)).await?
            }
            None => quietly(Config::from_kubeconfig(&options)).await?,
        };
        Self::with(config).await
    }

    async fn with(mut config: Config) -> Result<Self, Cause> {
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // kube's own retries would hide an outage from the caller.
        config.default_retry = false;
        // A node reaches its API server directly, and this build of kube fails if it finds HTTPS_PROXY set.
        config.proxy_url = None;
        Ok(Self(quietly(async { Client::try_from(config) }).await?))
    }

    /// Returns the unread body of a successful answer. Any other answer fails with a [`Refusal`].
    pub(crate) async fn send(&self, request: http::Request<Vec<u8>>) -> Result<Body, Cause> {
        let exchange = async {
            let (head, body) = quietly(self.0.send(request.map(Into::into))).await?.into_parts();
            let body = Body::new(body);
            if head.status.is_success() {
                Ok(body)
            } else {
                Err(Refusal::new(&head, &body.start().await).into())
            }
        };
        within(REQUEST_TIMEOUT, exchange).await
    }
}

/// Whether a request failed on the way, before the server had begun to answer.
pub(crate) fn is_unreachable(cause: &Cause) -> bool {
    cause.is::<kube::Error>()
}

pub(crate) async fn within<T>(
    timeout: Duration,
    request: impl Future<Output = Result<T, Cause>>,
) -> Result<T, Cause> {
    tokio::time::timeout(timeout, request).await.map_err(|_| format!("no answer in {timeout:?}"))?
}

/// Mutes kube, which would log an error for every attempt of an outage.
fn quietly<F: Future>(future: F) -> impl Future<Output = F::Output> {
    future.with_subscriber(Dispatch::none())
}
