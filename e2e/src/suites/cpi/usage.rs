//! The series that need no PMU, against the cgroup files that they come from.

use anyhow::{Context, Result, ensure};

use super::ALL;
use crate::metrics::{CPU_USAGE, Labels, Metrics, labels_of};
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::{Container, Workload};

/// Wants a whole CPU, but not for long, since that slows everything else in an emulated guest.
const BURST: &str = "while :; do :; done & sleep 3; kill $!";

const MICROS: f64 = 1e6;

/// A series, and the last number on the line of a cgroup file that it should follow.
struct Source {
    series: &'static str,
    labels: &'static Labels<'static>,
    file: &'static str,
    line: &'static str,
    per_unit: f64,
}

const SOURCES: [Source; 4] = [
    Source { series: CPU_USAGE, labels: &[], file: "cpu.stat", line: "usage_usec", per_unit: MICROS },
    Source {
        series: "berth_container_cpu_throttled_seconds_total",
        labels: &[],
        file: "cpu.stat",
        line: "throttled_usec",
        per_unit: MICROS,
    },
    Source {
        series: "berth_container_cpu_throttled_periods_total",
        labels: &[],
        file: "cpu.stat",
        line: "nr_throttled",
        per_unit: 1.0,
    },
    Source {
        series: "berth_container_pressure_stalled_seconds_total",
        labels: &[("resource", "cpu"), ("kind", "some")],
        file: "cpu.pressure",
        line: "some",
        per_unit: MICROS,
    },
];

pub(super) fn without_a_pmu_there_is_no_cpi_but_usage_throttling_and_pressure(node: &Node) -> Result<()> {
    let pod = Workload::create(node, &Pod::burstable("busy", "500m"))?;
    let container = pod.started("main")?.sharing(ALL, 50_000)?;
    container.exec(BURST)?;

    // The container is idle again, so its files stand still while berth's cached values catch up.
    let metrics = Metrics::until(node, "berth agrees with the cgroup", |metrics| {
        SOURCES.iter().try_for_each(|source| source.expect_followed(metrics, &container))
    })?;
    metrics.expect_no_cpi("no_pmu")?;
    metrics.expect("berth_cpi_open_descriptors", &[], 0)?;

    pod.delete()?;
    Metrics::until(node, "the pod's series are gone", |metrics| metrics.expect_nothing_on("busy")).map(drop)
}

impl Source {
    fn expect_followed(&self, metrics: &Metrics, container: &Container) -> Result<()> {
        let Self { series, labels, file, line, per_unit } = *self;
        let exported = metrics.value(series, &[&labels_of("busy", "main"), labels].concat())?;

        let text = container.in_cgroup(&format!("grep '^{line} ' {file}"))?;
        let count = text.trim_end().rsplit([' ', '=']).next().and_then(|count| count.parse::<f64>().ok());
        let actual = count.with_context(|| format!("{file} of {container} has {text:?}"))? / per_unit;

        ensure!(actual > 0.0, "the burst left no mark on {line} in {file}");
        ensure!((exported - actual).abs() < 1e-3, "{series} is {exported} where {file} has {actual}");
        Ok(())
    }
}
