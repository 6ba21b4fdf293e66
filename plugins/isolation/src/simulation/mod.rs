//! The real parts on a model of the kernel, with berth killed before each of its writes and saves in turn.

mod model;
mod world;

use self::model::Model;
use self::world::World;

const STEPS: usize = 30;

/// Returns how many changes berth made.
fn run(seed: u64, model: Model) -> Result<usize, String> {
    let mut world = World::new(seed, model);
    (0..STEPS).try_for_each(|step| world.step().map_err(|why| format!("in step {step}, {why}")))?;
    world.finish()
}

fn crashing_at(change: usize) -> Model {
    Model { fuse: Some(change), ..Model::default() }
}

/// `make soak` tries more.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..usual * std::env::var("SOAK_FACTOR").map_or(1, |factor| factor.parse().unwrap())
}

#[test]
fn what_is_said_to_be_in_force_is_and_all_is_undone_in_the_end() {
    for seed in seeds(300) {
        run(seed, Model::default()).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
    }
}

#[test]
fn a_crash_at_any_step_loses_nothing() {
    for seed in seeds(8) {
        let changes = run(seed, Model::default()).unwrap();
        for change in 0..changes {
            run(seed, crashing_at(change))
                .unwrap_or_else(|why| panic!("seed {seed}, crash at {change}: {why}"));
        }
    }
}

#[test]
fn a_crash_without_the_journal_is_caught() {
    let fails = |seed| run(seed, Model { loses_journals: true, ..crashing_at(20) }).is_err();
    assert!((0..20).filter(|&seed| fails(seed)).count() > 10);
}
