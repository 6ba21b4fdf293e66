//! `berth plan`, run as users run it.
#![cfg(test)]

mod classes;
mod command;
mod devices;
mod documented;
mod kubelet;

use std::io::{Seek, Write};
use std::process::{Command, Output};

use serde_json::Value;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Runs the command at the top of the repository, with `input` as its standard input.
fn plan(args: &[&str], input: &str) -> Output {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.current_dir(ROOT).arg("plan").args(args).stdin(stdin).output().unwrap()
}

fn text(args: &[&str], input: &str) -> String {
    let Output { status, stdout, stderr } = plan(args, input);
    assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

fn report(args: &[&str], input: &str) -> Value {
    serde_json::from_str(&text(&[args, &["-o", "json"]].concat(), input)).unwrap()
}
