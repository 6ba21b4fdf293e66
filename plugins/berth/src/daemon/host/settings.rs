//! The settings in force: each load is reported, and its parts go to those who use them.

use berth_device::Resource;
use berth_engine::Event;
use berth_managers::{Allocator, FreeHugepages, TopologyPolicy};
use berth_topology::Machine;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tracing::{info, warn};

use super::hugepages::Hugepages;
use super::sources::{Loaded, Sources, Trouble};
use crate::daemon::events::Events;
use crate::settings::{Admission, Cpi, Isolation, Settings};

pub(in crate::daemon) struct LiveSettings {
    sources: Sources,
    machine: Machine,
    hugepages: Hugepages,
    /// What the device plugin is to serve.
    resources: watch::Sender<Vec<Resource>>,
    /// How to measure, until that is taken up.
    cpi: Option<Cpi>,
    /// Likewise for admitting pods, and for isolation.
    admission: Option<Admission>,
    isolation: Option<Isolation>,
    events: Events,
    is_valid: Gauge,
    is_missing: bool,
}

impl LiveSettings {
    /// Loads the settings for the first time.
    pub(in crate::daemon) async fn load(
        mut sources: Sources,
        events: Events,
        is_valid: Gauge,
    ) -> anyhow::Result<(Self, Allocator)> {
        sources.check();
        let loaded = sources.loaded().await?;
        info!("berth {}: {}", env!("CARGO_PKG_VERSION"), summary(&loaded));
        let machine = loaded.settings.allocator.machine().clone();
        let (hugepages, resources) = (Hugepages::default(), watch::Sender::default());
        let mut settings = Self {
            sources,
            machine,
            hugepages,
            resources,
            cpi: None,
            admission: None,
            isolation: None,
            events,
            is_valid,
            is_missing: false,
        };
        let allocator = settings.put_in_force(loaded);
        Ok((settings, allocator))
    }

    pub(in crate::daemon) fn resources(&self) -> watch::Receiver<Vec<Resource>> {
        self.resources.subscribe()
    }

    /// The settings for measuring, once after each load.
    pub(in crate::daemon) fn take_cpi(&mut self) -> Option<Cpi> {
        self.cpi.take()
    }

    /// The settings for admitting pods, once after each load.
    pub(in crate::daemon) fn take_admission(&mut self) -> Option<Admission> {
        self.admission.take()
    }

    /// The settings for isolation, once after each load.
    pub(in crate::daemon) fn take_isolation(&mut self) -> Option<Isolation> {
        self.isolation.take()
    }

    /// Whether the last good settings are in force because the file has gone.
    pub(in crate::daemon) fn is_missing(&self) -> bool {
        self.is_missing
    }

    /// Removes the copy of the last good settings from the node.
    pub(in crate::daemon) fn forget(&self) {
        self.sources.remove_copy();
    }

    /// Whether the settings file is in force, and not the last good one.
    pub(in crate::daemon) fn is_valid(&self) -> bool {
        self.is_valid.get() != 0
    }

    pub(super) fn free_hugepages(&self) -> FreeHugepages {
        self.hugepages.free()
    }

    pub(super) fn check(&mut self) {
        self.sources.check();
    }

    pub(super) fn is_outdated(&mut self) -> bool {
        self.sources.is_outdated()
    }

    pub(super) async fn next(&mut self) -> Event {
        let loaded = self.sources.loaded().await.map_err(|error| warn!("{error:#}; going on as before"));
        Event::Reconfigured(loaded.ok().map(|loaded| {
            match (*loaded.settings.allocator.machine() == self.machine, &loaded.trouble) {
                (false, _) => warn!("the machine has changed: {}", summary(&loaded)),
                (true, None) => info!("applied new settings: {}", summary(&loaded)),
                (true, Some(_)) => {}
            }
            self.machine = loaded.settings.allocator.machine().clone();
            Box::new(self.put_in_force(loaded))
        }))
    }

    fn put_in_force(&mut self, Loaded { settings, trouble, adjustments, .. }: Loaded) -> Allocator {
        let Settings { allocator, resources, cpi, admission, isolation, notes } = settings;
        self.is_valid.set(trouble.is_none().into());
        self.is_missing = trouble == Some(Trouble::Missing);
        match trouble {
            Some(missing @ Trouble::Missing) => self.events.warn(
                "SettingsMissing",
                format!("{missing}, so the last good settings stay in force; for the defaults, provide an empty file"),
            ),
            Some(Trouble::Refused(reason)) => self
                .events
                .warn("SettingsRefused", format!("refused new settings, and kept the last good ones: {reason}")),
            None => {}
        }
        notes.into_iter().for_each(|note| self.events.warn("SettingsDoubtful", note));
        for adjustment in adjustments {
            self.events
                .warn("SettingsAdjusted", format!("the settings no longer fit the machine: {adjustment}"));
        }
        if !resources.is_empty()
            && allocator.classes().alignment(allocator.policy().topology) == TopologyPolicy::None
        {
            warn!("CPUs and memory will not follow devices, since topologyManagerPolicy is none");
        }
        self.hugepages = Hugepages::of(&allocator, self.sources.is_live());
        self.resources.send_if_modified(|served| std::mem::replace(served, resources) != *served);
        (self.cpi, self.admission, self.isolation) = (Some(cpi), Some(admission), Some(isolation));
        allocator
    }
}

fn summary(Loaded { settings, text, .. }: &Loaded) -> String {
    let (online, reserved) = (settings.allocator.machine().cpus(), settings.allocator.reserved_cpus());
    format!("CPUs {online}, of which [{reserved}] are reserved, by {}", text.origin)
}
