//! The answers to the scheduler.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_cluster::ClusterPod;
use berth_managers::{PodUid, Prediction, Reason};
use itertools::Itertools;

use super::attempts::Wake;
use super::nodes::Slots;
use super::{Assumed, Cluster};
use crate::room::Snugness;

/// Longer than a request to the API server can take.
const BINDING_TIMEOUT: Duration = Duration::from_secs(90);

const MAX_SCORE: usize = 10;

/// So many of the best places each get a score of their own. The others share the rest.
const TOLD_APART: usize = 5;

/// Which of the nodes that have room to prefer. Either way, fewer NUMA nodes come first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scoring {
    /// Where the fewest CPUs stay free beside the pod, so that room stays for large pods.
    #[default]
    Pack,
    /// Where the most do.
    Spread,
}

/// Why a node turns a pod down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// Its admission would fail.
    Refused(Reason),
    /// The room is for a pod that has preempted others.
    Nominee,
    /// The pod names a class that the node lacks, or keeps from its namespace.
    Class,
}

/// The nodes that pass, and those that do not. Once enough have passed, the rest are in neither list.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Filtered<'n> {
    /// In the order in which they were tried.
    pub passed: Vec<&'n str>,
    /// Likewise.
    pub refused: Vec<(&'n str, Obstacle)>,
}

/// Why a pod is not bound after all. The scheduler then tries it again.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Veto {
    /// The extender has restarted since the pod was filtered.
    #[error("berth has not been asked about the pod since it started")]
    Unfiltered,
    /// Another pod was quicker.
    #[error("berth finds that the room on the node has gone to another pod")]
    Overtaken,
}

/// What has come of a request to bind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The pod is bound.
    Bound,
    /// It is not.
    Refused,
}

impl Obstacle {
    /// The scheduler groups nodes by these, and tries a pod again whenever one changes. So they are few, and fixed.
    pub fn message(self) -> &'static str {
        match self {
            Self::Refused(Reason::TopologyAffinity) => {
                "node(s) had no NUMA node with room for the pod (berth: TopologyAffinityError)"
            }
            Self::Refused(Reason::SmtAlignment) => {
                "node(s) could not give the pod whole cores (berth: SMTAlignmentError)"
            }
            Self::Refused(Reason::UnexpectedAdmission) => {
                "node(s) had too few free CPUs, memory or devices to pin the pod (berth: UnexpectedAdmissionError)"
            }
            Self::Nominee => "node(s) kept their NUMA room for a preempting pod (berth: Nominated)",
            Self::Class => "node(s) did not offer the pod's class to its namespace (berth: ClassUnavailable)",
        }
    }

    pub(super) fn is_named_in(message: &str) -> bool {
        message.contains("(berth: ")
    }
}

