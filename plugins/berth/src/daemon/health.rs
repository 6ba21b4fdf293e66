//! The HTTP endpoints: the kubelet's probes, and metrics.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tracing::debug;

/// What the probes are told.
#[derive(Clone, Default)]
pub(super) struct Health {
    synchronized: Arc<AtomicBool>,
}

impl Health {
    /// Serves on the engine's own thread, so that an answer from `/healthz` shows that it is not stuck.
    pub(super) async fn serve(address: SocketAddr, registry: Registry) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener =
            listener.with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
        debug!("serving probes on {}", listener.local_addr()?);
        let health = Self::default();
        let routes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
        let routes = routes.route("/metrics", get(metrics).with_state(Arc::new(Mutex::new(registry))));
        tokio::spawn(axum::serve(listener, routes.with_state(health.clone())).into_future());
        Ok(health)
    }

    pub(super) fn is_synchronized(&self) -> bool {
        self.synchronized.load(Ordering::Relaxed)
    }

    pub(super) fn set_synchronized(&self, synchronized: bool) {
        self.synchronized.store(synchronized, Ordering::Relaxed);
    }
}

/// Written on another thread, since with many containers that takes longer than a reply to the runtime should wait.
async fn metrics(State(registry): State<Arc<Mutex<Registry>>>) -> Response {
    // One scrape at a time, so that many cannot take as many threads.
    let registry = registry.lock_owned().await;
    let write = move || {
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text)
    };
    match tokio::task::spawn_blocking(write).await {
        Ok(Ok(text)) => ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn ready(State(health): State<Health>) -> (StatusCode, &'static str) {
    if health.is_synchronized() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not synchronized with the container runtime; is NRI enabled?\n")
    }
}
