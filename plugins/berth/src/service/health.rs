//! The HTTP endpoints: the kubelet's probes, and metrics.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use berth_server::{Connection, Limits};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tracing::debug;

use super::snapshots::Snapshots;

/// The longest wait is for a probe behind scrapes that are all slow to be written. The short grace lets a probe
/// through a full backlog of silent clients within a second.
const LIMITS: Limits = Limits::new(64, Duration::from_secs(10), Some(Duration::from_millis(500)))
    .with_grace(Duration::from_millis(10));

const MAX_HEAD_BYTES: usize = 16 << 10;

/// A crowd waits here in order of arrival, and costs no descriptors. A client that finds it full tries again later.
const BACKLOG: u32 = 4096;

/// The kernel's buffers count against berth's memory limit, and would grow to megabytes for each connection.
const SOCKET_BUFFER_BYTES: u32 = 64 << 10;

const SCRAPE_PAUSE: Duration = Duration::from_millis(10);

/// What the probes are told.
#[derive(Clone)]
pub(crate) struct Health {
    synchronized: Arc<AtomicBool>,
    /// What `/readyz` says until then.
    not_ready: &'static str,
}

impl Health {
    /// Serves on the thread that does the work, so that an answer from `/healthz` shows that it is not stuck.
    pub(crate) fn serve(
        address: SocketAddr,
        registry: Registry,
        not_ready: &'static str,
    ) -> anyhow::Result<Self> {
        let listener = listen(address)
            .with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
        debug!("serving probes on {}", listener.local_addr()?);
        let registry = Arc::new(registry);
        let scrapes = Snapshots::start(SCRAPE_PAUSE, move || scrape(registry.clone()));
        let health = Self { synchronized: Arc::default(), not_ready };
        let routes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
        let routes = routes.route("/metrics", get(metrics).with_state(scrapes)).with_state(health.clone());
        let handle = move |stream, connection| answer(stream, connection, routes.clone());
        tokio::spawn(berth_server::serve(listener, LIMITS, handle));
        Ok(health)
    }

    fn is_synchronized(&self) -> bool {
        self.synchronized.load(Ordering::Relaxed)
    }

    pub(crate) fn set_synchronized(&self, synchronized: bool) {
        self.synchronized.store(synchronized, Ordering::Relaxed);
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Answers one request, whose body is never read.
async fn answer(stream: TcpStream, connection: Connection, routes: Router) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|request| {
        let (busy, response) = (connection.busy(), routes.call(request));
        async move {
            let _busy = busy;
            response.await
        }
    });
    let mut http = http1::Builder::new();
    // Vectored writes send from the shared snapshot. Without them hyper copies the body for each connection.
    http.keep_alive(false).max_buf_size(MAX_HEAD_BYTES).max_header_size(MAX_HEAD_BYTES).writev(true);
    // A bad request is its client's concern, and logging it would let anyone fill the log.
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}

/// Written on another thread, since with many containers that takes longer than a reply to the runtime should wait.
async fn scrape(registry: Arc<Registry>) -> Option<Vec<u8>> {
    let write = move || {
        let mut text = String::new();
        encode(&mut text, &registry).ok().map(|()| text.into_bytes())
    };
    tokio::task::spawn_blocking(write).await.ok()?
}

async fn metrics(State(scrapes): State<Snapshots>) -> Response {
    match scrapes.get().await {
        Some(text) => ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        None => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn ready(State(health): State<Health>) -> (StatusCode, &'static str) {
    if health.is_synchronized() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, health.not_ready)
    }
}
