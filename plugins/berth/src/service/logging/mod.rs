//! The daemon's log. A caller only formats its line and queues it, so no state of standard error can hold it up.

mod line;
mod queue;

use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;
use std::{panic, thread};

use prometheus_client::registry::Registry;
use tracing::{Level, error};

use self::queue::Queue;
use crate::args::Format;

/// How long an exit waits for the last lines to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: LazyLock<Queue> = LazyLock::new(Queue::default);

#[derive(Debug, clap::Args)]
pub(crate) struct LogArgs {
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "BERTH_LOG_LEVEL", default_value = "info")]
    log_level: Level,
    /// The form of each line
    #[arg(long, value_name = "FORMAT", env = "BERTH_LOG_FORMAT", default_value = "text")]
    log_format: Format,
}

/// Waits briefly for the queued lines to be written, when dropped.
#[must_use]
pub(crate) struct FlushGuard;

impl LogArgs {
    /// Sends the log, and any panic's message, to standard error.
    pub(crate) fn start(&self) -> FlushGuard {
        if let Err(error) = thread::Builder::new().name("log".into()).spawn(|| QUEUE.write_to(io::stderr())) {
            let _ = writeln!(io::stderr(), "cannot start the thread that logs, so there is no log: {error}");
        }
        let format = self.log_format;
        let log = tracing_subscriber::fmt()
            .with_max_level(self.log_level)
            .with_target(false)
            .with_writer(move || EventWriter(format));
        match format {
            Format::Text => log.init(),
            Format::Json => {
                log.json().flatten_event(true).with_current_span(false).with_span_list(false).init()
            }
        }
        // The default hook would hang on a stalled stream, and keep a broken daemon from ending.
        panic::set_hook(Box::new(|panic| {
            error!("{panic}");
            QUEUE.flush(FLUSH_TIMEOUT);
        }));
        FlushGuard
    }
}

impl Drop for FlushGuard {
    fn drop(&mut self) {
        QUEUE.flush(FLUSH_TIMEOUT);
    }
}

pub(crate) fn register(registry: &mut Registry) {
    let help = "Log lines that standard error refused or was too slow for";
    registry.register("berth_log_lines_lost", help, QUEUE.lost.clone());
}

/// Takes each event from the subscriber, which hands it over in a single write.
struct EventWriter(Format);

impl Write for EventWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        QUEUE.push(line::from_event(&String::from_utf8_lossy(event), self.0));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
