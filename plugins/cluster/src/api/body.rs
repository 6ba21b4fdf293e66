//! Reading an answer a little at a time.

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;

use super::{Cause, quietly};
use crate::filter::{Filter, Keep, Piece};

/// The most that is filtered before other tasks get a turn. The same thread answers the container runtime.
const TURN_BYTES: usize = 64 << 10;

/// How much is read of an error, or of an answer whose content does not matter.
const START_BYTES: usize = 16 << 10;

/// The most that a single object or watch event may take. etcd stores 1.5 MiB by default.
const MAX_OBJECT_BYTES: usize = 64 << 20;

pub(crate) struct Body(kube::client::Body);

/// A body behind a filter.
pub(crate) struct Reader {
    body: Body,
    filter: Filter,
    unread: Bytes,
    max_bytes: usize,
    /// The bytes consumed since the last top-level object ended.
    object_bytes: usize,
    turn_bytes: usize,
    total_bytes: usize,
}

/// The connection failed or closed inside the body.
#[derive(Debug, thiserror::Error)]
#[error("the answer was cut short")]
struct CutShort(#[source] Option<kube::Error>);

impl Body {
    pub(super) fn new(body: kube::client::Body) -> Self {
        Self(body)
    }

    /// As much of the start as can be read. The rest is dropped with the connection.
    pub(crate) async fn start(mut self) -> Vec<u8> {
        let mut start = Vec::new();
        while start.len() < START_BYTES
            && let Ok(Some(chunk)) = self.chunk().await
        {
            start.extend(chunk.iter().take(START_BYTES - start.len()));
        }
        start
    }

    /// Parses these fields of the body's one object. It is read to its end, so that the connection can be used again.
    pub(crate) async fn object<T: DeserializeOwned>(self, fields: &'static Keep) -> Result<T, Cause> {
        let mut reader = self.reader(Filter::new(fields));
        let (Piece::Object(json) | Piece::Item(json)) = reader.require().await?;
        reader.next().await?;
        Ok(serde_json::from_slice(&json)?)
    }

    pub(crate) fn reader(self, filter: Filter) -> Reader {
        let unread = Bytes::new();
        Reader {
            body: self,
            filter,
            unread,
            max_bytes: MAX_OBJECT_BYTES,
            object_bytes: 0,
            turn_bytes: 0,
            total_bytes: 0,
        }
    }

    async fn chunk(&mut self) -> Result<Option<Bytes>, CutShort> {
        let frame = quietly(self.0.frame()).await.transpose().map_err(|error| CutShort(Some(error)))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

impl Reader {
    /// Replaces the limit on what the server may send for one top-level object.
    pub(super) fn with_max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    pub(super) fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    /// The next piece, or `None` if the body ends between objects.
    pub(crate) async fn next(&mut self) -> Result<Option<Piece>, Cause> {
        loop {
            if self.turn_bytes == TURN_BYTES {
                self.turn_bytes = 0;
                tokio::task::yield_now().await;
            }
            if self.unread.is_empty() {
                match self.body.chunk().await? {
                    Some(chunk) => self.unread = chunk,
                    None if self.filter.is_between_objects() => return Ok(None),
                    None => return Err(CutShort(None).into()),
                }
            }
            let offered = self.unread.len().min(TURN_BYTES - self.turn_bytes);
            let mut input = &self.unread[..offered];
            let piece = self.filter.feed(&mut input)?;
            let consumed = offered - input.len();
            self.unread.advance(consumed);
            self.turn_bytes += consumed;
            self.object_bytes += consumed;
            self.total_bytes = self.total_bytes.saturating_add(consumed);
            if self.object_bytes > self.max_bytes {
                return Err(format!("the answer is over the limit of {} MiB", self.max_bytes >> 20).into());
            }
            if matches!(piece, Some(Piece::Object(_))) {
                self.object_bytes = 0;
            }
            if piece.is_some() {
                return Ok(piece);
            }
        }
    }

    /// The next piece of a body that must have one.
    pub(super) async fn require(&mut self) -> Result<Piece, Cause> {
        self.next().await?.ok_or_else(|| CutShort(None).into())
    }

    /// Whether a failure of [`next`](Self::next) came from the connection, and not from the content.
    pub(crate) fn is_cut_short(cause: &Cause) -> bool {
        cause.is::<CutShort>()
    }
}
