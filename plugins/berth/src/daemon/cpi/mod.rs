//! Measuring containers and dealing with noisy neighbours, on a thread and a task of their own. The engine's task
//! only tells them what runs and sets throttles for them, and never waits for either.

mod neighbors;
mod rehearsal;
mod tally;
mod throttle;

use std::collections::BTreeMap;

use std::time::Duration;

use anyhow::Context;
use berth_cgroup::Hierarchy;
use berth_cluster::{Actor, WatchEvent};
use berth_cpi::{Collector, Config, Target};
use berth_engine::{Engine, Mode};
use berth_managers::{PodTraits, PodUid};
use berth_topology::Machine;
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, watch};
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
    collector: Collector,
    scene: watch::Sender<Scene>,
    traits: BTreeMap<PodUid, PodTraits>,
    publish_at: Option<Instant>,
    tally: Tally,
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
    /// Starts the collector and detection, and adds their metrics to `registry`.
    pub(super) fn start(
        settings: Cpi,
        machine: &Machine,
        hierarchy: &Hierarchy,
        actor: Actor,
        registry: &mut Registry,
    ) -> anyhow::Result<(Self, mpsc::Receiver<ThrottleAsk>)> {
        let Cpi { counters, window, interval, budget, response, rehearsal } = settings;
        let (scene, scenes) = watch::channel(Scene::default());
        let (round_sender, rounds) = mpsc::channel(4);
        let measured = rehearsal.is_none().then(|| round_sender.clone());
        if let Some(file) = rehearsal {
            tokio::spawn(rehearsal::follow(file, hierarchy.clone(), scenes.clone(), round_sender));
        }
        // A round that finds detection still busy with earlier ones is left out.
        let on_round = move |round| drop(measured.as_ref().map(|rounds| rounds.try_send(round)));
        let config = Config { cgroup_root: hierarchy.root().into(), window, interval, budget, counters };
        let collector =
            Collector::start(config, machine, on_round).context("cannot start the thread that measures")?;
        registry.register_collector(Box::new(collector.metrics()));

        let tally = Tally::register(registry);
        let (throttle_sender, throttles) = mpsc::channel(1);
        tokio::spawn(
            Neighbors::new(machine, response, actor, throttle_sender, tally.clone()).run(rounds, scenes),
        );
        Ok((Self { collector, scene, traits: BTreeMap::new(), publish_at: None, tally }, throttles))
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
        self.collector.set_targets(targets.clone());
        self.scene.send_replace(Scene {
            targets,
            watched: self.traits.keys().cloned().collect(),
            mode: engine.mode(),
        });
    }
}
