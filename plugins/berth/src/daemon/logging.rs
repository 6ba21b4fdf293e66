//! The daemon's log.

use tracing::Level;

use crate::args::Format;

#[derive(Debug, clap::Args)]
pub(super) struct LogArgs {
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "BERTH_LOG_LEVEL", default_value = "info")]
    log_level: Level,
    /// The form of each line
    #[arg(long, value_name = "FORMAT", env = "BERTH_LOG_FORMAT", default_value = "text")]
    log_format: Format,
}

impl LogArgs {
    /// Sends the log to standard error.
    pub(super) fn start(&self) {
        let log = tracing_subscriber::fmt()
            .with_max_level(self.log_level)
            .with_target(false)
            .with_writer(std::io::stderr);
        match self.log_format {
            Format::Text => log.init(),
            Format::Json => {
                log.json().flatten_event(true).with_current_span(false).with_span_list(false).init()
            }
        }
    }
}