impl Cluster {
    /// Sorts `nodes` by whether they would admit the pod. If none would, the pod is woken once one of them has room.
    pub fn filter<'n>(&mut self, pod: ClusterPod, nodes: &[&'n str], now: Instant) -> Filtered<'n> {
        let (pod, mut filtered, mut refused_by) =
            (self.attempts.candidate(pod), Filtered::default(), Slots::new());
        self.sample.take(nodes, |&name| {
            let slot = self.nodes.slot(name).filter(|_| pod.is_judged());
            match slot.map(|slot| (slot, self.nodes.verdict(slot, &pod, now))) {
                Some((slot, Err(obstacle))) => {
                    refused_by.insert(slot);
                    filtered.refused.push((name, obstacle));
                    false
                }
                verdict => {
                    filtered.passed.push(name);
                    // Nodes that would not pin the pod must not end the search for one that would.
                    !pod.is_judged()
                        || verdict.is_some_and(|(slot, verdict)| {
                            verdict != Ok(None) || self.nodes.is_judged(slot, now)
                        })
                }
            }
        });
        self.attempts.put(pod, filtered.passed.is_empty().then_some(refused_by), self.pods.latest);
        filtered
    }

    /// Scores from 1 to 10 for those of `nodes` that are known to pin the pod.
    pub fn prioritize<'n>(
        &mut self,
        pod: ClusterPod,
        nodes: &[&'n str],
        now: Instant,
    ) -> Vec<(&'n str, usize)> {
        let (pod, scoring) = (self.attempts.candidate(pod), self.scoring);
        let place = |&name: &&'n str| {
            let Snugness { width, cpus_left } =
                self.nodes.verdict(self.nodes.slot(name)?, &pod, now).ok()??;
            Some((name, (width, if scoring == Scoring::Pack { cpus_left } else { u16::MAX - cpus_left })))
        };
        let places: Vec<(&str, (u16, u16))> =
            nodes.iter().filter(|_| pod.is_judged()).filter_map(place).collect();
        let ranks: BTreeMap<(u16, u16), usize> =
            places.iter().map(|&(_, place)| place).unique().sorted().zip(0..).collect();
        let others = ranks.len().saturating_sub(TOLD_APART).max(1);
        let score = |rank: usize| {
            MAX_SCORE
                - rank.min(TOLD_APART)
                - rank.saturating_sub(TOLD_APART) * (MAX_SCORE - TOLD_APART) / others
        };
        places.into_iter().filter_map(|(name, place)| Some((name, score(*ranks.get(&place)?)))).collect()
    }

    /// Checks the pod on its node again, and takes its room. That lapses, unless [`conclude`](Self::conclude) follows or
    /// the watch shows the binding.
    pub fn reserve(&mut self, uid: &PodUid, name: &str, now: Instant) -> Result<Prediction, Veto> {
        let pod = self.attempts.remove(uid).ok_or(Veto::Unfiltered)?;
        let node = self.nodes.get(name);
        let prediction =
            node.filter(|_| pod.is_judged()).map(|node| node.predict(&pod, self.nodes.silent_before(now)));
        let prediction = prediction.transpose().map_err(|_| Veto::Overtaken)?.unwrap_or_default();
        // An earlier binding that the watch has shown stands, whatever comes of this one.
        let is_again = self.assumed.extract_if(.., |it| it.uid == *uid && it.node == name).count() > 0;
        if pod.manifest.spec.needs_room() && (is_again || node.is_none_or(|node| !node.has_pod(uid))) {
            let mut manifest = pod.manifest;
            manifest.prediction = prediction.clone();
            self.arrivals += 1;
            self.nodes.edit(name, now, |node| {
                node.drop_pod(uid, false);
                node.put_pod(manifest, self.arrivals, self.pods.latest)
            });
            self.assumed.push(Assumed {
                uid: uid.clone(),
                node: name.into(),
                expires_at: Some(now + BINDING_TIMEOUT),
                is_again,
            });
            self.nominate(uid, None, now);
        }
        Ok(prediction)
    }

    /// Takes in the API server's answer to a binding.
    pub fn conclude(&mut self, uid: &PodUid, name: &str, outcome: Outcome, now: Instant) {
        let is_it = |assumed: &Assumed| assumed.uid == *uid && assumed.node == name;
        if outcome == Outcome::Refused {
            self.withdraw(now, |assumed| is_it(assumed) && !assumed.is_again);
        } else if let Some(assumed) = self.assumed.iter_mut().find(|assumed| is_it(assumed)) {
            assumed.expires_at = None;
            // A list that is under way may be older than the binding.
            self.nodes.mark_pod(name, uid, self.pods.latest);
        }
    }

    /// Of the nodes on which the scheduler would preempt these victims, keeps those on which the pod would then fit.
    pub fn preempt<V>(
        &self,
        pod: ClusterPod,
        candidates: &mut BTreeMap<&str, V>,
        victims: impl Fn(&V) -> Vec<PodUid>,
        now: Instant,
    ) {
        let nominated = pod.nominated_node.as_deref().and_then(|name| self.nodes.get(name));
        let (pod, silent_before) = (self.attempts.candidate(pod), self.nodes.silent_before(now));
        // The scheduler would go on to other victims, since it takes the first ones' room to be free already.
        let has_room_coming = pod.is_judged()
            && nominated.is_some_and(|node| {
                node.has_departures() && node.fits_without(&pod, &[], silent_before) == Some(true)
            });
        candidates.retain(|name, candidate| {
            let (victims, node) = (victims(candidate), self.nodes.get(name).filter(|_| pod.is_judged()));
            let fits = node.and_then(|node| node.fits_without(&pod, &victims, silent_before));
            !has_room_coming && !victims.is_empty() && fits != Some(false)
        });
    }

    /// A pod that was turned down and would fit now. It comes again until [`woken`](Self::woken) is called.
    pub fn next_wake(&mut self, now: Instant) -> Option<Wake> {
        self.is_synchronized().then(|| self.attempts.next_wake(&mut self.nodes, now))?
    }

    /// The scheduler has been told.
    pub fn woken(&mut self, wake: &Wake) {
        self.attempts.woken(wake);
    }
}
