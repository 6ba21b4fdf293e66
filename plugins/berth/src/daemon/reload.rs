//! The dispatcher's part in new settings and a changed machine.

use std::time::Instant;

use berth_managers::TopologyPolicy;
use tracing::{info, warn};

use super::dispatch::Dispatcher;
use super::events::Events;
use super::hugepages::Hugepages;
use super::metrics::Metrics;
use super::sources::Loaded;
use crate::settings::Settings;

impl Dispatcher {
    pub(super) fn reload(&mut self, loaded: anyhow::Result<Loaded>) {
        let loaded = match loaded {
            Ok(loaded) => loaded,
            Err(error) => return warn!("{error:#}; going on as before"),
        };
        let is_same_machine = loaded.settings.allocator.machine() == self.engine.allocator().machine();
        match (is_same_machine, &loaded.refusal) {
            (false, _) => warn!("the machine has changed: {}", summary(&loaded)),
            (true, None) => info!("applied new settings: {}", summary(&loaded)),
            (true, Some(_)) => {}
        }
        report(&loaded, &self.events, &self.metrics);

        let Settings { allocator, resources, cpi } = loaded.settings;
        self.hugepages = Hugepages::of(&allocator, self.sources.is_live());
        self.resources.send_if_modified(|served| std::mem::replace(served, resources) != *served);
        if let Err(error) = self.measuring.configure(cpi, allocator.machine()) {
            warn!("{error:#}");
        }
        self.engine.reconfigure(allocator, Instant::now());
        self.measuring.note_change();
    }
}

pub(super) fn summary(Loaded { settings, text, .. }: &Loaded) -> String {
    let (online, reserved) = (settings.allocator.machine().cpus(), settings.allocator.reserved_cpus());
    format!("CPUs {online}, of which [{reserved}] are reserved, by {}", text.origin)
}

/// Says what is amiss with the settings, if anything.
pub(super) fn report(loaded: &Loaded, events: &Events, metrics: &Metrics) {
    metrics.settings_valid.set(loaded.refusal.is_none().into());
    if let Some(reason) = &loaded.refusal {
        events
            .warn("SettingsRefused", format!("refused new settings, and kept the last good ones: {reason}"));
    }
    for adjustment in &loaded.adjustments {
        events.warn("SettingsAdjusted", format!("the settings no longer fit the machine: {adjustment}"));
    }
    let Settings { allocator, resources, .. } = &loaded.settings;
    if !resources.is_empty() && allocator.policy().topology == TopologyPolicy::None {
        warn!("CPUs and memory will not follow devices, since topologyManagerPolicy is none");
    }
}
