//! A seeded simulation of a node on which everything goes wrong.
//!
//! The controller and the checkpoint store are the real ones. The kubelet, the runtime, the API server, the cgroups,
//! the disk and the clock are models, which the controller reaches through `host`. A seed decides a run's machine,
//! policy, faults and steps. The promises are checked after each step, and again once the faults have ended.

#![cfg(test)]

mod answers;
mod api;
mod bursts;
mod calls;
mod cgroups;
mod changes;
mod classes;
#[path = "../common/mod.rs"]
mod common;
mod daemon;
mod devices;
mod disk;
mod enforcer;
mod events;
mod gate;
mod handover;
mod host;
mod jobs;
mod kubelet;
mod managers;
mod node;
mod outages;
mod place;
mod promises;
mod queue;
mod requests;
mod rest;
mod runner;
mod runtime;
mod saved;
mod scenario;
mod steps;
mod story;
mod throttles;
mod unpinned;
mod world;

use promises::Promise;
use world::Safeguard;

/// `make soak` sets another number.
const STEPS: u64 = 100_000;

/// A disabled safeguard must show within this many steps.
const STEPS_TO_CATCH: u64 = 2_000_000;

#[test]
fn the_promises_hold_whatever_goes_wrong() {
    let variable = |name| std::env::var(name).ok().map(|text| text.parse().expect(name));
    if let Some(seed) = variable("SOAK_SEED") {
        return runner::replay(seed);
    }
    let steps = variable("SOAK_STEPS").unwrap_or(STEPS);
    let tally = runner::soak(steps).unwrap_or_else(|failure| panic!("{failure}"));
    println!("{tally}");
    let missed = tally.missing();
    assert!(missed.is_empty(), "the run proves too little, since these never happened: {missed:?}");
}

#[test]
fn a_sweep_without_the_pending_guard_is_caught() {
    assert!(runner::breaks(Safeguard::PendingGuard, Promise::NothingLiveIsSwept, STEPS_TO_CATCH));
}

#[test]
fn a_save_without_the_folder_sync_is_caught() {
    assert!(runner::breaks(Safeguard::FolderSync, Promise::AnswersAreOnDisk, STEPS_TO_CATCH));
}

#[test]
fn a_start_without_the_read_back_is_caught() {
    assert!(runner::breaks(Safeguard::ReadBack, Promise::RuntimeKnowsThePlace, STEPS_TO_CATCH));
}

#[test]
fn a_gate_that_holds_nothing_is_caught() {
    assert!(runner::breaks(Safeguard::Gate, Promise::NothingStartsUnpinned, STEPS_TO_CATCH));
}

#[test]
fn a_queue_that_keeps_no_room_is_caught() {
    assert!(runner::breaks(Safeguard::Hold, Promise::NoPodStarves, STEPS_TO_CATCH));
}
