//! The messages of the daemon's root-only control socket: one line of JSON each way.
//!
//! Both ends are the same binary, so the wire is no promise to anyone.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

/// The socket's name in the state folder.
pub(crate) const SOCKET: &str = "control.sock";

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Status,
    Takeover,
    Handback { kubelet_config: Option<PathBuf> },
    Release,
}

/// What the command is to print, or why it failed.
pub(crate) type Answer = Result<String, String>;

/// Has the daemon whose state is in `dir` carry out a request.
pub(crate) fn ask(dir: &Path, request: &Request) -> anyhow::Result<String> {
    let socket = dir.join(SOCKET);
    let mut stream = std::os::unix::net::UnixStream::connect(&socket).with_context(|| {
        format!("cannot reach berth at {}; run this as root, in berth's running container", socket.display())
    })?;
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    writeln!(stream, "{}", serde_json::to_string(request)?).context("cannot send the request to berth")?;
    let answer: Answer =
        serde_json::from_reader(io::BufReader::new(stream)).context("berth did not answer")?;
    answer.map_err(anyhow::Error::msg)
}
