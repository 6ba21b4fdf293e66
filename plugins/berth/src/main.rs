//! berth gives each container its place on a Kubernetes node.

mod cli;
mod commands;
mod daemon;
mod draw;
mod input;
mod migration;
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
