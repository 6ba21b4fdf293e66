//! The Prometheus series. A scrape sees the sampler's last snapshot, and touches no file or counter.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_cgroup::Usage;
use berth_model::{ContainerName, PodName};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::lock;
use super::self_test::Status;
use super::turn::Dropped;
use crate::Counts;

/// The collector's series under their full names, for a registry without a prefix. Clones share their values.
#[derive(Clone, Debug, Default)]
pub struct Metrics(Arc<Mutex<Arc<Snapshot>>>);

#[derive(Debug, Default)]
pub(super) struct Snapshot {
    pub(super) status: Status,
    pub(super) open_descriptors: usize,
    pub(super) budget: usize,
    pub(super) dropped: BTreeMap<Dropped, u64>,
    pub(super) containers: Vec<Series>,
}

/// The values of one container.
#[derive(Debug)]
pub(super) struct Series {
    pub(super) pod: PodName,
    pub(super) container: ContainerName,
    pub(super) usage: Usage,
    pub(super) totals: Vec<Counts>,
    pub(super) latest: Vec<Counts>,
    pub(super) coverage: Option<f64>,
}

impl Metrics {
    /// What `each` makes of every container's CPI in its latest turn, over all kinds of core. If there is no CPI,
    /// the error is the reason that `berth_cpi_available` gives.
    pub fn latest_cpi<T>(
        &self,
        each: impl Fn(&PodName, &ContainerName, f64) -> T,
    ) -> Result<Vec<T>, &'static str> {
        let snapshot = lock(&self.0).clone();
        if snapshot.status != Status::Available {
            return Err(snapshot.status.reason());
        }
        let measured = snapshot.containers.iter().filter_map(|one| {
            let sum =
                |count: fn(&Counts) -> u64| one.latest.iter().map(count).fold(0, u64::saturating_add) as f64;
            let cpi = sum(|counts| counts.cycles) / sum(|counts| counts.instructions);
            cpi.is_finite().then(|| each(&one.pod, &one.container, cpi))
        });
        Ok(measured.collect())
    }

    pub(super) fn publish(&self, snapshot: Snapshot) {
        *lock(&self.0) = Arc::new(snapshot);
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let snapshot = lock(&self.0).clone();
        encode_health(&mut encoder, &snapshot)?;
        encode_counts(&mut encoder, &snapshot.containers)?;
        encode_usage(&mut encoder, &snapshot.containers)
    }
}

type Labels = Vec<(&'static str, String)>;

impl Series {
    fn labels(&self, more: &[(&'static str, &str)]) -> Labels {
        let PodName { namespace, name } = &self.pod;
        let own = [("namespace", namespace.as_str()), ("pod", name), ("container", self.container.as_str())];
        own.iter().chain(more).map(|&(key, value)| (key, value.to_owned())).collect()
    }

    fn labels_of(&self, counts: &Counts) -> Labels {
        self.labels(&[("core_kind", &counts.core_kind.to_string())])
    }
}

fn encode_health(encoder: &mut DescriptorEncoder, snapshot: &Snapshot) -> fmt::Result {
    let reason = |word: &str| vec![("reason", word.to_owned())];
    let available = ConstGauge::new(i64::from(snapshot.status == Status::Available));
    family(
        encoder,
        "berth_cpi_available",
        "Whether hardware counters passed the self-test, and if not, why.",
        [(reason(snapshot.status.reason()), available)],
    )?;
    for (name, help, value) in [
        ("berth_cpi_open_descriptors", "Descriptors that counters hold.", snapshot.open_descriptors),
        ("berth_cpi_descriptor_budget", "Descriptors that counters may hold.", snapshot.budget),
    ] {
        let gauge = ConstGauge::new(value);
        gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
    }
    let dropped = |why| ConstCounter::new(snapshot.dropped.get(&why).copied().unwrap_or(0));
    family(
        encoder,
        "berth_cpi_dropped_samples",
        "Turns that gave no sample, because it would have been partial.",
        Dropped::LABELS.map(|(why, word)| (reason(word), dropped(why))),
    )
}

fn encode_counts(encoder: &mut DescriptorEncoder, containers: &[Series]) -> fmt::Result {
    let totals = || containers.iter().flat_map(|one| one.totals.iter().map(|sum| (one.labels_of(sum), sum)));
    let latest = containers.iter().flat_map(|one| one.latest.iter().map(|sum| (one.labels_of(sum), sum)));
    family(
        encoder,
        "berth_container_cycles",
        "Cycles during the container's turns, scaled for multiplexing.",
        totals().map(|(labels, sum)| (labels, ConstCounter::new(sum.cycles))),
    )?;
    family(
        encoder,
        "berth_container_instructions",
        "Instructions retired during the container's turns, scaled for multiplexing.",
        totals().map(|(labels, sum)| (labels, ConstCounter::new(sum.instructions))),
    )?;
    family(
        encoder,
        "berth_container_cpi",
        "Cycles per instruction in the container's latest turn.",
        latest.map(|(labels, sum)| (labels, ConstGauge::new(sum.cpi()))),
    )?;
    family(
        encoder,
        "berth_container_cpi_coverage_ratio",
        "The share of recent time in which the container was counted.",
        containers.iter().filter_map(|one| Some((one.labels(&[]), ConstGauge::new(one.coverage?)))),
    )
}

fn encode_usage(encoder: &mut DescriptorEncoder, containers: &[Series]) -> fmt::Result {
    let seconds = |time: Duration| ConstCounter::new(time.as_secs_f64());
    let usages = || containers.iter().map(|one| (one.labels(&[]), &one.usage));
    family(
        encoder,
        "berth_container_cpu_usage_seconds",
        "CPU time used.",
        usages().map(|(labels, usage)| (labels, seconds(usage.cpu))),
    )?;
    family(
        encoder,
        "berth_container_cpu_throttled_seconds",
        "Time for which the container's CPU quota held it back.",
        usages().filter_map(|(labels, usage)| Some((labels, seconds(usage.throttled?)))),
    )?;
    family(
        encoder,
        "berth_container_cpu_throttled_periods",
        "Periods in which the container used up its CPU quota.",
        usages().filter_map(|(labels, usage)| Some((labels, ConstCounter::new(usage.throttled_periods?)))),
    )?;
    let stalls = containers.iter().flat_map(|one| one.usage.stalls.iter().map(move |stall| (one, stall)));
    family(
        encoder,
        "berth_container_pressure_stalled_seconds",
        "Time in which some or all of the container's tasks waited for a resource.",
        stalls.map(|(one, stall)| {
            (one.labels(&[("resource", stall.resource), ("kind", stall.kind)]), seconds(stall.total))
        }),
    )
}

/// Writes nothing for a family without members. The encoder adds `_total` and escapes the label values.
fn family<M: EncodeMetric>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    members: impl IntoIterator<Item = (Labels, M)>,
) -> fmt::Result {
    let mut members = members.into_iter().peekable();
    let Some((_, first)) = members.peek() else { return Ok(()) };
    let mut family = encoder.encode_descriptor(name, help, None, first.metric_type())?;
    members.try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
}
