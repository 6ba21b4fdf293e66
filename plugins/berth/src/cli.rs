//! The command line.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::args::DaemonArgs;
use crate::{commands, daemon, scheduler};

const EXAMPLES: &str = "\
Examples:
  berth doctor                    Check that this node is ready for berth
  berth status                    Show who holds what, in the daemon's container
  berth topology                  Draw this machine
  berth plan pods.yaml            Show where these pods would go on it
  berth nodes                     Show what is free on each node of the cluster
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
    Doctor(Box<commands::doctor::Args>),
    /// Show who holds what on this node, what is free, and who waits
    Status(commands::status::Args),
    /// Show a machine's sockets, NUMA nodes, caches, cores and devices
    Topology(commands::topology::Args),
    /// Show what would happen to some pods on a machine, or where they fit in a cluster
    Plan(commands::plan::Args),
    /// Show what is free on each node of a cluster, and who waits
    Nodes(commands::nodes::Args),
    /// Tell kube-scheduler where pods fit, until stopped
    Scheduler(scheduler::Args),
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
    /// Succeed if a DaemonSet has been deleted
    #[command(hide = true)]
    Uninstalled(commands::uninstalled::Args),
}

impl Cli {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Doctor(args) => {
                return Ok(if commands::doctor::run(&args)? { ExitCode::SUCCESS } else { UNFIT.into() });
            }
            Command::Uninstalled(args) => {
                return Ok(if commands::uninstalled::run(&args)? {
                    ExitCode::SUCCESS
                } else {
                    ExitCode::FAILURE
                });
            }
            Command::Run(args) => return Ok(daemon::run(*args)),
            Command::Scheduler(args) => return Ok(scheduler::run(args)),
            Command::Nodes(args) => commands::nodes::run(&args)?,
            Command::Status(args) => commands::status::run(&args)?,
            Command::Topology(args) => commands::topology::run(&args)?,
            Command::Plan(args) => commands::plan::run(&args)?,
            Command::Takeover(args) => commands::handover::takeover(&args)?,
            Command::Handback(args) => commands::handover::handback(args)?,
            Command::Release(args) => commands::handover::release(&args)?,
            Command::Completions(args) => commands::completions::run(&args, Self::command())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
