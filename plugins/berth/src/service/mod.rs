//! What the commands that run until they are stopped have in common: the log, the probes and the signals.

mod health;
pub(crate) mod logging;
mod signals;
mod snapshots;

use std::process::ExitCode;

use tracing::error;

pub(crate) use self::health::Health;
pub(crate) use self::signals::Signals;
pub(crate) use self::snapshots::Snapshots;
use crate::executor::block_on;

/// Runs `service` on this thread. A failure goes through the log, so that its line too is in the log's format.
pub(crate) fn run(service: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    block_on(service)
        .flatten()
        .inspect_err(|error| error!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
