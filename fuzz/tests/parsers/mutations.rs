//! Every target on its seeds, and on mutations of them that are the same in each run.

use std::path::Path;
use std::{fs, panic, thread};

use berth_fuzz::{TARGETS, Target};
use fastrand::Rng;

const MUTATIONS: usize = 2000;

const SEEDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/seeds");

/// Values at the edges of the integer types, in text and in binary.
const EDGES: [&[u8]; 8] = [
    b"0",
    b"-1",
    b"65535",
    b"65536",
    b"4294967295",
    b"18446744073709551615",
    b"\0\0\0\0",
    b"\xFF\xFF\xFF\xFF",
];

#[test]
fn the_properties_hold_for_mutations_of_every_seed() {
    thread::scope(|scope| {
        for &(name, target) in TARGETS {
            scope.spawn(move || run(name, target));
        }
    });
}

/// `scripts/fuzz` takes its list of targets from the folders.
#[test]
fn every_folder_of_seeds_has_a_target() {
    assert_eq!(fs::read_dir(SEEDS).unwrap().count(), TARGETS.len());
}

fn run(name: &str, target: Target) {
    let folder = fs::read_dir(Path::new(SEEDS).join(name)).unwrap();
    let mut seeds: Vec<Vec<u8>> = folder.map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect();
    seeds.sort();
    let accepts = |input: &Vec<u8>| {
        panic::catch_unwind(|| target(input))
            .unwrap_or_else(|_| panic!("{name} fails on b\"{}\"", input.escape_ascii()))
    };
    assert!(seeds.iter().filter(|seed| accepts(seed)).count() > 0, "{name} accepts none of its seeds");
    let mut rng = Rng::with_seed(1);
    let accepted = (0..MUTATIONS).map(|_| mutation(&seeds, &mut rng)).filter(accepts).count();
    // Otherwise half of the properties would go untried.
    assert!((1..MUTATIONS).contains(&accepted), "{name} accepts {accepted} of {MUTATIONS} mutations");
}

fn mutation(seeds: &[Vec<u8>], rng: &mut Rng) -> Vec<u8> {
    let mut input = rng.choice(seeds).unwrap().clone();
    for _ in 0..rng.usize(1..=3) {
        let new = match rng.u8(..4) {
            0 => Vec::new(),
            1 => vec![rng.u8(..)],
            2 => rng.choice(EDGES).unwrap().to_vec(),
            _ => {
                let donor = rng.choice(seeds).unwrap();
                donor.iter().skip(rng.usize(..=donor.len())).take(rng.usize(1..=16)).copied().collect()
            }
        };
        // Overwriting keeps the lengths in a binary format true, so the parser gets further.
        let removed = if rng.bool() { new.len() } else { rng.usize(..4) };
        let start = rng.usize(..=input.len());
        input.splice(start..input.len().min(start + removed), new);
    }
    input
}
