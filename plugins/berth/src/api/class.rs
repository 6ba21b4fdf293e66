//! What a container's class makes of its place, for `berth plan`, `berth status` and events.

use berth_managers::Place;
use berth_topology::CpuSet;
use serde::{Deserialize, Serialize};

/// A container without a class has none of these fields.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct InClass {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) class: Option<String>,
    /// The siblings of its CPUs, which it holds and does not run on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) idle_cpus: Option<CpuSet>,
    /// It runs on the shared pool beside its own CPUs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) with_shared_cpus: bool,
}

impl InClass {
    pub(crate) fn new(place: &Place) -> Self {
        Self {
            class: place.class.clone(),
            idle_cpus: Some(place.idle_cpus.clone()).filter(|cpus| !cpus.is_empty()),
            with_shared_cpus: place.shares_pool && !place.cpus.is_empty(),
        }
    }

    /// `None` for a container without a class.
    pub(crate) fn describe(&self) -> Option<String> {
        let idle = self.idle_cpus.as_ref().map(|cpus| format!(", leaves {cpus} idle")).unwrap_or_default();
        let pool = if self.with_shared_cpus { ", has the shared pool too" } else { "" };
        self.class.as_ref().map(|class| format!("class {}{idle}{pool}", class.escape_default()))
    }
}
