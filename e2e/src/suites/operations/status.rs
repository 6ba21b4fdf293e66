//! `berth status`, against the kernel's account.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::helm::RESERVED;
use super::residents::{self, PINNED, SHARED, SHORTFALL, WAITER};
use crate::berth::Berth;
use crate::files;
use crate::node::Node;
use crate::suites::faults::census::Census;

const SOCKET: &str = "/var/lib/berth/control.sock";

pub(super) fn shows_who_holds_what_and_who_waits(node: &Node) -> Result<()> {
    let census = residents::settle(node)?;
    residents::add_waiter(node)?;

    let text = Berth(node).exec(&["status"])?;
    files::write(&node.folder().join("status.txt"), &text)?;
    check_text(&text).with_context(|| format!("berth status printed:\n{text}"))?;
    let status = Berth(node).json("status")?;
    check_json(&status, &census).with_context(|| format!("{status:#}\nis wrong about:\n{census}"))?;

    let access = node.ssh(&format!("stat --format='%U %a' {SOCKET}"))?;
    ensure!(access.starts_with("root ") && access.ends_with("00\n"), "{SOCKET} has owner and mode {access}");
    Ok(())
}

fn check_text(text: &str) -> Result<()> {
    ensure!(text.lines().all(|line| line.chars().count() <= 100), "a line is over 100 columns");
    ensure!(!text.contains('\x1b'), "it has colour without a terminal");
    // The reason may be wrapped.
    let unwrapped = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in PINNED.into_iter().chain([WAITER, SHORTFALL]) {
        ensure!(unwrapped.contains(phrase), "it lacks {phrase:?}");
    }
    Ok(())
}

fn check_json(status: &Value, census: &Census) -> Result<()> {
    ensure!(status["mode"] == "enforce", "the mode");
    ensure!(status["reservedCpus"] == RESERVED, "the reserved CPUs");
    ensure!(status["sharedPool"] == census.seat(SHARED)?.cpus.to_string(), "the shared pool");

    for pod in PINNED {
        let seat = census.seat(&format!("{pod}/main"))?;
        let container = &entry(&status["pods"], pod)?["containers"][0];
        ensure!(container["name"] == "main", "the container of {pod}");
        ensure!(container["cpus"] == seat.cpus.to_string(), "the CPUs of {pod}");
        ensure!(container["mems"] == seat.mems.to_string(), "the memory nodes of {pod}");
    }

    let waiter = entry(&status["waiting"], WAITER)?;
    let has_shortfall = waiter["reason"].as_str().is_some_and(|reason| reason.contains(SHORTFALL));
    ensure!(waiter["container"] == "main" && has_shortfall, "why {WAITER} waits");
    ensure!(status["waiting"][1].is_null(), "only {WAITER} waits");
    Ok(())
}

fn entry<'a>(list: &'a Value, pod: &str) -> Result<&'a Value> {
    let mut entries = list.as_array().into_iter().flatten();
    let entry = entries.find(|entry| entry["namespace"] == "default" && entry["name"] == pod);
    entry.with_context(|| format!("{pod} is not listed"))
}
