//! The daemon's end of the control socket.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use berth_device::PodResources;
use berth_engine::Command;
use berth_server::{Connection, FolderMode, KeptSocket, Limits};
use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, mpsc, oneshot};
use tracing::debug;

use super::devices;
use super::handover::{CommandAsk, is_kubelet_stopped};
use super::status::StatusAsk;
use crate::api::control::{Answer, Request, SOCKET};
use crate::service::Snapshots;

/// A command that is being carried out is never cut off for a newcomer: a takeover must get its report.
const LIMITS: Limits = Limits::new(32, Duration::from_secs(10), None);

const MAX_REQUEST_BYTES: u64 = 16 << 10;

/// Each status costs two calls to the kubelet, whose rate limit admission draws on too.
const STATUS_PAUSE: Duration = Duration::from_millis(50);

/// The way to the task that owns the state. What the kubelet has to add is looked up before, outside that task.
#[derive(Clone)]
pub(super) struct Daemon {
    pub(super) kubelet: PodResources,
    /// Locked for as long as a command is under way.
    pub(super) commands: Arc<Mutex<mpsc::Sender<CommandAsk>>>,
    pub(super) statuses: mpsc::Sender<StatusAsk>,
}

/// Listens in `dir`, whose lock the caller holds.
pub(super) fn serve(dir: &Path, daemon: Daemon) -> anyhow::Result<()> {
    let socket = dir.join(SOCKET);
    let listener = KeptSocket::bind(&socket, FolderMode::Unchanged)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    let asked = daemon.clone();
    let statuses = Snapshots::start(STATUS_PAUSE, move || asked.clone().call(Request::Status));
    tokio::spawn(berth_server::serve(listener, LIMITS, move |stream, connection| {
        let answered = answer(stream, connection, daemon.clone(), statuses.clone());
        async { answered.await.unwrap_or_else(|error| debug!("a command failed: {error:#}")) }
    }));
    Ok(())
}

async fn answer(
    mut stream: UnixStream,
    connection: Connection,
    daemon: Daemon,
    statuses: Snapshots,
) -> anyhow::Result<()> {
    let mut line = Vec::new();
    BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_until(b'\n', &mut line).await?;
    let busy = connection.busy();
    let answer = match serde_json::from_slice(&line) {
        Ok(Request::Status) => statuses.get().await,
        Ok(request) => daemon.call(request).await.map(Bytes::from),
        Err(_) => {
            let refusal = "the daemon does not know this request; use the berth that is in its container";
            Some(serde_json::to_vec(&Answer::Err(refusal.into()))?.into())
        }
    };
    drop(busy);
    Ok(stream.write_all(&answer.context("berth is stopping")?).await?)
}

impl Daemon {
    /// The encoded [`Answer`], or `None` if berth is stopping.
    async fn call(self, request: Request) -> Option<Vec<u8>> {
        let is_stopped = is_kubelet_stopped(&self.kubelet);
        let outcome = match request {
            Request::Status => self.status().await,
            Request::Release => self.command(async { Command::Release }).await,
            Request::Takeover => {
                self.command(async { Command::Takeover { is_kubelet_stopped: is_stopped.await } }).await
            }
            Request::Handback { kubelet_config } => {
                self.command(async {
                    Command::Handback { is_kubelet_stopped: is_stopped.await, kubelet_config }
                })
                .await
            }
        };
        serde_json::to_vec::<Answer>(&outcome?.map_err(|error| format!("{error:#}"))).ok()
    }

    async fn status(&self) -> Option<anyhow::Result<String>> {
        let (reply, report) = oneshot::channel();
        self.statuses
            .send(StatusAsk { inventory: devices::inventory(&self.kubelet).await, reply })
            .await
            .ok()?;
        Some(serde_json::to_string(&report.await.ok()?).context("cannot write the status"))
    }

    /// `command` is made only once its turn has come, so that what it says of the kubelet is fresh.
    async fn command(&self, command: impl Future<Output = Command>) -> Option<anyhow::Result<String>> {
        let (reply, outcome) = oneshot::channel();
        let commands = self.commands.lock().await;
        commands.send(CommandAsk { command: command.await, reply }).await.ok()?;
        outcome.await.ok()
    }
}
