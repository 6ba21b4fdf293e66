//! Seeded traces of one measured container among neighbours that all share its core.
//!
//! Time moves in six slots a round. As on a node, CPI comes from one slot and CPU use from all six.

use std::ops::Range;

use berth_cpi::Round;
use fastrand::Rng;

use crate::node::{round, sample};

/// The rounds in which an antagonist is at work.
pub(crate) const ATTACK: Range<usize> = 120..180;

/// Who is on the node beside the victim and five lightly loaded neighbours.
#[derive(Clone, Copy)]
pub(crate) struct Scenario {
    pub(crate) antagonist: Option<Antagonist>,
    /// Three harmless heavy users: one constant, one in bursts, and one that follows the victim's load.
    pub(crate) bystanders: bool,
    /// The victim is counted in one round of this many.
    pub(crate) turn: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Antagonist {
    pub(crate) is_bursty: bool,
    /// The share by which it raises the victim's CPI while it runs.
    pub(crate) harm: f64,
}

impl Scenario {
    pub(crate) fn trace(self, seed: u64) -> impl Iterator<Item = Round> {
        let mut world = World::new(seed);
        let present = &NAMES[..if self.bystanders { NAMES.len() } else { NAMES.len() - 3 }];
        let idle: Vec<_> = present.iter().map(|name| sample(name, 0.0, None)).collect();
        (0..ROUNDS).map(move |index| {
            let slots = [(); SLOTS].map(|()| world.step(self, ATTACK.contains(&index)));
            let mut samples = idle.clone();
            samples[0] = sample(NAMES[0], 0.0, index.is_multiple_of(self.turn).then_some(slots[0].cpi));
            for (who, sample) in samples.iter_mut().enumerate() {
                sample.cpu_use = slots.iter().map(|slot| slot.uses[who]).sum::<f64>() / SLOTS as f64;
            }
            round(samples)
        })
    }
}

const ROUNDS: usize = 240;
const SLOTS: usize = 6;
const NAMES: [&str; 10] = ["victim", "antagonist", "a", "b", "c", "d", "e", "constant", "bursts", "follower"];

struct Slot {
    cpi: f64,
    /// In the order of `NAMES`.
    uses: Vec<f64>,
}

struct World {
    rng: Rng,
    base_cpi: f64,
    noise: f64,
    phase_rise: f64,
    load: f64,
    light_loads: [f64; 5],
    in_slow_phase: bool,
    antagonist_in_burst: bool,
    bystander_in_burst: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            base_cpi: 0.6 + 1.4 * rng.f64(),
            noise: 0.03 + 0.05 * rng.f64(),
            phase_rise: 0.1 + 0.2 * rng.f64(),
            load: rng.f64(),
            light_loads: [(); 5].map(|()| rng.f64()),
            in_slow_phase: false,
            antagonist_in_burst: true,
            bystander_in_burst: false,
            rng,
        }
    }

    fn step(&mut self, scenario: Scenario, is_attack: bool) -> Slot {
        let rng = &mut self.rng;
        self.load = wander(rng, self.load);
        self.light_loads = self.light_loads.map(|load| wander(rng, load));
        self.in_slow_phase = switch(rng, self.in_slow_phase, 10.0, 60.0);
        self.antagonist_in_burst = switch(rng, self.antagonist_in_burst, 5.0, 5.0);
        self.bystander_in_burst = switch(rng, self.bystander_in_burst, 5.0, 5.0);

        let running =
            scenario.antagonist.filter(|it| is_attack && (!it.is_bursty || self.antagonist_in_burst));
        let slowdown = (1.0 + 0.25 * self.load)
            * (1.0 + self.phase_rise * f64::from(self.in_slow_phase))
            * (1.0 + running.map_or(0.0, |antagonist| antagonist.harm));
        let spike = if rng.f64() < 0.02 { 1.5 } else { 1.0 };
        let cpi = self.base_cpi * slowdown * spike * (self.noise * normal(rng)).exp();

        let heavy = |is_on: bool| if is_on { 2.0 } else { 0.05 };
        // The victim has a given amount of work, so it needs more CPU time when it is slowed.
        let uses = [(0.4 + self.load) * slowdown, heavy(running.is_some())]
            .into_iter()
            .chain(self.light_loads)
            .chain([3.0, heavy(self.bystander_in_burst), 0.5 + 2.0 * self.load]);
        Slot { cpi, uses: uses.map(|cpus| cpus * (0.1 * normal(rng)).exp()).collect() }
    }
}

fn wander(rng: &mut Rng, load: f64) -> f64 {
    (load + 0.04 * normal(rng)).clamp(0.0, 1.0)
}

/// Steps something that stays on and off for these mean numbers of rounds.
fn switch(rng: &mut Rng, is_on: bool, rounds_on: f64, rounds_off: f64) -> bool {
    let slots = SLOTS as f64 * if is_on { rounds_on } else { rounds_off };
    is_on != (rng.f64() < 1.0 / slots)
}

/// Close to a standard normal draw.
fn normal(rng: &mut Rng) -> f64 {
    2.0 * (rng.f64() + rng.f64() + rng.f64() - 1.5)
}
