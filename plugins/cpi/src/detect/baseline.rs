//! The usual CPI of each workload on each kind of core.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use berth_model::{ContainerName, Owner};

use super::mean;
use crate::Target;

/// Baselines outlive their pods, so that a replacement is judged from its first sample.
#[derive(Debug, Default)]
pub(super) struct Baselines {
    by_workload: BTreeMap<Workload, Baseline>,
    samples_seen: u64,
}

impl Baselines {
    /// Learns from a sample. If it is an outlier, returns the threshold that it exceeds.
    pub(super) fn judge(&mut self, target: &Target, core_kind: u8, cpi: f64) -> Option<f64> {
        self.samples_seen += 1;
        let baseline = self.by_workload.entry(Workload::of(target, core_kind)).or_default();
        baseline.last_used = self.samples_seen;
        let exceeded = baseline.judge(cpi);
        if self.by_workload.len() > MOST_BASELINES {
            let oldest = self.by_workload.values().map(|baseline| baseline.last_used).min();
            self.by_workload.retain(|_, baseline| Some(baseline.last_used) != oldest);
        }
        exceeded
    }
}

const MOST_BASELINES: usize = 2048;

/// Nothing is an outlier until a baseline has this many samples.
const FEWEST_SAMPLES: usize = 10;
const MOST_SAMPLES: usize = 120;

/// This many outliers in a row are the workload's new behaviour.
const LASTING_CHANGE: usize = 30;

const DEVIATIONS: f64 = 2.0;

/// The threshold's least distance from the mean, as a share of it. Without this a very even workload would be
/// a victim of changes too small to matter.
const LEAST_MARGIN: f64 = 0.1;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Workload {
    namespace: String,
    owner: Owner,
    container: ContainerName,
    core_kind: u8,
}

impl Workload {
    fn of(target: &Target, core_kind: u8) -> Self {
        let owner = target.traits.as_ref().and_then(|traits| traits.owner.clone());
        Self {
            namespace: target.pod.namespace.clone(),
            owner: owner.unwrap_or_else(|| Owner { kind: "Pod".into(), name: target.pod.name.clone() }),
            container: target.name.clone(),
            core_kind,
        }
    }
}

#[derive(Debug, Default)]
struct Baseline {
    /// The latest samples that were not outliers.
    usual: VecDeque<f64>,
    /// The outliers since the last of those.
    streak: VecDeque<f64>,
    last_used: u64,
}

impl Baseline {
    fn judge(&mut self, cpi: f64) -> Option<f64> {
        let exceeded = self.threshold().filter(|&threshold| cpi > threshold);
        if exceeded.is_some() {
            self.streak.push_back(cpi);
            if self.streak.len() == LASTING_CHANGE {
                self.usual = mem::take(&mut self.streak);
            }
        } else {
            self.streak.clear();
            if self.usual.len() == MOST_SAMPLES {
                self.usual.pop_front();
            }
            self.usual.push_back(cpi);
        }
        exceeded
    }

    fn threshold(&self) -> Option<f64> {
        (self.usual.len() >= FEWEST_SAMPLES).then(|| {
            let centre = mean(self.usual.iter().copied());
            let deviation = mean(self.usual.iter().map(|cpi| (cpi - centre).powi(2))).sqrt();
            centre + (DEVIATIONS * deviation).max(LEAST_MARGIN * centre)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feed(baseline: &mut Baseline, cpi: f64, times: usize) -> usize {
        (0..times).filter_map(|_| baseline.judge(cpi)).count()
    }

    #[test]
    fn outliers_do_not_move_the_threshold_even_as_the_majority() {
        let mut baseline = Baseline::default();
        feed(&mut baseline, 1.0, FEWEST_SAMPLES);
        for _ in 0..20 {
            assert_eq!(feed(&mut baseline, 3.0, 20), 20);
            feed(&mut baseline, 1.0, 1);
        }
        assert_eq!(baseline.threshold(), Some(1.1));
    }

    #[test]
    fn a_lasting_change_is_followed_up_and_down() {
        let mut baseline = Baseline::default();
        feed(&mut baseline, 1.0, MOST_SAMPLES);
        assert_eq!(feed(&mut baseline, 2.0, 100), LASTING_CHANGE);
        feed(&mut baseline, 1.0, MOST_SAMPLES);
        assert_eq!(baseline.threshold(), Some(1.1));
    }
}
