//! What the commands that run until they are stopped have in common: the log, the probes and the signals.

mod health;
pub(crate) mod logging;
mod signals;
mod snapshots;

use std::process::ExitCode;

use anyhow::Context;
use tracing::error;

pub(crate) use self::health::Health;
pub(crate) use self::signals::Signals;
pub(crate) use self::snapshots::Snapshots;

/// Runs `service` on this thread. A failure goes through the log, so that its line too is in the log's format.
pub(crate) fn run(service: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    block_on(service)
        .inspect_err(|error| error!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn block_on(service: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let outcome = runtime.block_on(service);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
