//! The task that looks for noisy neighbours in each round, tells of them, and responds as the settings say.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_cluster::{ApiClient, Event, Eviction};
use berth_cpi::{Action, Decision, Detector, Finding, Responder, Response, Round, Target};
use berth_engine::Mode;
use berth_managers::{MilliCpu, PodUid};
use berth_topology::Machine;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::{info, warn};

use super::tally::{Pair, Tally};
use super::{Targets, ThrottleAsk};

pub(super) struct Neighbors {
    detector: Detector,
    responder: Responder,
    action: Action,
    dry_run: bool,
    client: ApiClient,
    throttles: mpsc::Sender<ThrottleAsk>,
    tally: Tally,
    /// The series of findings, each with its two pods. It goes when either does.
    series: BTreeMap<Pair, [PodUid; 2]>,
    /// Pods whose eviction was accepted, until they are really gone.
    leaving: Vec<Target>,
}

impl Neighbors {
    pub(super) fn new(
        machine: &Machine,
        response: Response,
        client: ApiClient,
        throttles: mpsc::Sender<ThrottleAsk>,
        tally: Tally,
    ) -> Self {
        Self {
            detector: Detector::new(machine),
            action: response.action,
            dry_run: response.dry_run,
            responder: Responder::new(response),
            client,
            throttles,
            tally,
            series: BTreeMap::new(),
            leaving: Vec::new(),
        }
    }

    pub(super) async fn run(
        mut self,
        mut rounds: mpsc::Receiver<Round>,
        mut targets: watch::Receiver<Targets>,
    ) {
        // Responses are limited by the real clock, whatever a round says of its time.
        let start = Instant::now();
        loop {
            tokio::select! {
                Some(round) = rounds.recv() => {
                    for finding in self.detector.observe(&round) {
                        // An observer changes nothing on the node.
                        let is_dry = self.dry_run || targets.borrow().mode == Mode::Observe;
                        let outcome = self.respond(&finding, start.elapsed(), is_dry).await;
                        self.report(&finding, &outcome).await;
                    }
                }
                Ok(()) = targets.changed() => {}
                else => break,
            }
            self.note_departures(&targets.borrow());
        }
    }

    /// Returns what came of it, as a sentence.
    async fn respond(&mut self, finding: &Finding, at: Duration, is_dry: bool) -> String {
        let suspect = &finding.suspect;
        let (result, outcome) = match self.responder.decide(finding, at) {
            Decision::Report => return "berth is set only to report this".into(),
            Decision::Spare(protection) => ("spared", format!("The suspect is spared: {protection}")),
            Decision::Throttle { .. } if is_dry => {
                ("dry_run", "In a real run the suspect would be throttled".into())
            }
            Decision::Evict if is_dry => ("dry_run", "In a real run the suspect would be evicted".into()),
            Decision::Throttle { quota, duration } => match self.throttle(suspect, quota, duration).await {
                Ok(false) => ("spared", "The suspect is throttled already".into()),
                Ok(true) => {
                    ("applied", format!("The suspect is limited to {}m of CPU for {duration:?}", quota.0))
                }
                Err(error) => ("failed", format!("The suspect could not be throttled: {error:#}")),
            },
            Decision::Evict if self.leaving.iter().any(|evicted| evicted.uid == suspect.uid) => {
                ("spared", "The suspect is being evicted already".into())
            }
            Decision::Evict => match self.client.evict(&suspect.pod, &suspect.uid).await {
                Ok(Eviction::Accepted) => {
                    self.leaving.push(suspect.clone());
                    ("requested", "The suspect is being evicted".into())
                }
                Ok(Eviction::Blocked(why)) => {
                    ("blocked", format!("The suspect's eviction is blocked: {}", why.escape_debug()))
                }
                Ok(Eviction::Gone) => ("spared", "The suspect has gone already".into()),
                Err(error) => {
                    ("failed", format!("The suspect could not be evicted: {:#}", anyhow::Error::new(error)))
                }
            },
        };
        self.tally.response(if self.action == Action::Evict { "evict" } else { "throttle" }, result);
        outcome
    }

    async fn throttle(&self, suspect: &Target, quota: MilliCpu, duration: Duration) -> anyhow::Result<bool> {
        let (reply, outcome) = oneshot::channel();
        // If the request cannot be sent it is dropped, and the outcome says so.
        let _ =
            self.throttles.send(ThrottleAsk { cgroup: suspect.cgroup.clone(), quota, duration, reply }).await;
        outcome.await?.map_err(anyhow::Error::msg)
    }

    async fn report(&mut self, finding: &Finding, outcome: &str) {
        let Finding { victim, suspect, score, cpi, threshold, shared } = finding;
        self.series.insert(self.tally.finding(victim, suspect), [victim.uid.clone(), suspect.uid.clone()]);
        let message = format!(
            "Container {} of {} has a CPI of {cpi:.2}, above its usual {threshold:.2} at most. The CPU use of container \
             {} of {} explains this best (score {score:.2}; shared: {shared}). {outcome}",
            victim.name, victim.pod, suspect.name, suspect.pod,
        );
        warn!("{message}");
        for Target { pod, uid, .. } in [victim, suspect] {
            let pod = Some((pod.clone(), uid.clone()));
            let event = Event { pod, is_warning: true, reason: "NoisyNeighbor", message: message.clone() };
            if let Err(error) = self.client.record(&event).await {
                warn!("{:#}", anyhow::Error::new(error));
            }
        }
    }

    fn note_departures(&mut self, targets: &Targets) {
        let is_gone = |uid: &PodUid| {
            targets.watched.binary_search(uid).is_err()
                && targets.containers.iter().all(|target| target.uid != *uid)
        };
        for (pair, _) in self.series.extract_if(.., |_, pods| pods.iter().any(is_gone)) {
            self.tally.forget(&pair);
        }
        for evicted in self.leaving.extract_if(.., |evicted| is_gone(&evicted.uid)) {
            info!("pod {}: evicted", evicted.pod);
            self.tally.response("evict", "completed");
        }
    }
}

/// A successor under new settings starts afresh, and would never remove these series.
impl Drop for Neighbors {
    fn drop(&mut self) {
        self.series.keys().for_each(|pair| self.tally.forget(pair));
    }
}
