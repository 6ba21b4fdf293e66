//! Measuring containers and dealing with noisy neighbours, on a thread and a task of their own. The main loop
//! only tells them what runs and sets throttles for them, and never waits for either.

mod neighbors;
mod rehearsal;
mod tally;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::Context;
use berth_cgroup::Hierarchy;
use berth_cluster::ApiClient;
use berth_cpi::{Collector, Config, Metrics, Target};
use berth_engine::{Mode, NodeView};
use berth_managers::{CgroupPath, MilliCpu, PodTraits, PodUid};
use berth_topology::{Core, Machine};
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tracing::info;

use self::neighbors::Neighbors;
use self::tally::Tally;
use crate::settings::{Cpi, Isolation};

/// A request to limit a container's CPU.
pub(super) struct ThrottleAsk {
    pub(super) cgroup: CgroupPath,
    pub(super) quota: MilliCpu,
    pub(super) duration: Duration,
    /// Gets `false` if the container is throttled already.
    pub(super) reply: oneshot::Sender<Result<bool, String>>,
}

/// What the main loop holds of all this.
pub(super) struct Measuring {
    hierarchy: Hierarchy,
    client: ApiClient,
    throttles: mpsc::Sender<ThrottleAsk>,
    series: watch::Sender<Metrics>,
    measurement: Option<Measurement>,
    targets: watch::Sender<Targets>,
    tally: Tally,
}

/// Measurement and detection under one set of settings. Dropping it ends both.
struct Measurement {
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
struct Targets {
    containers: Vec<Target>,
    /// The pods that the API server has, in order.
    watched: Vec<PodUid>,
    mode: Mode,
}

impl Measuring {
    /// Adds the metrics to `registry`. Nothing is measured until [`configure`](Self::configure) says how.
    pub(super) fn new(
        hierarchy: Hierarchy,
        client: ApiClient,
        registry: &mut Registry,
    ) -> (Self, mpsc::Receiver<ThrottleAsk>) {
        let (series, latest) = watch::channel(Metrics::default());
        registry.register_collector(Box::new(LatestSeries(latest)));
        let (throttles, asks) = mpsc::channel(1);
        let measuring = Self {
            hierarchy,
            client,
            throttles,
            series,
            measurement: None,
            targets: watch::Sender::default(),
            tally: Tally::register(registry),
        };
        (measuring, asks)
    }

    /// Starts over if the settings or the cores are new, since the baselines then no longer hold.
    pub(super) fn configure(&mut self, settings: Cpi, machine: &Machine) -> anyhow::Result<()> {
        if self
            .measurement
            .as_ref()
            .is_some_and(|old| old.settings == settings && old.cores == machine.cores())
        {
            return Ok(());
        }
        self.measurement = None;
        let Cpi { counters, window, interval, budget, response, rehearsal } = settings.clone();
        let (round_sender, rounds) = mpsc::channel(4);
        let measured = rehearsal.is_none().then(|| round_sender.clone());
        let mut tasks = JoinSet::new();
        if let Some(file) = rehearsal {
            tasks.spawn(rehearsal::follow(
                file,
                self.hierarchy.clone(),
                self.targets.subscribe(),
                round_sender,
            ));
        }
        // A round that finds detection still busy with earlier ones is left out.
        let on_round = move |round| drop(measured.as_ref().map(|rounds| rounds.try_send(round)));
        let config = Config { cgroup_root: self.hierarchy.root().into(), window, interval, budget, counters };
        let collector =
            Collector::start(config, machine, on_round).context("cannot start the thread that measures")?;
        self.series.send_replace(collector.metrics());

        let neighbors = Neighbors::new(
            machine,
            response,
            self.client.clone(),
            self.throttles.clone(),
            self.tally.clone(),
        );
        tasks.spawn(neighbors.run(rounds, self.targets.subscribe()));
        self.measurement =
            Some(Measurement { settings, cores: machine.cores().into(), collector, _tasks: tasks });
        Ok(())
    }

    /// Those of the collector that is at work.
    pub(super) fn metrics(&self) -> Metrics {
        self.series.borrow().clone()
    }

    pub(super) fn throttle_ended(&self, cgroup: &CgroupPath) {
        info!("the throttle on {cgroup} has ended");
        self.tally.response("throttle", "restored");
    }

    /// Says what there is to measure. `traits` are those of every pod that the API server has.
    pub(super) fn publish(
        &self,
        node: NodeView<'_>,
        traits: &BTreeMap<PodUid, PodTraits>,
        isolation: &Isolation,
    ) {
        let containers = node.running().filter_map(|(sandbox, container)| {
            let mut traits = traits.get(&sandbox.uid).cloned();
            if isolation.of(node.class(&sandbox.uid, &container.name)).declines_counters {
                // A pod without a manifest has no traits to say so in, and is not measured at all.
                traits.as_mut()?.declines_counters = true;
            }
            Some(Target {
                id: container.id.clone(),
                name: container.name.clone(),
                pod: sandbox.name.clone(),
                uid: sandbox.uid.clone(),
                cgroup: container.cgroup.clone()?,
                qos: sandbox.qos,
                traits,
            })
        });
        let containers: Vec<Target> = containers.collect();
        if let Some(measurement) = &self.measurement {
            measurement.collector.set_targets(containers.clone());
        }
        self.targets.send_replace(Targets {
            containers,
            watched: traits.keys().cloned().collect(),
            mode: node.mode(),
        });
    }
}
