//! The metrics of placement.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Default)]
pub(super) struct Metrics {
    pub(super) missed: Counter,
    pub(super) settings_valid: Gauge,
}

impl Metrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let help = "Containers that were due a place and started without berth";
        registry.register("berth_missed_containers", help, metrics.missed.clone());
        let help = "Whether the settings file is in force; at 0 it was refused, and the last good one is";
        registry.register("berth_settings_valid", help, metrics.settings_valid.clone());
        metrics
    }
}
