//! What a container's class makes of its place, for `berth plan`, `berth status` and events.

use std::fmt;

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
}

/// Nothing for a container without a class.
impl fmt::Display for InClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.class.iter().try_for_each(|class| write!(f, "class {}", class.escape_default()))?;
        self.idle_cpus.iter().try_for_each(|cpus| write!(f, ", leaves {cpus} idle"))?;
        f.write_str(if self.with_shared_cpus { ", has the shared pool too" } else { "" })
    }
}
