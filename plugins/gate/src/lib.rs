//! Strict mode's gate: an NRI plugin that refuses to create a container which should be pinned, unless berth has
//! answered for it.
//!
//! The runtime launches it from its plugin folder before it creates any container, so it covers a reboot. Until
//! the runtime next starts, and if the launched one dies, the same program serves from a pod, which also installs
//! it. In any doubt it lets a container pass.

mod install;
mod launched;
mod pod;
mod serve;

use std::io::{self, Write};
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use berth_model::GateRules;
use clap::{Parser, Subcommand};

use self::serve::Gate;

/// Holds back the containers that should be pinned while berth does not answer. Without a command it expects to
/// have been launched by the container runtime
#[derive(Parser)]
#[command(name = "berth-gate", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Where the daemon keeps its state
    #[arg(long, global = true, value_name = "DIR", default_value = "/var/lib/berth")]
    state_dir: PathBuf,
    /// The descriptor of a connection to the runtime
    #[arg(long, hide = true, env = launched::SOCKET_VARIABLE)]
    socket: Option<RawFd>,
    /// End after the handshake, and hold nothing
    #[arg(long, hide = true)]
    trial: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Install the gate, and serve whenever the runtime has not launched it
    Run(pod::Args),
    /// Succeed if the gate is installed and running
    Check(PluginDir),
}

#[derive(clap::Args)]
struct PluginDir {
    /// The folder of the NRI plugins that the runtime starts itself
    #[arg(long, value_name = "DIR", default_value = "/opt/nri/plugins")]
    nri_plugin_dir: PathBuf,
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let outcome = run(Cli::parse()).inspect_err(|error| say(&format!("{error:#}")));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(Cli { command, state_dir, socket, trial }: Cli) -> anyhow::Result<()> {
    let rules = state_dir.join(GateRules::FILE);
    match command {
        Some(Command::Run(args)) => pod::run(args, rules),
        Some(Command::Check(dir)) => pod::check(&dir.nri_plugin_dir),
        None => {
            let socket = socket.context("the runtime has not launched this; see `berth-gate --help`")?;
            let plugin = std::env::args_os().next().context("the gate does not know its own file")?.into();
            launched::run(socket, &Gate { plugin, rules }, trial)
        }
    }
}

/// The runtime gives a launched plugin no log, so a failure to write is usual.
fn say(line: &str) {
    let _ = writeln!(io::stderr(), "berth-gate: {line}");
}
