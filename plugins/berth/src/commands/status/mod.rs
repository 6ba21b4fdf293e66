//! `berth status`. See `docs/status.md`.

mod noise;
mod text;
mod watch;

use std::io::{self, IsTerminal};

use crate::api::control;
use crate::args::{DaemonArgs, Format};
use crate::escape;

const EXAMPLES: &str = "\
Examples:
  kubectl -n berth-system exec POD -- berth status
  kubectl -n berth-system exec -it POD -- berth status --watch
  kubectl -n berth-system exec POD -- berth status -o json | jq .waiting";

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    daemon: DaemonArgs,

    /// Keep going, and show the status again whenever it changes
    #[arg(short, long)]
    watch: bool,

    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

/// Trouble on the node is an answer, not a failure.
pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let ask = || control::status(&args.daemon.state_dir);
    match (args.output, args.watch) {
        (Format::Text, false) => super::print(&text::render(&ask()?)?),
        (Format::Json, false) => super::print_json(&ask()?),
        (Format::Text, true) if io::stdout().is_terminal() => {
            watch::follow(|| Ok(CLEAR_SCREEN.to_owned() + &text::render(&ask()?)?))
        }
        (Format::Text, true) => watch::follow(|| Ok(text::render(&ask()?)? + "\n---\n")),
        (Format::Json, true) => watch::follow(|| Ok(escape::json(&serde_json::to_string(&ask()?)?) + "\n")),
    }
}
