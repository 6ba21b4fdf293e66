//! Measuring containers and dealing with noisy neighbours, on a thread and a task of their own. The engine's task
//! only tells them what runs and sets throttles for them, and never waits for either.

mod neighbors;
mod rehearsal;
mod tally;
mod throttle;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::Context;
use berth_cgroup::Hierarchy;
use berth_cluster::{Actor, WatchEvent};
use berth_cpi::{Collector, Config, Metrics, Target};
use berth_engine::{Engine, Mode};
use berth_managers::{PodTraits, PodUid};
use berth_topology::{Core, Machine};
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::neighbors::Neighbors;
use self::tally::Tally;
pub(super) use self::throttle::{ThrottleAsk, undo_throttle};
use super::storage::StateFile;
use crate::settings::Cpi;

/// Changes are passed on together after this long, so that a burst of pods costs one list of targets.
const PUBLISH_DELAY: Duration = Duration::from_millis(500);

/// What the engine's task holds of all this.
pub(super) struct Measuring {
    hierarchy: Hierarchy,
    actor: Actor,
    throttles: mpsc::Sender<ThrottleAsk>,
    series: watch::Sender<Metrics>,
    campaign: Option<Campaign>,
    scene: watch::Sender<Scene>,
    traits: BTreeMap<PodUid, PodTraits>,
    publish_at: Option<Instant>,
    tally: Tally,
}

/// Measurement and detection under one set of settings. Dropping it ends both.
struct Campaign {
    settings: Cpi,
    cores: Vec<Core>,
    collector: Collector,
    _tasks: JoinSet<()>,
}

/// The series of whichever collector is at work.
#[derive(Debug)]
struct LatestSeries(watch::Receiver<Metrics>);

impl prometheus_client::collector::Collector for LatestSeries {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let metrics = self.0.borrow().clone();
        metrics.encode(encoder)
    }
}

/// What is on the node.
#[derive(Default)]
struct Scene {
    targets: Vec<Target>,
    /// The pods that the API server has, in order.
    watched: Vec<PodUid>,
    mode: Mode,
}

impl Measuring {
    /// Adds the metrics to `registry`. Nothing is measured until [`configure`](Self::configure) says how.
    pub(super) fn new(
        hierarchy: Hierarchy,
        actor: Actor,
        registry: &mut Registry,
    ) -> (Self, mpsc::Receiver<ThrottleAsk>) {
        let (series, latest) = watch::channel(Metrics::default());
        registry.register_collector(Box::new(LatestSeries(latest)));
        let (throttles, asks) = mpsc::channel(1);
        let measuring = Self {
            hierarchy,
            actor,
            throttles,
            series,
            campaign: None,
            scene: watch::Sender::default(),
            traits: BTreeMap::new(),
            publish_at: None,
            tally: Tally::register(registry),
        };
        (measuring, asks)
    }

    /// Starts over if the settings or the cores are new, since the baselines then no longer hold.
    pub(super) fn configure(&mut self, settings: Cpi, machine: &Machine) -> anyhow::Result<()> {
        if self.campaign.as_ref().is_some_and(|old| old.settings == settings && old.cores == machine.cores())
        {
            return Ok(());
        }
        self.campaign = None;
        let Cpi { counters, window, interval, budget, response, rehearsal } = settings.clone();
        let (round_sender, rounds) = mpsc::channel(4);
        let measured = rehearsal.is_none().then(|| round_sender.clone());
        let mut tasks = JoinSet::new();
        if let Some(file) = rehearsal {
            tasks.spawn(rehearsal::follow(
                file,
                self.hierarchy.clone(),
                self.scene.subscribe(),
                round_sender,
            ));
        }
        // A round that finds detection still busy with earlier ones is left out.
        let on_round = move |round| drop(measured.as_ref().map(|rounds| rounds.try_send(round)));
        let config = Config { cgroup_root: self.hierarchy.root().into(), window, interval, budget, counters };
        let collector =
            Collector::start(config, machine, on_round).context("cannot start the thread that measures")?;
        self.series.send_replace(collector.metrics());

        let neighbors =
            Neighbors::new(machine, response, self.actor.clone(), self.throttles.clone(), self.tally.clone());
        tasks.spawn(neighbors.run(rounds, self.scene.subscribe()));
        self.campaign = Some(Campaign { settings, cores: machine.cores().into(), collector, _tasks: tasks });
        self.note_change();
        Ok(())
    }

    /// Those of the collector that is at work.
    pub(super) fn metrics(&self) -> Metrics {
        self.series.borrow().clone()
    }

    pub(super) fn on_watch(&mut self, event: &WatchEvent) {
        match event {
            WatchEvent::Listed(pods) => {
                self.traits = pods.iter().map(|pod| (pod.spec.uid.clone(), pod.traits.clone())).collect()
            }
            WatchEvent::Changed(pod) if self.traits.get(&pod.spec.uid) != Some(&pod.traits) => {
                self.traits.insert(pod.spec.uid.clone(), pod.traits.clone());
            }
            WatchEvent::Deleted(uid) => drop(self.traits.remove(uid)),
            _ => return,
        }
        self.note_change();
    }

    /// The containers or the mode may have changed.
    pub(super) fn note_change(&mut self) {
        self.publish_at.get_or_insert_with(|| Instant::now() + PUBLISH_DELAY);
    }

    /// Waits until it is time to [`publish`](Self::publish).
    pub(super) async fn is_due(&self) {
        match self.publish_at {
            Some(time) => sleep_until(time).await,
            None => std::future::pending().await,
        }
    }

    pub(super) fn publish(&mut self, engine: &Engine<StateFile>) {
        self.publish_at = None;
        let targets = engine.running().filter_map(|(sandbox, container)| {
            Some(Target {
                id: container.id.clone(),
                name: container.name.clone(),
                pod: sandbox.name.clone(),
                uid: sandbox.uid.clone(),
                cgroup: container.cgroup.clone()?,
                qos: sandbox.qos,
                traits: self.traits.get(&sandbox.uid).cloned(),
            })
        });
        let targets: Vec<Target> = targets.collect();
        if let Some(campaign) = &self.campaign {
            campaign.collector.set_targets(targets.clone());
        }
        self.scene.send_replace(Scene {
            targets,
            watched: self.traits.keys().cloned().collect(),
            mode: engine.mode(),
        });
    }
}
