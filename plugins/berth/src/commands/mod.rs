//! The commands that print an answer and exit.

mod cluster;
pub(crate) mod completions;
pub(crate) mod doctor;
pub(crate) mod handover;
pub(crate) mod nodes;
pub(crate) mod plan;
pub(crate) mod status;
pub(crate) mod topology;
pub(crate) mod uninstalled;

use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use serde::Serialize;

use crate::escape;

/// Writes to standard output. A reader that has seen enough, such as `head`, is not an error.
fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Writes a remark to standard error. The answer matters more, so a failure to do so is ignored.
fn note(text: &str) {
    let _ = writeln!(io::stderr(), "note: {}", escape::text(text));
}

fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(&(escape::json(&serde_json::to_string_pretty(value)?) + "\n"))
}
