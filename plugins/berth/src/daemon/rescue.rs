//! Evicting the stranded pods that the controller names, and telling of it.

use std::collections::BTreeMap;

use berth_cluster::{ApiClient, Event, Eviction};
use berth_engine::{Rescue, RescueStep};
use berth_managers::{PodName, PodTraits, PodUid};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::events::Events;
use super::metrics::{Split, split};

pub(super) struct Rescues {
    client: ApiClient,
    report: Report,
    /// Each ends with its pod, if the eviction was accepted.
    evictions: JoinSet<Option<(PodUid, PodName)>>,
    /// Pods whose eviction was accepted, until they are really gone.
    leaving: BTreeMap<PodUid, PodName>,
}

#[derive(Clone)]
struct Report {
    events: Events,
    results: Split<Counter>,
}

impl Rescues {
    pub(super) fn new(client: ApiClient, events: Events, registry: &mut Registry) -> Self {
        let results = ["spared", "dry_run", "requested", "blocked", "failed", "completed"];
        let results =
            split(registry, "berth_rescues", "What was done about stranded pods", "result", &results);
        Self {
            client,
            report: Report { events, results },
            evictions: JoinSet::new(),
            leaving: BTreeMap::new(),
        }
    }

    pub(super) fn begin(&mut self, rescue: Rescue) {
        match rescue.step {
            RescueStep::Evict => {
                _ = self.evictions.spawn(evict(self.client.clone(), self.report.clone(), rescue))
            }
            RescueStep::DryRun => self.report.tell(&rescue, "dry_run", "In a real run it would be evicted"),
            RescueStep::Spare(why) => self.report.tell(&rescue, "spared", &format!("It is spared: {why}")),
            _ => {}
        }
    }

    /// Ends when an eviction has been answered. Loses nothing when cancelled.
    pub(super) async fn answered(&mut self) -> Option<()> {
        let accepted = self.evictions.join_next().await?;
        self.leaving.extend(accepted.ok().flatten());
        Some(())
    }

    pub(super) fn note_departures(&mut self, watched: &BTreeMap<PodUid, PodTraits>) {
        for (_, pod) in self.leaving.extract_if(.., |uid, _| !watched.contains_key(uid)) {
            info!("pod {pod}: evicted");
            self.report.count("completed");
        }
    }
}

async fn evict(client: ApiClient, report: Report, rescue: Rescue) -> Option<(PodUid, PodName)> {
    let eviction = client.evict(&rescue.pod, &rescue.uid).await;
    let is_accepted = matches!(eviction, Ok(Eviction::Accepted));
    let (result, outcome) = match eviction {
        Ok(Eviction::Accepted) => {
            ("requested", "It is being evicted, so that its controller makes a new one".into())
        }
        Ok(Eviction::Blocked(why)) => ("blocked", format!("Its eviction is blocked: {}", why.escape_debug())),
        Ok(Eviction::Gone) => ("spared", "It has gone already".into()),
        Err(error) => ("failed", format!("It could not be evicted: {:#}", anyhow::Error::new(error))),
    };
    report.tell(&rescue, result, &outcome);
    is_accepted.then_some((rescue.uid, rescue.pod))
}

impl Report {
    fn tell(&self, Rescue { pod, uid, waited, .. }: &Rescue, result: &'static str, outcome: &str) {
        let message = match waited {
            Some(waited) => {
                format!("The pod has waited {} s for room on this node. {outcome}", waited.as_secs())
            }
            None => format!("The pod can never fit on this node. {outcome}"),
        };
        warn!("pod {pod}: {message}");
        self.count(result);
        self.events.send(Event {
            pod: Some((pod.clone(), uid.clone())),
            is_warning: true,
            reason: "Rescue",
            message,
        });
    }

    fn count(&self, result: &'static str) {
        self.results.get_or_create(&[("result", result)]).inc();
    }
}
