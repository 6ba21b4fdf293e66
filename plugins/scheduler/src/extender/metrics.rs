//! The extender's metrics. See `docs/scheduling.md`.

use std::time::Duration;

use itertools::Itertools;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::NodeMode;

type Split<M> = Family<[(&'static str, &'static str); 1], M>;

pub(super) struct Metrics {
    pub(super) rejections: Counter,
    pub(super) vetoes: Counter,
    pub(super) wakeups: Counter,
    calls: Split<Histogram>,
    nodes: Split<Gauge>,
}

impl Metrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        // From 0.25 ms to the scheduler's usual limit of 5 s.
        let calls =
            Split::<Histogram>::new_with_constructor(|| Histogram::new(exponential_buckets(250e-6, 2.0, 15)));
        let (rejections, vetoes, wakeups, nodes) = Default::default();
        let metrics = Self { rejections, vetoes, wakeups, calls, nodes };
        let registry = registry.sub_registry_with_prefix("berth_scheduler");
        registry.register(
            "rejections",
            "Attempts in which no node had room for the pod",
            metrics.rejections.clone(),
        );
        registry.register(
            "vetoes",
            "Bindings that were refused after the pod had passed",
            metrics.vetoes.clone(),
        );
        registry.register(
            "wakeups",
            "Pods that the scheduler was told to try again",
            metrics.wakeups.clone(),
        );
        registry.register("call_duration_seconds", "Time to answer the scheduler", metrics.calls.clone());
        registry.register(
            "nodes",
            "Nodes that have a report or a Guaranteed pod, by mode",
            metrics.nodes.clone(),
        );
        metrics
    }

    pub(super) fn time(&self, verb: &'static str, took: Duration) {
        self.calls.get_or_create(&[("verb", verb)]).observe(took.as_secs_f64());
    }

    pub(super) fn count_nodes(&self, modes: impl Iterator<Item = NodeMode>) {
        let counts = modes.map(NodeMode::name).counts();
        for mode in NodeMode::ALL.map(NodeMode::name) {
            let count = counts.get(mode).map_or(0, |&count| count.try_into().unwrap_or(i64::MAX));
            self.nodes.get_or_create(&[("mode", mode)]).set(count);
        }
    }
}
