//! Reaching the API server, and the two requests that the pod watch makes of it.

use std::error::Error;
use std::path::PathBuf;
use std::pin::Pin;
use std::time::Duration;

use futures::{AsyncBufRead, AsyncBufReadExt};
use kube::api::{ListParams, WatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Config};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use crate::wire::{self, Line, Version};
use crate::{WatchEvent, WatchedPod};

/// How to find the API server and prove who is asking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// By the environment and the service account of the pod that berth runs in.
    InCluster,
    /// By the current context of this kubeconfig file.
    Kubeconfig(PathBuf),
}

/// One node's pods on the API server.
pub(crate) struct Pods {
    client: Client,
    selector: String,
}

/// An open watch.
pub(crate) struct Changes(Pin<Box<dyn AsyncBufRead + Send>>);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("cannot set up access to the API server")]
    Access(#[source] Cause),
    #[error("cannot list the node's pods")]
    List(#[source] Cause),
    /// The same watch can be tried again.
    #[error("cannot watch the node's pods")]
    Watch(#[source] Cause),
    /// The same watch would fail again, so it takes a new list.
    #[error("cannot follow the watch on the node's pods")]
    Derailed(#[source] Cause),
    /// Routine: the server keeps only a few minutes of history.
    #[error("the API server no longer has the changes since the last list")]
    Expired,
}

pub(crate) type Cause = Box<dyn Error + Send + Sync>;

impl Pods {
    /// Reads the credentials. Nothing is sent yet.
    pub(crate) async fn on(node: &str, access: &Access) -> Result<Self, ApiError> {
        let client = client(access).await.map_err(ApiError::Access)?;
        Ok(Self { client, selector: format!("spec.nodeName={node}") })
    }

    /// Naming no version makes this a consistent read: it has every pod that was bound before it was asked for.
    pub(crate) async fn list(&self) -> Result<(Version, Vec<WatchedPod>), ApiError> {
        let list = async {
            let request = Request::new(PODS).list(&ListParams::default().fields(&self.selector))?;
            Ok(self.client.request_text(request).await?)
        };
        let text = quietly(REQUEST_LIMIT, list).await.map_err(ApiError::List)?;
        wire::list(&text).map_err(|error| ApiError::List(error.into()))
    }

    pub(crate) async fn watch(&self, since: &str) -> Result<Changes, ApiError> {
        let open = async {
            let params = WatchParams::default().fields(&self.selector).timeout(WATCH_SECONDS);
            Ok(self.client.request_stream(Request::new(PODS).watch(&params, since)?).await?)
        };
        match quietly(REQUEST_LIMIT, open).await {
            Ok(body) => Ok(Changes(Box::pin(body))),
            Err(cause) => Err(match cause.downcast_ref() {
                Some(kube::Error::Api(status)) if status.code == GONE => ApiError::Expired,
                Some(kube::Error::Api(status)) if status.code == AHEAD_OF_SERVER => ApiError::Derailed(cause),
                _ => ApiError::Watch(cause),
            }),
        }
    }
}

impl Changes {
    /// The next version and what it changed, or `None` when the server closes the watch in good order.
    pub(crate) async fn next(&mut self) -> Result<Option<(Version, Option<WatchEvent>)>, ApiError> {
        let mut text = String::new();
        let read = async { Ok(self.0.read_line(&mut text).await?) };
        if quietly(SILENCE_LIMIT, read).await.map_err(ApiError::Watch)? == 0 {
            return Ok(None);
        }
        match wire::line(&text).map_err(|error| ApiError::Derailed(error.into()))? {
            Line::Progress { version, event } => Ok(Some((version, event))),
            Line::Error(status) if status.code == GONE => Err(ApiError::Expired),
            Line::Error(status) => Err(ApiError::Derailed(status.message.into())),
        }
    }
}

pub(crate) const PODS: &str = "/api/v1/pods";
const GONE: u16 = 410;

/// The answer to a version that the server has not reached, as after a restore from backup.
const AHEAD_OF_SERVER: u16 = 504;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
pub(crate) const REQUEST_LIMIT: Duration = Duration::from_secs(30);

/// The server ends each watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 60;
const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);

pub(crate) async fn client(access: &Access) -> Result<Client, Cause> {
    let mut config = match access {
        Access::InCluster => Config::incluster()?,
        Access::Kubeconfig(path) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default())
                .await?
        }
    };
    config.connect_timeout = Some(CONNECT_LIMIT);
    // kube's own retries would hide an outage from the caller.
    config.default_retry = false;
    // A node reaches its API server directly, and this build of kube fails if it finds HTTPS_PROXY set.
    config.proxy_url = None;
    Ok(Client::try_from(config)?)
}

/// Bounds a request, and mutes kube, which would log an error for every attempt of an outage.
pub(crate) async fn quietly<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, Cause>>,
) -> Result<T, Cause> {
    let answer = tokio::time::timeout(limit, request.with_subscriber(Dispatch::none())).await;
    answer.map_err(|_| format!("no answer in {limit:?}"))?
}
