//! The endpoints for the kubelet's probes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tracing::debug;

/// What the probes are told.
#[derive(Clone, Default)]
pub(super) struct Health {
    synchronized: Arc<AtomicBool>,
}

impl Health {
    /// Serves on the engine's own thread, so that an answer from `/healthz` shows that it is not stuck.
    pub(super) async fn serve(address: SocketAddr) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener =
            listener.with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
        debug!("serving probes on {}", listener.local_addr()?);
        let health = Self::default();
        let routes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
        tokio::spawn(axum::serve(listener, routes.with_state(health.clone())).into_future());
        Ok(health)
    }

    pub(super) fn set_synchronized(&self, synchronized: bool) {
        self.synchronized.store(synchronized, Ordering::Relaxed);
    }
}

async fn ready(State(health): State<Health>) -> (StatusCode, &'static str) {
    if health.synchronized.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not synchronized with the container runtime; is NRI enabled?\n")
    }
}
