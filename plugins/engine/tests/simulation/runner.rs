//! Runs seeds on every core, and reports the lowest that fails.

use std::fmt;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crate::promises::{Breach, Promise};
use crate::story::{Story, Tally};
use crate::world::{STEPS_PER_SEED, Safeguard, World};

/// How much of its story a failure shows.
const LAST_LINES: usize = 60;

pub(crate) struct Failure {
    seed: u64,
    breach: Breach,
    story: Vec<String>,
}

/// Runs seeds from 0 up, for at least `steps` steps in all.
pub(crate) fn soak(steps: u64) -> Result<Tally, Failure> {
    let (next, end) = (AtomicU64::new(0), AtomicU64::new(steps.div_ceil(STEPS_PER_SEED)));
    let work = || {
        let mut tally = Tally::default();
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|&seed| seed < end.load(Relaxed)) {
            match run(seed, None, Story::counted()) {
                (Ok(()), story) => tally.add(story.tally),
                (Err(_), _) => drop(end.fetch_min(seed, Relaxed)),
            }
        }
        tally
    };
    let mut tally = Tally::default();
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().for_each(|worker| tally.add(worker.join().unwrap()));
    });
    let seed = end.into_inner();
    if seed == steps.div_ceil(STEPS_PER_SEED) {
        return Ok(tally);
    }
    // Writing a story is slow, so it is done only for a second run of a seed that has failed.
    let (outcome, story) = run(seed, None, Story::written());
    let breach = outcome.expect_err("a seed failed only once, so the simulation is not deterministic");
    Err(Failure { seed, breach, story: story.into_lines() })
}

/// Whether `promise` breaks within `steps` once a safeguard is off. Other promises may break on the way.
pub(crate) fn breaks(disabled: Safeguard, promise: Promise, steps: u64) -> bool {
    (0..steps.div_ceil(STEPS_PER_SEED)).any(|seed| {
        run(seed, Some(disabled), Story::counted()).0.is_err_and(|breach| breach.promise == promise)
    })
}

/// Runs one seed and prints all that happens.
pub(crate) fn replay(seed: u64) {
    let (outcome, story) = run(seed, None, Story::written());
    println!("{}", story.into_lines().join("\n"));
    outcome.unwrap_or_else(|breach| panic!("seed {seed}: {breach}"));
}

fn run(seed: u64, disabled: Option<Safeguard>, story: Story) -> (Result<(), Breach>, Story) {
    let mut world = World::new(seed, disabled, story);
    let outcome = catch_unwind(AssertUnwindSafe(|| world.run()));
    let panicked = |_| Err(Breach { promise: Promise::NoPanic, how: "see the message above".into() });
    (outcome.unwrap_or_else(panicked), world.story)
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, breach, story } = self;
        writeln!(f, "seed {seed} failed. Its last steps:")?;
        writeln!(f, "{}", story[story.len().saturating_sub(LAST_LINES)..].join("\n"))?;
        write!(f, "{breach}\nTo replay all of it: make soak SEED={seed}")
    }
}
