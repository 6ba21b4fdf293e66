//! berth gives each container its place on a Kubernetes node.
//!
//! `daemon` wires the edge crates to the controller, `scheduler` starts the extender, and `commands` has everything else
//! that `cli` offers. The first two share `service`. All share `args`, `settings` and `input` for what users write, and
//! the commands talk to the daemon through `api`. `draw` is for what users read, and `migration` for the kubelet's files.

mod api;
mod args;
mod cli;
mod commands;
mod daemon;
mod draw;
mod escape;
mod executor;
mod input;
mod migration;
mod scheduler;
mod service;
mod settings;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match cli::Cli::parse().run() {
        Ok(status) => status,
        Err(error) => {
            // If standard error is closed too, only the exit status is left to tell.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
