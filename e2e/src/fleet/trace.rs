//! Arrivals and deletions of pinned pods that keep 50 nodes at 90% of their CPUs, under berth's scheduler and the stock one.

use std::collections::{BTreeMap, BTreeSet};
use std::env;

use anyhow::{Context, Result, ensure};
use rand_mt::Mt;

use super::Bench;
use super::api::pod;
use super::lab::{Lab, Scheduler};
use super::node::{ALLOCATABLE_CPUS, Habits};

pub(super) const NODES: usize = 50;
const PODS: usize = 2000;
const MOST_UNSCHEDULABLE: usize = 5;

/// CPUs, and how many of 100 pods have so many.
const SIZES: [(u32, u32); 6] = [(2, 30), (4, 25), (8, 18), (12, 10), (16, 10), (24, 7)];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Add { name: String, cpus: u32, gib: u32 },
    Delete(String),
}

/// `SEEDS=4,5` chooses others.
pub(super) async fn strands_no_pod_and_leaves_few_unschedulable(bench: &Bench) -> Result<()> {
    println!("\n| Seed | Scheduler | Bound to a node that refuses them | Unschedulable |\n|--:|---|--:|--:|");
    let mut is_met = true;
    for seed in env::var("SEEDS").unwrap_or("1,2,3".into()).split(',') {
        let steps = steps(seed.parse().context("SEEDS must be numbers, such as 4,5")?, PODS);
        for (name, scheduler) in [("stock", Scheduler::Stock(0)), ("berth", Scheduler::Berth)] {
            let mut lab = Lab::empty(bench, NODES).await?;
            lab.start_nodes(NODES, Habits { are_quiet: scheduler != Scheduler::Berth, ..Habits::default() })
                .await?;
            lab.start_scheduler(scheduler).await?;
            let unschedulable = play(&lab, &steps).await?;
            lab.await_nodes().await?;
            let refused = lab.journal.entries().refused.len();
            println!("| {seed} | {name} | {refused} | {unschedulable} |");
            match scheduler {
                Scheduler::Berth => is_met &= refused == 0 && unschedulable <= MOST_UNSCHEDULABLE,
                _ => {
                    ensure!(refused > 0, "the nodes refused nothing, so this check is blind")
                }
            }
        }
    }
    ensure!(is_met, "berth must strand no pod, and leave at most {MOST_UNSCHEDULABLE} unschedulable");
    Ok(())
}

/// A pod that is unschedulable when it arrives is withdrawn. Returns how many were.
pub(super) async fn play(lab: &Lab<'_>, steps: &[Step]) -> Result<usize> {
    let mut withdrawn = BTreeSet::new();
    for step in steps {
        match step {
            Step::Add { name, cpus, gib } => {
                if lab.api.schedule(pod(name, *cpus, *gib)).await?.is_none() {
                    lab.api.delete_pod(name).await?;
                    withdrawn.insert(name);
                }
            }
            Step::Delete(name) if withdrawn.contains(name) => {}
            Step::Delete(name) => lab.api.delete_pod(name).await?,
        }
    }
    Ok(withdrawn.len())
}

pub(super) fn steps(seed: u32, pods: usize) -> Vec<Step> {
    let (mut random, mut live, mut steps) = (Random(Mt::new_with_key([seed])), BTreeMap::new(), Vec::new());
    let capacity = u64::from(ALLOCATABLE_CPUS) * NODES as u64;
    for number in 0..pods {
        let (name, cpus) = (format!("pod-{number}"), random.size());
        while u64::from(live.values().sum::<u32>() + cpus) * 10 > capacity * 9 {
            let gone = live.keys().nth(random.below(live.len())).cloned();
            steps.extend(gone.filter(|gone| live.remove(gone).is_some()).map(Step::Delete));
        }
        live.insert(name.clone(), cpus);
        steps.push(Step::Add { name, cpus, gib: cpus << random.below(3) });
    }
    steps
}

/// Draws the same numbers from a seed as Python's `random` does, so that a trace can be repeated outside the suite.
struct Random(Mt);

impl Random {
    fn size(&mut self) -> u32 {
        let (high, low) = (self.0.next_u32() >> 5, self.0.next_u32() >> 6);
        let mut point = (f64::from(high) * 2f64.powi(26) + f64::from(low)) / 2f64.powi(53) * 100.0;
        let found = SIZES.iter().find(|&&(_, weight)| {
            point -= f64::from(weight);
            point < 0.0
        });
        found.map_or(2, |&(cpus, _)| cpus)
    }

    fn below(&mut self, count: usize) -> usize {
        let bits = usize::BITS - count.leading_zeros();
        std::iter::repeat_with(|| (self.0.next_u32() >> (32 - bits)) as usize)
            .find(|&drawn| drawn < count)
            .unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_always_gives_the_same_trace() {
        let steps = steps(1, PODS);
        assert_eq!(steps.len(), 3242);
        assert_eq!(
            steps[steps.len() - 3..],
            [
                Step::Add { name: "pod-1997".into(), cpus: 4, gib: 8 },
                Step::Add { name: "pod-1998".into(), cpus: 4, gib: 16 },
                Step::Add { name: "pod-1999".into(), cpus: 2, gib: 2 }
            ]
        );
    }
}
