//! The daemon's end of the control socket.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tracing::debug;

use crate::api::control::{Answer, Request, SOCKET};

const MAX_REQUEST_BYTES: u64 = 16 << 10;

/// Running out of descriptors fails every `accept` at once, and must not become a busy loop.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A request on its way to the dispatcher.
pub(super) struct Call {
    pub(super) request: Request,
    pub(super) reply: oneshot::Sender<anyhow::Result<String>>,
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
