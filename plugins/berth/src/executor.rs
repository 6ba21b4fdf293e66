//! The async runtime, which has one thread.

use anyhow::Context;

/// Runs `work` to its end. A name lookup or the like that it leaves hanging does not hold up the exit.
pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the async runtime")?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(outcome)
}
