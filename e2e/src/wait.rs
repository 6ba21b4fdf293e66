//! Polling. Nothing in the harness sleeps for a guessed time.

use std::fmt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

/// Long enough for a boot on a busy host. Only a failing run waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
const INTERVAL: Duration = Duration::from_millis(400);

/// Context that makes an error end a wait at once.
#[derive(Debug)]
pub(crate) struct Hopeless;

impl fmt::Display for Hopeless {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("waiting will not help")
    }
}

/// Repeats `attempt` until it succeeds. A timeout carries the last attempt's error.
pub(crate) fn until<T>(goal: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if error.is::<Hopeless>() || start.elapsed() > PATIENCE => {
                let waited = start.elapsed().as_secs();
                return Err(error.context(format!("gave up after {waited} s of waiting until {goal}")));
            }
            Err(_) => sleep(INTERVAL),
        }
    }
}

/// Runs a slow step, saying what it is and then how long it took.
pub(crate) fn step<T>(what: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    eprint!("{what} ... ");
    let start = Instant::now();
    let result = work();
    eprintln!("{} ({} s)", if result.is_ok() { "done" } else { "failed" }, start.elapsed().as_secs());
    result
}

#[cfg(test)]
mod tests {
    use anyhow::{Context, anyhow, ensure};

    use super::*;

    #[test]
    fn an_ordinary_error_is_retried() {
        let mut attempts = 0;
        let result = until("the second attempt", || {
            attempts += 1;
            ensure!(attempts == 2);
            Ok(attempts)
        });
        assert_eq!(result.unwrap(), 2);
    }

    #[test]
    fn a_hopeless_error_ends_the_wait_and_keeps_its_cause() {
        let result = until::<()>("QEMU answers", || Err(anyhow!("no such disk")).context(Hopeless));
        assert_eq!(
            format!("{:#}", result.unwrap_err()),
            "gave up after 0 s of waiting until QEMU answers: waiting will not help: no such disk"
        );
    }
}
