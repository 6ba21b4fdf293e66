//! The messages of the daemon's root-only control socket: one line of JSON each way.
//!
//! Both ends are the same binary, so the wire is no promise to anyone.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::status::Report;
use crate::escape;

/// The socket's name in the state folder.
pub(crate) const SOCKET: &str = "control.sock";

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ATTEMPTS: u32 = 3;

/// The only line break that an error keeps. What follows is indented, and cannot pass for a message of its own.
const LIST_ITEM: &str = "\n  ";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Status,
    Takeover,
    Handback { kubelet_config: Option<PathBuf> },
    Release,
}

/// What the command is to print, or why it failed.
pub(crate) type Answer = Result<String, String>;

/// Has the daemon whose state is in `dir` carry out a request. The answer to `Status` is JSON. Any other, and an
/// error, is text that is safe to print.
pub(crate) fn ask(dir: &Path, request: &Request) -> anyhow::Result<String> {
    let stream = send(&dir.join(SOCKET), &(serde_json::to_string(request)? + "\n"))?;
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    let answer: Answer =
        serde_json::from_reader(io::BufReader::new(stream)).context("berth did not answer")?;
    match answer {
        Ok(json) if matches!(request, Request::Status) => Ok(json),
        Ok(report) => Ok(report.split('\n').map(escape::text).join("\n")),
        Err(error) => Err(anyhow::Error::msg(error.split(LIST_ITEM).map(escape::text).join(LIST_ITEM))),
    }
}

/// The status of the daemon whose state is in `dir`.
pub(crate) fn status(dir: &Path) -> anyhow::Result<Report> {
    serde_json::from_str(&ask(dir, &Request::Status)?)
        .context("cannot read the answer; use the berth in the daemon's container")
}

fn send(socket: &Path, line: &str) -> anyhow::Result<UnixStream> {
    let mut attempts = 1;
    loop {
        let mut stream = UnixStream::connect(socket).with_context(|| {
            format!(
                "cannot reach berth at {}; run this as root, in berth's running container",
                socket.display()
            )
        })?;
        match stream.write_all(line.as_bytes()) {
            // A crowded daemon closes a connection that is slow to speak, and has then carried out nothing.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe && attempts < MAX_ATTEMPTS => {
                attempts += 1
            }
            sent => return sent.map(|()| stream).context("cannot send the request to berth"),
        }
    }
}
