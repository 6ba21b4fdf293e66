//! A container's latest samples, and how well a neighbour's CPU use explains them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::{ContainerKey, mean};

/// The CPUs that each container kept busy in one round.
pub(super) type Usage = BTreeMap<ContainerKey, f64>;

/// A sample, with what the rest of the node was doing.
#[derive(Debug)]
pub(super) struct Observation {
    pub(super) cpi: f64,
    /// Proportional to instructions per second. Unlike CPU use, interference cannot raise it.
    pub(super) work: f64,
    pub(super) is_outlier: bool,
    pub(super) usage: Arc<Usage>,
}

/// Oldest first.
#[derive(Debug, Default)]
pub(super) struct History(VecDeque<Observation>);

impl History {
    pub(super) fn push(&mut self, observation: Observation) {
        if self.0.len() == LENGTH {
            self.0.pop_front();
        }
        self.0.push_back(observation);
    }

    /// Whether outliers are frequent of late, with enough usual samples to compare them to.
    pub(super) fn shows_a_victim(&self) -> bool {
        let outliers = self.0.iter().rev().take(RECENT).filter(|seen| seen.is_outlier).count();
        let usual = self.0.iter().filter(|seen| !seen.is_outlier).count();
        outliers >= FEWEST_OUTLIERS && usual >= FEWEST_USUAL
    }

    /// The suspect's score, if it is a convincing explanation.
    ///
    /// CPI² weights the victim's excess by the suspect's use, which a neighbour that is always busy satisfies
    /// as well as the culprit does. A correlation asks for a change in the suspect too.
    pub(super) fn blame(&self, suspect: &ContainerKey) -> Option<f64> {
        let used = |seen: &Observation| seen.usage.get(suspect).copied().unwrap_or(0.0);
        let usual_use = mean(self.0.iter().filter(|seen| !seen.is_outlier).map(used));
        let outliers = self.0.iter().rev().take(RECENT).filter(|seen| seen.is_outlier);
        let was_present = outliers.take(FEWEST_OUTLIERS).all(|seen| used(seen) >= usual_use + LEAST_RISE);
        let score = self.correlation(used)?;
        // CPI also rises with a container's own load, so that competes as an explanation.
        let own_load = self.correlation(|seen| seen.work).unwrap_or(0.0);
        (was_present && score >= LEAST_SCORE && score > own_load).then_some(score)
    }

    /// Pearson's coefficient of `series` with CPI. A constant has none.
    fn correlation(&self, series: impl Fn(&Observation) -> f64) -> Option<f64> {
        let centre = mean(self.0.iter().map(&series));
        let cpi_centre = mean(self.0.iter().map(|seen| seen.cpi));
        let (mut product, mut squares, mut cpi_squares) = (0.0, 0.0, 0.0);
        for seen in &self.0 {
            let (offset, cpi_offset) = (series(seen) - centre, seen.cpi - cpi_centre);
            product += offset * cpi_offset;
            squares += offset * offset;
            cpi_squares += cpi_offset * cpi_offset;
        }
        let coefficient = product / (squares * cpi_squares).sqrt();
        coefficient.is_finite().then(|| coefficient.min(1.0))
    }
}

const LENGTH: usize = 30;
const RECENT: usize = 5;
const FEWEST_OUTLIERS: usize = 3;
const FEWEST_USUAL: usize = 5;
const LEAST_SCORE: f64 = 0.8;

/// In CPUs. Correlation has no scale, and would otherwise blame a neighbour too small to do harm.
const LEAST_RISE: f64 = 0.25;
