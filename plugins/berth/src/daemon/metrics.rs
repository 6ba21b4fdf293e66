//! The metrics that count what has happened. See `docs/metrics.md`.

use std::time::Duration;

use berth_engine::{Denied, Notice, PodNotice};
use berth_managers::{Grant, Reason};
use berth_topology::Machine;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use super::gauges::Gauges;

/// Metrics that differ in one label, whose values are berth's own words.
pub(super) type Split<M> = Family<[(&'static str, &'static str); 1], M>;

/// The one reason for a refusal that the kubelet has no name for.
const NOT_SAVED: &str = "StateNotSaved";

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
    pub(super) gauges: Gauges,
}

impl Metrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        // From 50 µs to the runtime's usual limit of 2 s.
        let replies =
            Split::<Histogram>::new_with_constructor(|| Histogram::new(exponential_buckets(50e-6, 2.0, 16)));
        registry.register("berth_reply_duration_seconds", "Time to answer the runtime", replies.clone());
        Self {
            missed: add(
                registry,
                "berth_missed_containers",
                "Containers that should be pinned and started without berth",
            ),
            sweeps: add(registry, "berth_sweeps", "Checks for allocations whose pods have ended"),
            repairs: add(
                registry,
                "berth_repairs",
                "Cgroups that someone else had changed, and that berth restored",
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
                &[Reason::ALL.map(Reason::name).as_slice(), &[NOT_SAVED]].concat(),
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
            gauges: Gauges::register(registry),
        }
    }

    pub(super) fn count(&self, notice: &Notice, machine: &Machine) {
        match notice {
            Notice::Pod(_, _, PodNotice::Placed(grant) | PodNotice::Moved(grant)) => {
                self.count_placement(grant, machine)
            }
            Notice::Pod(_, _, PodNotice::Refused(_, denied)) => {
                let reason = match denied {
                    Denied::Refused(refusal) => refusal.reason.name(),
                    Denied::DevicesUnknown(_) => Reason::TopologyAffinity.name(),
                    Denied::Unsaved(_) => NOT_SAVED,
                };
                self.refusals.get_or_create(&[("reason", reason)]).inc();
            }
            Notice::Pod(_, _, PodNotice::Misaligned(..)) => _ = self.misaligned.inc(),
            Notice::Pod(_, _, PodNotice::Released(_)) => _ = self.releases.inc(),
            _ => {}
        }
    }

    pub(super) fn time_reply(&self, event: &'static str, took: Duration) {
        self.replies.get_or_create(&[("event", event)]).observe(took.as_secs_f64());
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

pub(super) fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// Each series starts at zero, so that its first rise shows in a rate.
pub(super) fn split(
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
