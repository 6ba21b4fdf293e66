//! Finding the container that makes another one slow, after CPI² (Zhang et al., EuroSys 2013).
//!
//! A container is a victim while its CPI keeps passing its workload's threshold. The suspect is the neighbour
//! whose CPU use has risen and fallen with that CPI. Everything is counted in the victim's own samples, so
//! neither the interval nor taking turns changes the verdict.

mod baseline;
mod history;
mod sharing;

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_model::{ContainerName, PodUid};
use berth_topology::Machine;

use self::baseline::Baselines;
use self::history::{History, Observation, Usage};
pub use self::sharing::Shared;
use crate::{Round, Sample, Target};

/// A container that runs slowly, and the neighbour that best explains it.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// The container whose CPI is high.
    pub victim: Target,
    /// A container of another pod.
    pub suspect: Target,
    /// The correlation of the suspect's CPU use with the victim's CPI, at most 1.
    pub score: f64,
    /// The victim's latest CPI.
    pub cpi: f64,
    /// The highest CPI that is usual for the victim's workload.
    pub threshold: f64,
    /// The closest hardware that the two have in common.
    pub shared: Shared,
}

/// Turns rounds into findings. It holds a fixed amount for each running container, and a fixed number of
/// baselines.
#[derive(Debug)]
pub struct Detector {
    machine: Machine,
    baselines: Baselines,
    records: BTreeMap<ContainerKey, Record>,
}

impl Detector {
    /// A detector that has yet to learn what is usual.
    pub fn new(machine: &Machine) -> Self {
        Self { machine: machine.clone(), baselines: Baselines::default(), records: BTreeMap::new() }
    }

    /// Learns from the next round, and returns at most one finding for each victim.
    pub fn observe(&mut self, round: &Round) -> Vec<Finding> {
        let samples: Vec<_> = round.samples.iter().filter(|sample| sample.cpu_use.is_finite()).collect();
        let usage: Arc<Usage> =
            Arc::new(samples.iter().map(|sample| (key(&sample.target), sample.cpu_use)).collect());
        self.records.retain(|container, record| {
            record.absences = if usage.contains_key(container) { 0 } else { record.absences + 1 };
            record.absences <= ABSENCES_ALLOWED
        });
        let measured =
            samples.iter().filter(|sample| sample.cpu_use >= LEAST_USE && !sample.counts.is_empty());
        measured.filter_map(|victim| self.examine(victim, &samples, &usage)).collect()
    }

    fn examine(&mut self, victim: &Sample, samples: &[&Sample], usage: &Arc<Usage>) -> Option<Finding> {
        let record = self.records.entry(key(&victim.target)).or_default();
        record.reported.retain(|_, samples_left| {
            *samples_left -= 1;
            *samples_left > 0
        });

        let mut findings = Vec::new();
        for counts in victim.counts.iter().filter(|counts| counts.cycles > 0 && counts.instructions > 0) {
            let cpi = counts.cpi();
            let exceeded = self.baselines.judge(&victim.target, counts.core_kind, cpi);
            let history = record.histories.entry(counts.core_kind).or_default();
            history.push(Observation {
                cpi,
                work: victim.cpu_use / cpi,
                is_outlier: exceeded.is_some(),
                usage: Arc::clone(usage),
            });
            let Some(threshold) = exceeded.filter(|_| history.shows_a_victim()) else { continue };
            let others = samples.iter().filter(|other| other.target.uid != victim.target.uid);
            findings.extend(others.filter_map(|suspect| {
                Some(Finding {
                    score: history.blame(&key(&suspect.target))?,
                    shared: Shared::between(&self.machine, victim, suspect)?,
                    victim: victim.target.clone(),
                    suspect: suspect.target.clone(),
                    cpi,
                    threshold,
                })
            }));
        }

        // A best suspect that was reported lately must not pass the blame to the runner-up.
        let best = findings.into_iter().max_by(|a, b| a.score.total_cmp(&b.score))?;
        let suspect = key(&best.suspect);
        if record.reported.contains_key(&suspect) {
            return None;
        }
        record.reported.insert(suspect, QUIET_SAMPLES);
        Some(best)
    }
}

/// Below this many CPUs, waking up dominates a container's CPI.
const LEAST_USE: f64 = 0.25;

/// A pair is reported again this many of the victim's samples later at the earliest.
const QUIET_SAMPLES: u32 = 10;

/// Rounds for which a record outlives its container, to bridge a restart or a failed read.
const ABSENCES_ALLOWED: u32 = 3;

/// A container across its restarts.
type ContainerKey = (PodUid, ContainerName);

/// What is remembered of one possible victim.
#[derive(Debug, Default)]
struct Record {
    /// By core kind.
    histories: BTreeMap<u8, History>,
    /// The suspects named lately, each with the samples left until it may be named again.
    reported: BTreeMap<ContainerKey, u32>,
    absences: u32,
}

fn key(target: &Target) -> ContainerKey {
    (target.uid.clone(), target.name.clone())
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}
