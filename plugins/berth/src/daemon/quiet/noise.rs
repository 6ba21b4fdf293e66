//! Measuring the noise on exclusive CPUs, in a task of its own, and its metrics.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use berth_engine::{Exclusive, NodeView};
use berth_isolation::{Metered, Noise, NoiseMeter};
use berth_managers::ContainerId;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

type Labels = Vec<(&'static str, String)>;

pub(in crate::daemon) struct Noises {
    targets: watch::Sender<BTreeMap<Labels, Metered>>,
    totals: watch::Receiver<BTreeMap<ContainerId, Noise>>,
}

#[derive(Debug)]
struct Series {
    targets: watch::Receiver<BTreeMap<Labels, Metered>>,
    totals: watch::Receiver<BTreeMap<ContainerId, Noise>>,
}

impl Noises {
    pub(in crate::daemon) fn start(meter: NoiseMeter, registry: &mut Registry) -> Self {
        let (targets, (results, totals)) = (watch::Sender::default(), watch::channel(BTreeMap::new()));
        registry
            .register_collector(Box::new(Series { targets: targets.subscribe(), totals: totals.clone() }));
        tokio::spawn(measure(meter, targets.subscribe(), results));
        Self { targets, totals }
    }

    pub(super) fn publish(&self, node: NodeView<'_>) {
        let running = node.exclusive().filter(|it| it.has_started && node.is_ledger_current());
        let targets = running.filter_map(|container| {
            let (run, place) = (container.run?, &container.place);
            let cgroup = run.cgroup.clone().filter(|_| !place.shares_pool);
            Some((labels(&container), Metered::new(run.id.clone(), &place.cpus | &place.idle_cpus, cgroup)))
        });
        self.targets.send_replace(targets.collect());
    }

    /// `None` until the container has been read twice.
    pub(super) fn of(&self, container: &ContainerId) -> Option<Noise> {
        self.totals.borrow().get(container).copied()
    }
}

pub(super) fn labels(Exclusive { pod, name, .. }: &Exclusive<'_>) -> Labels {
    vec![("namespace", pod.namespace.clone()), ("pod", pod.name.clone()), ("container", name.as_str().into())]
}

async fn measure(
    mut meter: NoiseMeter,
    mut targets: watch::Receiver<BTreeMap<Labels, Metered>>,
    totals: watch::Sender<BTreeMap<ContainerId, Noise>>,
) {
    let listed =
        |targets: watch::Ref<'_, BTreeMap<Labels, Metered>>| Vec::from_iter(targets.values().cloned());
    while let Ok(containers) = targets.wait_for(|targets| !targets.is_empty()).await.map(listed) {
        let Ok(read) = spawn_blocking(move || (meter.read(&containers, Instant::now), meter)).await else {
            return;
        };
        meter = read.1;
        totals.send_replace(read.0);
        sleep(meter.interval()).await;
    }
}

impl Series {
    fn family<M: EncodeMetric>(
        &self,
        encoder: &mut DescriptorEncoder,
        (name, help): (&str, &str),
        metric: impl Fn(&Noise) -> Option<M>,
    ) -> fmt::Result {
        let (targets, totals) = (self.targets.borrow().clone(), self.totals.borrow().clone());
        let members = targets.iter().filter_map(|(labels, it)| Some((labels, metric(totals.get(&it.id)?)?)));
        let mut members = members.peekable();
        if members.peek().is_none() {
            return Ok(());
        }
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        members.try_for_each(|(labels, metric)| metric.encode(family.encode_family(labels)?))
    }
}

impl Collector for Series {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let interrupts =
            ("berth_container_interrupts", "Device interrupts on the container's exclusive CPUs.");
        self.family(&mut encoder, interrupts, |noise| noise.interrupts.map(ConstCounter::new))?;
        let others = (
            "berth_container_others_cpu_seconds",
            "Time that others took on the container's exclusive CPUs.",
        );
        self.family(&mut encoder, others, |noise| {
            noise.others.map(|time| ConstCounter::new(time.as_secs_f64()))
        })
    }
}
