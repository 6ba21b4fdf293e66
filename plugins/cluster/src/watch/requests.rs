//! The two requests of a watch, and what each of their failures calls for.

use std::time::Duration;

use http::StatusCode;
use kube::api::WatchParams;
use kube::core::Request;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Access;
use crate::api::{Cause, Collection, Paging, Reader, Refusal, Server, Version, is_unreachable, within};
use crate::filter::{Filter, Keep, Piece};

/// Which objects to read, and which of their fields.
pub(crate) struct Query {
    /// What the log calls one of them.
    pub(crate) noun: &'static str,
    pub(crate) collection: Collection,
    pub(crate) selector: String,
    /// What to keep of a list, and of a line of a watch.
    pub(crate) fields: &'static (Keep, Keep),
}

/// Those objects on the API server.
pub(super) struct Source<'a> {
    server: Server,
    query: &'a Query,
}

/// One line of a watch. A bookmark has no object.
pub(super) struct Change {
    pub(super) version: Option<Version>,
    pub(super) object: Option<Vec<u8>>,
    pub(super) is_deleted: bool,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(rename = "type")]
    kind: Kind,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Kind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Deserialize)]
struct Versioned {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: Option<Version>,
}

/// An open watch.
pub(super) struct Changes(Reader);

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("cannot set up access to the API server")]
    Access(#[source] Cause),
    #[error("the list failed")]
    List(#[source] Cause),
    /// The same watch can be tried again.
    #[error("the watch failed")]
    Watch(#[source] Cause),
    /// The server accepted the watch and then sent an error. The version is still good.
    #[error("the API server ended the watch")]
    Ended(#[source] Cause),
    /// The same watch would fail again, so a new list is needed.
    #[error("cannot follow the watch")]
    Derailed(#[source] Cause),
    /// Routine: the server keeps only a few minutes of history.
    #[error("the API server no longer has the changes since the last list")]
    Expired,
}

/// The server ends each watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 60;
const SILENCE_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);

impl<'a> Source<'a> {
    /// Reads the credentials. Nothing is sent yet.
    pub(super) async fn new(query: &'a Query, access: &Access) -> Result<Self, Failure> {
        Ok(Self { server: Server::new(access).await.map_err(Failure::Access)?, query })
    }

    pub(super) async fn list(
        &self,
        paging: Paging,
        each: impl FnMut(&[u8]) -> Result<(), Cause>,
    ) -> Result<Version, Failure> {
        let Query { collection, selector, fields, .. } = self.query;
        match self.server.list(*collection, selector, paging, &fields.0, each).await {
            Ok(version) => Ok(version),
            Err(cause) if paging == Paging::Pages && Refusal::code_of(&cause) == Some(StatusCode::GONE) => {
                Err(Failure::Expired)
            }
            Err(cause) => Err(Failure::List(cause)),
        }
    }

    pub(super) async fn watch(&self, since: &str) -> Result<Changes, Failure> {
        let params = WatchParams::default().fields(&self.query.selector).timeout(WATCH_SECONDS);
        let request = Request::new(self.query.collection.path)
            .watch(&params, since)
            .map_err(|error| Failure::Derailed(error.into()))?;
        let body =
            self.server.send(request).await.map_err(|cause| Failure::of_watch(cause, Failure::Watch))?;
        Ok(Changes(body.reader(Filter::new(&self.query.fields.1).one_per_line())))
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
        let derailed = |error: serde_json::Error| Failure::Derailed(error.into());
        let Envelope { kind, object } = serde_json::from_slice(&json).map_err(derailed)?;
        let object = object.get().as_bytes();
        if kind == Kind::Error {
            return Err(Failure::of_watch(Refusal::from_status(object).into(), Failure::Ended));
        }
        let Versioned { metadata } = serde_json::from_slice(object).map_err(derailed)?;
        let object = (kind != Kind::Bookmark).then(|| object.to_vec());
        Ok(Some(Change { version: metadata.resource_version, object, is_deleted: kind == Kind::Deleted }))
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
