//! What must hold of each of berth's parsers, whatever the input.
//!
//! A [`Target`] starts from the files in `seeds/<name>/`. `make test` runs it on seeded mutations of them, and
//! `make fuzz` runs it under libFuzzer. Once a finding is fixed, add its input to the seeds.
#![expect(clippy::expect_used, clippy::panic, reason = "a panic is how a target reports a finding")]

mod checkpoint;
mod cpu_list;
mod kubelet;
mod mux;
mod quantity;
mod state;
mod ttrpc;

use berth_checkpoint::kubelet::{CpuState, MemoryState};

/// Panics if a property does not hold for the input. Returns whether the parser accepted it.
pub type Target = fn(&[u8]) -> bool;

/// Every target, by name.
pub const TARGETS: &[(&str, Target)] = &[
    ("checkpoint", checkpoint::any_file),
    ("checkpoint-damage", checkpoint::damaged_file),
    ("cpu-list", cpu_list::check),
    ("kubelet-cpu", kubelet::check::<CpuState>),
    ("kubelet-memory", kubelet::check::<MemoryState>),
    ("mux", mux::check),
    ("quantity", quantity::check),
    ("state", state::check),
    ("ttrpc", ttrpc::check),
];

/// The target of that name.
pub fn target(name: &str) -> Target {
    let found = TARGETS.iter().find(|(known, _)| *known == name);
    found.unwrap_or_else(|| panic!("there is no target {name:?}; name a folder of fuzz/seeds")).1
}

/// A folder in memory where there is one, since on a disk the syncs would take most of the time.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).expect("a temporary folder")
}

/// However long or strange the input, the reason for refusing it is one short line.
fn assert_fit_for_a_log(error: &impl ToString) {
    let message = error.to_string();
    assert!(message.len() < 1000 && !message.contains(char::is_control), "{message:?}");
}
