//! The daemon's end of the control socket.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use berth_server::{Connection, FolderMode, KeptSocket, Limits};
use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tracing::debug;

use super::snapshots::Snapshots;
use crate::api::control::{Answer, Request, SOCKET};

/// A command that is being carried out is never cut off for a newcomer: a takeover must get its report.
const LIMITS: Limits = Limits::new(32, Duration::from_secs(10), None);

const MAX_REQUEST_BYTES: u64 = 16 << 10;

/// Each status costs two calls to the kubelet, whose rate limit admission draws on too.
const STATUS_PAUSE: Duration = Duration::from_millis(50);

/// A request on its way to the task that owns the state.
pub(super) struct Call {
    pub(super) request: Request,
    pub(super) reply: oneshot::Sender<anyhow::Result<String>>,
}

/// Listens in `dir`, whose lock the caller holds.
pub(super) fn serve(dir: &Path) -> anyhow::Result<mpsc::Receiver<Call>> {
    let socket = dir.join(SOCKET);
    let listener = KeptSocket::bind(&socket, FolderMode::Unchanged)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    let (calls, inbox) = mpsc::channel(4);
    let status_calls = calls.clone();
    let statuses = Snapshots::start(STATUS_PAUSE, move || call(status_calls.clone(), Request::Status));
    tokio::spawn(berth_server::serve(listener, LIMITS, move |stream, connection| {
        let answered = answer(stream, connection, calls.clone(), statuses.clone());
        async { answered.await.unwrap_or_else(|error| debug!("a command failed: {error:#}")) }
    }));
    Ok(inbox)
}

async fn answer(
    mut stream: UnixStream,
    connection: Connection,
    calls: mpsc::Sender<Call>,
    statuses: Snapshots,
) -> anyhow::Result<()> {
    let mut line = Vec::new();
    BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_until(b'\n', &mut line).await?;
    let busy = connection.busy();
    let answer = match serde_json::from_slice(&line) {
        Ok(Request::Status) => statuses.get().await,
        Ok(request) => call(calls, request).await.map(Bytes::from),
        Err(_) => {
            let refusal = "the daemon does not know this request; use the berth that is in its container";
            Some(serde_json::to_vec(&Answer::Err(refusal.into()))?.into())
        }
    };
    drop(busy);
    Ok(stream.write_all(&answer.context("berth is stopping")?).await?)
}

/// The encoded [`Answer`], or `None` if berth is stopping.
async fn call(calls: mpsc::Sender<Call>, request: Request) -> Option<Vec<u8>> {
    let (reply, outcome) = oneshot::channel();
    calls.send(Call { request, reply }).await.ok()?;
    let answer: Answer = outcome.await.ok()?.map_err(|error| format!("{error:#}"));
    serde_json::to_vec(&answer).ok()
}
