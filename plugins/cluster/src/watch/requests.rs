//! The two requests of the pod watch, and what each of their failures calls for.

use std::time::Duration;

use berth_model::{Manifest, PodEvent};
use http::StatusCode;
use kube::api::WatchParams;
use kube::core::Request;

use super::holdings::{Holdings, MAX_CONTAINERS};
use super::wire::{self, Line};
use crate::Access;
use crate::api::{Cause, PODS, Paging, Reader, Refusal, Server, Version, is_unreachable, within};
use crate::filter::{Filter, Piece};

/// The pods of one node on the API server.
pub(super) struct Pods {
    server: Server,
    selector: String,
}

pub(super) struct List {
    pub(super) version: Version,
    pub(super) pods: Vec<Manifest>,
    /// The events for its mirror pods.
    pub(super) mirrors: Vec<PodEvent>,
    pub(super) holdings: Holdings,
}

/// One line of a watch.
pub(super) struct Change {
    pub(super) version: Option<Version>,
    pub(super) event: Option<PodEvent>,
    /// The size of the line after filtering.
    pub(super) bytes: usize,
}

/// An open watch.
pub(super) struct Changes(Reader);

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("cannot set up access to the API server")]
    Access(#[source] Cause),
    #[error("cannot list the node's pods")]
    List(#[source] Cause),
    /// The same watch can be tried again.
    #[error("cannot watch the node's pods")]
    Watch(#[source] Cause),
    /// The server accepted the watch and then sent an error. The version is still good.
    #[error("the API server ended the watch on the node's pods")]
    Ended(#[source] Cause),
    /// The same watch would fail again, so a new list is needed.
    #[error("cannot follow the watch on the node's pods")]
    Derailed(#[source] Cause),
    /// Routine: the server keeps only a few minutes of history.
    #[error("the API server no longer has the changes since the last list")]
    Expired,
}

/// The server ends each watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 60;
const SILENCE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);

impl Pods {
    /// Reads the credentials. Nothing is sent yet.
    pub(super) async fn on(node: &str, access: &Access) -> Result<Self, Failure> {
        let server = Server::new(access).await.map_err(Failure::Access)?;
        Ok(Self { server, selector: format!("spec.nodeName={node}") })
    }

    pub(super) async fn list(&self, paging: Paging) -> Result<List, Failure> {
        let (mut pods, mut containers, mut holdings) = (Vec::new(), 0, Holdings::default());
        let mut mirrors = Vec::new();
        let listed = self.server.list(PODS, &self.selector, paging, &wire::LIST, |json| {
            let pod = match wire::item(json)? {
                Some(PodEvent::Changed(pod)) => pod,
                mirror => {
                    mirrors.extend(mirror);
                    return Ok(());
                }
            };
            containers += pod.spec.containers.len();
            if containers > MAX_CONTAINERS {
                return Err(format!("the list has over {MAX_CONTAINERS} containers").into());
            }
            holdings.put(&pod.spec, json.len())?;
            pods.push(pod);
            Ok(())
        });
        match listed.await {
            Ok(version) => Ok(List { version, pods, mirrors, holdings }),
            Err(cause) if paging == Paging::Pages && Refusal::code_of(&cause) == Some(StatusCode::GONE) => {
                Err(Failure::Expired)
            }
            Err(cause) => Err(Failure::List(cause)),
        }
    }

    pub(super) async fn watch(&self, since: &str) -> Result<Changes, Failure> {
        let params = WatchParams::default().fields(&self.selector).timeout(WATCH_SECONDS);
        let request =
            Request::new(PODS.path).watch(&params, since).map_err(|error| Failure::Derailed(error.into()))?;
        let body =
            self.server.send(request).await.map_err(|cause| Failure::of_watch(cause, Failure::Watch))?;
        Ok(Changes(body.reader(Filter::new(&wire::EVENT).one_per_line())))
    }
}

impl Changes {
    /// The next version and what changed, or `None` when the server closes the watch in good order.
    pub(super) async fn next(&mut self) -> Result<Option<Change>, Failure> {
        let read = within(SILENCE_TIMEOUT, async { Ok(self.0.next().await) });
        let json = match read.await.map_err(Failure::Watch)? {
            Ok(Some(Piece::Object(json) | Piece::Item(json))) => json,
            Ok(None) => return Ok(None),
            Err(cause) if Reader::is_cut_short(&cause) => return Err(Failure::Watch(cause)),
            Err(cause) => return Err(Failure::Derailed(cause)),
        };
        match wire::line(&json).map_err(|error| Failure::Derailed(error.into()))? {
            Line::Progress { version, event } => Ok(Some(Change { version, event, bytes: json.len() })),
            Line::Error(refusal) => Err(Failure::of_watch(refusal.into(), Failure::Ended)),
        }
    }
}

impl Failure {
    fn of_watch(cause: Cause, otherwise: fn(Cause) -> Self) -> Self {
        match Refusal::code_of(&cause) {
            Some(StatusCode::GONE) => Self::Expired,
            // The answer to a version that the server has not reached, as after a restore from backup.
            Some(StatusCode::GATEWAY_TIMEOUT) => Self::Derailed(cause),
            _ => otherwise(cause),
        }
    }

    /// Whether the server said that it is overloaded.
    pub(super) fn is_throttled(&self) -> bool {
        self.refusal().is_some_and(|refusal| refusal.code == StatusCode::TOO_MANY_REQUESTS)
    }

    /// Whether trying again adds to the server's load. Resuming a watch or finding no server costs next to nothing.
    pub(super) fn is_costly(&self) -> bool {
        match self {
            Self::Access(_) => false,
            Self::List(cause) => !is_unreachable(cause),
            Self::Watch(_) | Self::Ended(_) => self.is_throttled(),
            Self::Derailed(_) | Self::Expired => true,
        }
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        self.refusal()?.retry_after
    }

    fn refusal(&self) -> Option<&Refusal> {
        std::error::Error::source(self)?.downcast_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lists_that_reach_the_server_and_throttled_watches_are_costly() {
        let refusal = |code: u16| Refusal::from_status(format!("{{\"code\":{code}}}").as_bytes()).into();
        let no_server = || kube::Error::Service("connection refused".into()).into();
        for (failure, is_costly) in [
            (Failure::List(no_server()), false),
            (Failure::Watch(no_server()), false),
            (Failure::Watch(refusal(503)), false),
            (Failure::Watch(refusal(429)), true),
            (Failure::Ended(refusal(429)), true),
            (Failure::List(refusal(500)), true),
            (Failure::List("no answer".into()), true),
        ] {
            assert_eq!(failure.is_costly(), is_costly, "{failure:?}");
        }
    }
}
