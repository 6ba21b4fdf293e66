//! The extender's HTTP server, and its bounds.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_server::{Connection, Limits};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Extender;

/// Each binding under way has a connection. The scheduler closes an idle one after 90 seconds, and must be the first
/// to, since it does not repeat a call.
const LIMITS: Limits = Limits::new(512, Duration::from_secs(120), None).with_grace(Duration::from_secs(1));

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_BINDING_BYTES: usize = 4 << 10;

/// The largest pod, and the longest names of 5,000 nodes.
const MAX_QUESTION_BYTES: usize = 4 << 20;

/// A scheduler asks one at a time.
static QUESTIONS: Semaphore = Semaphore::const_new(4);

const BODY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Filter,
    Prioritize,
    Bind,
    Preempt,
}

const VERBS: [(&str, Verb); 4] = [
    ("filter", Verb::Filter),
    ("prioritize", Verb::Prioritize),
    ("bind", Verb::Bind),
    ("preempt", Verb::Preempt),
];

pub(super) async fn serve(listener: TcpListener, extender: Arc<Extender>) {
    berth_server::serve(listener, LIMITS, |stream, connection| {
        converse(stream, connection, extender.clone())
    })
    .await;
}

async fn converse(stream: TcpStream, connection: Connection, extender: Arc<Extender>) {
    let service = service_fn(|request| async {
        let (status, body) = match answer(request, &connection, &extender).await {
            Ok(json) => (StatusCode::OK, json),
            Err((status, why)) => (status, (why + "\n").into_bytes()),
        };
        let mut response = Response::new(Full::new(Bytes::from(body)));
        *response.status_mut() = status;
        Ok::<_, Infallible>(response)
    });
    // A failure is the client's concern.
    let _ = stream.set_nodelay(true);
    let _ = http1::Builder::new()
        .max_header_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

async fn answer(
    request: Request<Incoming>,
    connection: &Connection,
    extender: &Extender,
) -> Result<Vec<u8>, (StatusCode, String)> {
    let is_it = |(name, _): &(&str, Verb)| {
        request.method() == Method::POST && request.uri().path().strip_prefix('/') == Some(name)
    };
    let (name, verb) = VERBS.into_iter().find(is_it).ok_or_else(|| {
        (StatusCode::NOT_FOUND, "POST to /filter, /prioritize, /bind or /preempt".to_owned())
    })?;
    let began = Instant::now();
    let (limit, _turn) = match verb {
        Verb::Bind => (MAX_BINDING_BYTES, None),
        _ => (MAX_QUESTION_BYTES, QUESTIONS.acquire().await.ok()),
    };
    let body = match timeout(BODY_TIMEOUT, Limited::new(request.into_body(), limit).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            return Err((StatusCode::PAYLOAD_TOO_LARGE, format!("the request is over {} KiB", limit >> 10)));
        }
        _ => return Err((StatusCode::REQUEST_TIMEOUT, "the request did not arrive whole".into())),
    };
    let _busy = connection.busy();
    let answer = match verb {
        Verb::Filter => extender.filter(&body).await,
        Verb::Prioritize => extender.prioritize(&body),
        Verb::Bind => extender.bind(&body).await,
        Verb::Preempt => extender.preempt(&body).await,
    };
    extender.metrics.time(name, began.elapsed());
    answer.map_err(|why| (StatusCode::BAD_REQUEST, why))
}
