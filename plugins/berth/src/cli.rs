//! The command line, and the options that several commands share.

use std::path::PathBuf;
use std::process::ExitCode;

use berth_topology::{Machine, PciDevice, Source};
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::{commands, daemon};

const EXAMPLES: &str = "\
Examples:
  berth doctor                    Check that this node is ready for berth
  berth status                    Show who holds what, in the daemon's container
  berth topology                  Draw this machine
  berth plan pods.yaml            Show where these pods would go on it
  berth help plan                 Show one command's options

Exit status:
  0  Success
  1  The command failed
  2  The command line is wrong
  3  `berth doctor` found a check that fails";

const UNFIT: u8 = 3;

/// Places containers on a Kubernetes node's CPUs, memory and devices, and measures their CPI
#[derive(Debug, Parser)]
#[command(version, propagate_version = true, max_term_width = 100, after_help = EXAMPLES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Check that this node is ready for berth, without changing anything
    Doctor(commands::doctor::Args),
    /// Show who holds what on this node, what is free, and who waits
    Status(commands::status::Args),
    /// Show a machine's sockets, NUMA nodes, caches, cores and devices
    Topology(commands::topology::Args),
    /// Show what would happen to some pods on a machine, without a cluster
    Plan(commands::plan::Args),
    /// Place this node's containers, until stopped
    Run(Box<daemon::Args>),
    /// Take the node over from the kubelet's static policies, while the kubelet is stopped
    #[command(after_help = commands::handover::TAKEOVER_EXAMPLE)]
    Takeover(DaemonArgs),
    /// Give the node back to the kubelet's static policies, while the kubelet is stopped
    #[command(after_help = commands::handover::HANDBACK_EXAMPLE)]
    Handback(commands::handover::HandbackArgs),
    /// Stop managing the node, and let shared containers use every CPU again
    #[command(after_help = commands::handover::RELEASE_EXAMPLE)]
    Release(DaemonArgs),
    /// Print a script that completes berth's commands and options in a shell
    Completions(commands::completions::Args),
}

/// Which machine a command is about. Without either option it is this one.
#[derive(Clone, Debug, Args)]
#[group(multiple = false)]
pub(crate) struct MachineArgs {
    /// Use the machine in this hwloc XML file, as `lstopo FILE.xml` writes it
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,

    /// Use an imagined machine, such as "package:2 numa:2 l3:1 core:8 pu:2"
    #[arg(long, value_name = "DESCRIPTION")]
    synthetic: Option<String>,
}

/// Which daemon a command is for.
#[derive(Debug, Args)]
pub(crate) struct DaemonArgs {
    /// Where the daemon keeps its state and its sockets
    #[arg(long, value_name = "DIR", default_value = "/var/lib/berth")]
    pub(crate) state_dir: PathBuf,
}

/// The form of a command's output.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Cli {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Doctor(args) => {
                return Ok(if commands::doctor::run(&args)? { ExitCode::SUCCESS } else { UNFIT.into() });
            }
            Command::Run(args) => return Ok(daemon::run(*args)),
            Command::Status(args) => commands::status::run(&args)?,
            Command::Topology(args) => commands::topology::run(&args)?,
            Command::Plan(args) => commands::plan::run(&args)?,
            Command::Takeover(args) => commands::handover::takeover(&args)?,
            Command::Handback(args) => commands::handover::handback(args)?,
            Command::Release(args) => commands::handover::release(&args)?,
            Command::Completions(args) => commands::completions::run(&args)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl MachineArgs {
    pub(crate) fn is_live(&self) -> bool {
        self.topology.is_none() && self.synthetic.is_none()
    }

    pub(crate) fn load(&self) -> anyhow::Result<Machine> {
        Ok(Machine::load(&self.source())?)
    }

    pub(crate) fn load_with_devices(&self) -> anyhow::Result<(Machine, Vec<PciDevice>)> {
        Ok(Machine::load_with_devices(&self.source())?)
    }

    fn source(&self) -> Source {
        match (&self.topology, &self.synthetic) {
            (Some(path), _) => Source::Xml(path.clone()),
            (None, Some(description)) => Source::Synthetic(description.clone()),
            (None, None) => Source::Live,
        }
    }
}
