//! The metrics of placement: counts of what has happened, and gauges of who holds what. See `docs/metrics.md`.

use std::fmt;
use std::time::Duration;

use berth_engine::{Engine, Mode, News, Notice};
use berth_managers::Grant;
use berth_topology::Machine;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use tokio::sync::watch;

use super::storage::StateFile;
use super::waiting::Waiting;

/// Metrics that differ in one label, whose values are berth's own words.
type Split<M> = Family<[(&'static str, &'static str); 1], M>;

const REASONS: [&str; 4] =
    ["TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError", "StateNotSaved"];

pub(super) struct Metrics {
    pub(super) missed: Counter,
    pub(super) sweeps: Counter,
    pub(super) repairs: Counter,
    pub(super) updates: Counter,
    pub(super) settings_valid: Gauge,
    placements: Split<Counter>,
    aligned: Split<Counter>,
    refusals: Split<Counter>,
    misaligned: Counter,
    releases: Counter,
    replies: Split<Histogram>,
    levels: watch::Sender<Vec<Level>>,
}

/// One gauge and its values. They are replaced together, so that a scrape sees one moment.
#[derive(Debug)]
struct Level {
    name: &'static str,
    help: &'static str,
    values: Vec<(Vec<(&'static str, String)>, u64)>,
}

#[derive(Debug)]
struct Levels(watch::Receiver<Vec<Level>>);

impl Metrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let (levels, latest) = watch::channel(Vec::new());
        registry.register_collector(Box::new(Levels(latest)));
        // From 50 µs to the runtime's usual limit of 2 s.
        let replies =
            Split::<Histogram>::new_with_constructor(|| Histogram::new(exponential_buckets(50e-6, 2.0, 16)));
        registry.register("berth_reply_duration_seconds", "Time to answer the runtime", replies.clone());
        Self {
            missed: add(
                registry,
                "berth_missed_containers",
                "Containers that were due a place and started without berth",
            ),
            sweeps: add(registry, "berth_sweeps", "Looks for allocations whose pods have ended"),
            repairs: add(
                registry,
                "berth_repairs",
                "Cgroups that someone else had changed, and that were set right",
            ),
            updates: add(
                registry,
                "berth_runtime_updates",
                "Changes to existing containers sent to the runtime",
            ),
            settings_valid: add(
                registry,
                "berth_settings_valid",
                "Whether the settings file is in force, and not the last good one",
            ),
            placements: split(
                registry,
                "berth_placements",
                "Containers given a place",
                "resource",
                &["cpu", "memory"],
            ),
            aligned: split(
                registry,
                "berth_aligned_placements",
                "Containers whose exclusive CPUs are whole cores, in one L3 cache, or on one NUMA node",
                "boundary",
                &["physical_cpu", "uncore_cache", "numa_node"],
            ),
            refusals: split(
                registry,
                "berth_refusals",
                "Refused attempts to create or resize a container",
                "reason",
                &REASONS,
            ),
            misaligned: add(
                registry,
                "berth_misaligned_containers",
                "Times that a container was placed away from a device",
            ),
            releases: add(
                registry,
                "berth_releases",
                "Times that a pod gave back its place or its init containers' CPUs",
            ),
            replies,
            levels,
        }
    }

    pub(super) fn count(&self, notice: &Notice, machine: &Machine) {
        match notice {
            Notice::Pod(_, _, News::Placed(grant) | News::Moved(grant)) => {
                self.count_placement(grant, machine)
            }
            Notice::Pod(_, _, News::Refused(_, why)) => {
                let reason = REASONS.into_iter().find(|reason| why.starts_with(reason)).unwrap_or(REASONS[3]);
                self.refusals.get_or_create(&[("reason", reason)]).inc();
            }
            Notice::Pod(_, _, News::Misaligned(..)) => _ = self.misaligned.inc(),
            Notice::Pod(_, _, News::Released(_)) => _ = self.releases.inc(),
            _ => {}
        }
    }

    pub(super) fn time_reply(&self, event: &'static str, took: Duration) {
        self.replies.get_or_create(&[("event", event)]).observe(took.as_secs_f64());
    }

    /// Takes the gauges' values afresh.
    pub(super) fn publish(&self, engine: &Engine<StateFile>, waiting: &Waiting, is_synchronized: bool) {
        let is_enforcing = engine.mode() == Mode::Enforce;
        let refused = waiting.iter().filter(|wait| wait.refused_at.is_some()).count();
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
                is_synchronized.into(),
            ),
            Level::single(
                "berth_waiting_containers",
                "Containers whose start or resize is being refused.",
                refused,
            ),
            Level::single(
                "berth_unpinned_containers",
                "Containers that run without the place that they are due.",
                waiting.iter().count() - refused,
            ),
        ];
        // An observer does not know all that the kubelet has given out.
        if is_enforcing {
            levels.extend(holdings(engine));
        }
        self.levels.send_replace(levels);
    }

    fn count_placement(&self, grant: &Grant, machine: &Machine) {
        let Grant { cpus, mems, .. } = grant;
        for (resource, is_given) in [("cpu", !cpus.is_empty()), ("memory", !mems.is_empty())] {
            self.placements.get_or_create(&[("resource", resource)]).inc_by(is_given.into());
        }
        if cpus.is_empty() {
            return;
        }
        let cores = machine.cores().iter().filter(|core| core.cpus.intersects(cpus));
        for (boundary, is_within) in [
            ("physical_cpu", cores.map(|core| core.cpus.len()).sum::<usize>() == cpus.len()),
            ("uncore_cache", machine.caches().iter().any(|cache| cpus.is_subset(&cache.cpus))),
            ("numa_node", (&machine.nodes_of(cpus) | mems).len() == 1),
        ] {
            self.aligned.get_or_create(&[("boundary", boundary)]).inc_by(is_within.into());
        }
    }
}

fn holdings(engine: &Engine<StateFile>) -> [Level; 6] {
    let (allocator, ledger) = (engine.allocator(), engine.ledger());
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
            "Ways in which what runs is at odds with the settings or the machine.",
            engine.audit().len(),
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

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// Each series starts at zero, so that its first rise shows in a rate.
fn split(
    registry: &mut Registry,
    name: &str,
    help: &str,
    label: &'static str,
    values: &[&'static str],
) -> Split<Counter> {
    let family: Split<Counter> = add(registry, name, help);
    values.iter().for_each(|&value| drop(family.get_or_create(&[(label, value)])));
    family
}
