//! Prints a text again whenever it changes.

use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Context;
use tokio::io::Interest;
use tokio::net::unix::pipe::Sender;

const INTERVAL: Duration = Duration::from_secs(1);

/// Returns when the reader has gone away, or `frame` fails.
pub(super) fn follow(frame: impl Fn() -> anyhow::Result<String>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut stdout = io::stdout().lock();
    let mut shown = String::new();
    loop {
        let next = frame()?;
        if next != shown {
            match stdout.write_all(next.as_bytes()).and_then(|()| stdout.flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                outcome => outcome.context("cannot write to standard output")?,
            }
            shown = next;
        }
        if runtime.block_on(async { tokio::time::timeout(INTERVAL, reader_left()).await }).is_ok() {
            return Ok(());
        }
    }
}

/// On a quiet node there may never be another write to fail, but a pipe without a reader polls as an error.
async fn reader_left() {
    // The checked constructor would make standard output non-blocking.
    match io::stdout().as_fd().try_clone_to_owned().and_then(Sender::from_owned_fd_unchecked) {
        Ok(pipe) => drop(pipe.ready(Interest::ERROR).await),
        // A file cannot be polled, and has no reader to lose.
        Err(_) => std::future::pending().await,
    }
}
