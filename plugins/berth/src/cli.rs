//! The command line, and the options that several commands share.

use std::path::PathBuf;

use berth_topology::{Machine, PciDevice, Source};
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::{commands, daemon};

const EXAMPLES: &str = "\
Examples:
  berth topology                  Draw this machine
  berth plan pods.yaml            Show where these pods would go on it
  berth run                       Place this node's containers, as the DaemonSet does
  berth help plan                 Show one command's options";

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
    /// Give the node back to the kubelet's static policies, while the kubelet is stopped
    Handback(commands::handover::HandbackArgs),
    /// Show what would happen to some pods on a machine, without a cluster
    Plan(commands::plan::Args),
    /// Stop managing the node, and let shared containers use every CPU again
    Release(DaemonArgs),
    /// Place this node's containers, until stopped
    Run(Box<daemon::Args>),
    /// Show who holds what on this node, what is free, and who waits
    Status(commands::status::Args),
    /// Take the node over from the kubelet's static policies, while the kubelet is stopped
    Takeover(DaemonArgs),
    /// Show a machine's sockets, NUMA nodes, caches, cores and devices
    Topology(commands::topology::Args),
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
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Doctor(args) => commands::doctor::run(&args).map(drop),
            Command::Status(args) => commands::status::run(&args),
            Command::Handback(args) => commands::handover::handback(args),
            Command::Release(args) => commands::handover::release(&args),
            Command::Takeover(args) => commands::handover::takeover(&args),
            Command::Plan(args) => commands::plan::run(&args),
            Command::Run(args) => daemon::run(*args),
            Command::Topology(args) => commands::topology::run(&args),
        }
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
