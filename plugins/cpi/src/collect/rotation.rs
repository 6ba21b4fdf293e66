//! Whose turn it is. Nothing here reads a file or a clock.

use std::collections::VecDeque;

/// A queue in which each member has at most one turn in an interval.
///
/// A member that does not fit beside those ahead of it keeps its place, and the first in line always fits
/// or is reported. So nobody waits for more windows than there are members ahead.
pub(super) struct Rotation<K> {
    waiting: VecDeque<K>,
    served: Vec<K>,
}

/// The members that one window deals with.
pub(super) struct Window<K> {
    /// Together they cost no more than the budget.
    pub(super) turns: Vec<K>,
    /// Each alone costs more than the budget. They are asked again in the next interval.
    pub(super) oversized: Vec<K>,
}

impl<K: Clone> Rotation<K> {
    pub(super) fn new() -> Self {
        Self { waiting: VecDeque::new(), served: Vec::new() }
    }

    pub(super) fn join(&mut self, member: K) {
        self.waiting.push_back(member);
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&K) -> bool) {
        self.waiting.retain(&keep);
        self.served.retain(&keep);
    }

    /// Lets those that have had their turn queue again, behind those that have not.
    pub(super) fn begin_interval(&mut self) {
        self.waiting.extend(self.served.drain(..));
    }

    /// Fills a window. A member without a cost wants no turn at present, and keeps its place.
    pub(super) fn next(&mut self, budget: usize, mut cost: impl FnMut(&K) -> Option<usize>) -> Window<K> {
        let mut window = Window { turns: Vec::new(), oversized: Vec::new() };
        let mut left = budget;
        self.waiting.retain(|member| {
            match cost(member) {
                Some(cost) if cost > budget => window.oversized.push(member.clone()),
                Some(cost) if cost <= left => {
                    left -= cost;
                    window.turns.push(member.clone());
                }
                _ => return true,
            }
            self.served.push(member.clone());
            false
        });
        window
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_of_any_size_stay_within_the_budget_and_none_starves() {
        const MEMBERS: usize = 20;
        const BUDGET: usize = 64;
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let costs: Vec<_> = (0..MEMBERS).map(|_| random.usize(1..=BUDGET)).collect();
            let windows_per_interval = random.usize(1..=6);
            let mut rotation = Rotation::new();
            (0..MEMBERS).for_each(|member| rotation.join(member));

            let mut last_turn = [0; MEMBERS];
            for window in 1..200 {
                let turns = rotation.next(BUDGET, |&member| Some(costs[member])).turns;
                assert!(turns.iter().map(|&member| costs[member]).sum::<usize>() <= BUDGET, "seed {seed}");
                turns.into_iter().for_each(|member| last_turn[member] = window);
                let longest_wait = window - last_turn.iter().min().unwrap();
                assert!(longest_wait < MEMBERS + windows_per_interval, "seed {seed}");
                if window % windows_per_interval == 0 {
                    rotation.begin_interval();
                }
            }
        }
    }
}
