//! The metrics that show who holds what. See `docs/metrics.md`.

use std::fmt;

use berth_engine::{Mode, NodeView};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

pub(super) struct Gauges(watch::Sender<Vec<Level>>);

/// One gauge and its values. They are replaced together, so that a scrape sees one moment.
#[derive(Debug)]
pub(super) struct Level {
    pub(super) name: &'static str,
    pub(super) help: &'static str,
    pub(super) values: Vec<(Vec<(&'static str, String)>, u64)>,
}

#[derive(Debug)]
struct Levels(watch::Receiver<Vec<Level>>);

impl Gauges {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let (levels, latest) = watch::channel(Vec::new());
        registry.register_collector(Box::new(Levels(latest)));
        Self(levels)
    }

    /// Takes the gauges' values afresh.
    pub(super) fn publish(&self, view: NodeView<'_>) {
        let is_enforcing = view.mode() == Mode::Enforce;
        let refused = view.unplaced().filter(|container| container.is_refused).count();
        let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
        let mut levels = vec![
            Level { name: "berth_build_info", help: "Always 1.", values: vec![(version, 1)] },
            Level::single(
                "berth_enforcing",
                "Whether berth manages the node, and does not only observe.",
                is_enforcing.into(),
            ),
            Level::single(
                "berth_runtime_synchronized",
                "Whether the runtime is asking berth.",
                view.is_synchronized().into(),
            ),
            Level::single(
                "berth_waiting_containers",
                "Containers whose start or resize is being refused.",
                refused,
            ),
            Level::single(
                "berth_unpinned_containers",
                "Containers that should have exclusive CPUs or bound memory and run without.",
                view.unplaced().count() - refused,
            ),
        ];
        // An observer does not know all that the kubelet has given out.
        if is_enforcing {
            levels.extend(holdings(view));
        }
        self.set(levels);
    }

    pub(super) fn set(&self, levels: Vec<Level>) {
        self.0.send_replace(levels);
    }
}

fn holdings(view: NodeView<'_>) -> [Level; 6] {
    let (allocator, ledger) = (view.allocator(), view.ledger());
    let cpus = |name, help, cpus| {
        let nodes = allocator.machine().nodes().iter().filter(|node| !node.cpus.is_empty());
        let values =
            nodes.map(|node| (vec![("numa_node", node.id.to_string())], (&node.cpus & cpus).len() as u64));
        Level { name, help, values: values.collect() }
    };
    let memory = |name, help, is_net: bool| {
        let pools = allocator.memory_nodes().iter().flat_map(|node| {
            allocator.allocatable(node).map(move |(kind, bytes)| {
                let held = if is_net { ledger.charged(node, kind) } else { 0 };
                (
                    vec![("numa_node", node.to_string()), ("type", kind.to_string())],
                    bytes.saturating_sub(held),
                )
            })
        });
        Level { name, help, values: pools.collect() }
    };
    let free = &allocator.allocatable_cpus() - ledger.exclusive_cpus();
    [
        Level::single(
            "berth_shared_pool_cpus",
            "CPUs that shared containers run on.",
            allocator.shared_pool(ledger).len(),
        ),
        Level::single(
            "berth_conflicts",
            "Conflicts between running containers and the settings or the machine.",
            view.audit().len(),
        ),
        cpus("berth_exclusive_cpus", "CPUs that containers have to themselves.", ledger.exclusive_cpus()),
        cpus("berth_free_cpus", "CPUs that can still be given out.", &free),
        memory("berth_allocatable_memory_bytes", "Memory and hugepages for Guaranteed pods.", false),
        memory("berth_free_memory_bytes", "Memory and hugepages that can still be given out.", true),
    ]
}

impl Level {
    fn single(name: &'static str, help: &'static str, value: usize) -> Self {
        Self { name, help, values: vec![(Vec::new(), value as u64)] }
    }
}

impl Collector for Levels {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Level { name, help, values } in self.0.borrow().iter().filter(|level| !level.values.is_empty()) {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            match values.as_slice() {
                [(labels, value)] if labels.is_empty() => ConstGauge::new(*value).encode(family)?,
                _ => values.iter().try_for_each(|(labels, value)| {
                    ConstGauge::new(*value).encode(family.encode_family(labels)?)
                })?,
            }
        }
        Ok(())
    }
}
