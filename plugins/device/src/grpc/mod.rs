//! Serves a gRPC service within bounds. tonic's own server keeps its connections to itself, so none could be closed
//! for a newcomer.

mod authority;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use berth_server::{Connection, Listener};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite, duplex, join};
use tokio::net::UnixStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service;

/// An idle client is sent a GOAWAY, after which it connects anew for its next call, and is cut off a little later.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(25);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The time for a call to get its turn and to send its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// The open calls of one connection. Clients count on this many until they have been told otherwise.
const MAX_STREAMS: u32 = 100;

const MAX_HEADER_BYTES: u32 = 8 << 10;

/// The most bytes that a connection may send ahead of what has been read.
const WINDOW_BYTES: u32 = 256 << 10;

/// The bounds that differ between sockets. The first two are those of [`berth_server::Limits`].
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) connections: usize,
    pub(crate) max_wait: Option<Duration>,
    /// How many of a connection's calls hold a request or an answer in memory. The rest wait their turn.
    pub(crate) active_calls: usize,
    pub(crate) request_bytes: usize,
}

/// A service as tonic generates it, whose requests are not streams.
pub(crate) trait Grpc:
    Service<Request<Full<Bytes>>, Response = Response<Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> Grpc for S where
    S: Service<Request<Full<Bytes>>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// Serves until dropped. Each request has its [`Connection`] as an extension, for a stream to keep it busy.
pub(crate) async fn serve(
    listener: impl Listener<Stream = UnixStream>,
    limits: Limits,
    service: impl Grpc,
) -> Infallible {
    let bounds = berth_server::Limits::new(limits.connections, IDLE_TIMEOUT, limits.max_wait);
    berth_server::serve(listener, bounds, |stream, connection| {
        let turns = Arc::new(Semaphore::new(limits.active_calls));
        Client { service: service.clone(), connection, turns, request_bytes: limits.request_bytes }
            .serve(stream)
    })
    .await
}

/// The server's side of one connection.
#[derive(Clone)]
struct Client<S> {
    service: S,
    connection: Connection,
    turns: Arc<Semaphore>,
    request_bytes: usize,
}

impl<S: Grpc> Client<S> {
    async fn serve(self, mut stream: UnixStream) {
        let ((from_client, to_client), (relayed, requests)) =
            (stream.split(), duplex(authority::MAX_FRAME_BYTES));
        let mut conversation = pin!(self.converse(join(requests, to_client)));
        tokio::select! {
            () = &mut conversation => return,
            _ = authority::relay(from_client, relayed) => {}
        }
        conversation.await;
    }

    async fn converse(self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let connection = self.connection.clone();
        let calls = service_fn(move |request| self.clone().answer(request));
        let mut http = pin!(
            http2::Builder::new(TokioExecutor::new())
                .max_concurrent_streams(MAX_STREAMS)
                .max_header_list_size(MAX_HEADER_BYTES)
                .initial_connection_window_size(WINDOW_BYTES)
                .serve_connection(TokioIo::new(stream), calls)
        );
        // How a connection ended is its client's concern.
        tokio::select! {
            _ = &mut http => return,
            () = connection.idle_for(GOAWAY_TIMEOUT) => http.as_mut().graceful_shutdown(),
        }
        let _ = http.await;
    }

    async fn answer(mut self, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let (mut head, body) = request.into_parts();
        let (turn, body) = match timeout(REQUEST_TIMEOUT, receive(body, self.turns, self.request_bytes)).await
        {
            Ok(Ok((turn, body))) => (Arc::new(turn), body),
            Ok(Err(error)) => {
                return Ok(
                    Status::resource_exhausted(format!("cannot read the request: {error}")).into_http()
                );
            }
            Err(_) => return Ok(Status::deadline_exceeded("the request was not read in time").into_http()),
        };
        let _busy = self.connection.busy();
        head.extensions.insert(self.connection);
        // A generated service is always ready.
        let response = self.service.call(Request::from_parts(head, Full::new(body))).await?;
        let hold = move |bytes| Bytes::from_owner(Unsent { bytes, _turn: turn.clone() });
        Ok(response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold)))))
    }
}

async fn receive(
    body: Incoming,
    turns: Arc<Semaphore>,
    max_bytes: usize,
) -> Result<(OwnedSemaphorePermit, Bytes), tonic::codegen::StdError> {
    let turn = turns.acquire_owned().await?;
    Ok((turn, Limited::new(body, max_bytes).collect().await?.to_bytes()))
}

/// Part of an answer. Its call keeps its turn until the client has read it, so unread answers cannot pile up.
struct Unsent {
    bytes: Bytes,
    _turn: Arc<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
