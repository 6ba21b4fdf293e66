//! The root-only socket over which commands reach the daemon: one line of JSON each way.
//!
//! Both ends are the same binary, so the wire is no promise to anyone.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tracing::debug;

const SOCKET: &str = "control.sock";
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const ANSWER_LIMIT: Duration = Duration::from_secs(60);

/// Running out of descriptors fails every `accept` at once, and must not become a busy loop.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Status,
    Takeover,
    Handback { kubelet_config: Option<PathBuf> },
    Release,
}

/// What the command is to print, or why it failed.
type Answer = Result<String, String>;

/// A request on its way to the dispatcher.
pub(super) struct Call {
    pub(super) request: Request,
    pub(super) reply: oneshot::Sender<anyhow::Result<String>>,
}

/// Has the daemon whose state is in `dir` carry out a request.
pub(crate) fn ask(dir: &Path, request: &Request) -> anyhow::Result<String> {
    let socket = dir.join(SOCKET);
    let mut stream = std::os::unix::net::UnixStream::connect(&socket).with_context(|| {
        format!("cannot reach berth at {}; run this as root, in berth's running container", socket.display())
    })?;
    stream.set_read_timeout(Some(ANSWER_LIMIT))?;
    writeln!(stream, "{}", serde_json::to_string(request)?).context("cannot send the request to berth")?;
    let answer: Answer =
        serde_json::from_reader(io::BufReader::new(stream)).context("berth did not answer")?;
    answer.map_err(anyhow::Error::msg)
}

/// Listens in `dir`, whose lock the caller holds.
pub(super) fn serve(dir: &Path) -> anyhow::Result<mpsc::Receiver<Call>> {
    let socket = dir.join(SOCKET);
    let listener = listen(&socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
    let (calls, inbox) = mpsc::channel(4);
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let calls = calls.clone();
            tokio::spawn(async move {
                answer(stream, calls).await.map_err(|error| debug!("a command failed: {error:#}"))
            });
        }
    });
    Ok(inbox)
}

fn listen(socket: &Path) -> io::Result<UnixListener> {
    match fs::remove_file(socket) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let listener = UnixListener::bind(socket)?;
    fs::set_permissions(socket, Permissions::from_mode(0o600))?;
    Ok(listener)
}

async fn answer(mut stream: UnixStream, calls: mpsc::Sender<Call>) -> anyhow::Result<()> {
    let mut line = String::new();
    BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_line(&mut line).await?;
    let answer: Answer = match serde_json::from_str(&line) {
        Ok(request) => {
            let (reply, outcome) = oneshot::channel();
            calls.send(Call { request, reply }).await.ok().context("berth is stopping")?;
            outcome.await?.map_err(|error| format!("{error:#}"))
        }
        Err(_) => Err("the daemon does not know this request; use the berth that is in its container".into()),
    };
    Ok(stream.write_all(&serde_json::to_vec(&answer)?).await?)
}
