//! What the daemon finds on its node, and what outlives it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_checkpoint::{Loaded, Store};
use berth_engine::{Controller, FORMAT_VERSION, Nesting, Saved};
use berth_managers::{Allocator, CgroupPath, Classes, DeviceListing, Policy};
use berth_topology::{CpuSet, Machine};

use crate::cgroups::Cgroups;
use crate::disk::Disk;
use crate::managers::Kubelet;
use crate::scenario;

pub(crate) struct Node {
    pub(crate) now: Instant,
    /// With all its CPUs, online or not.
    pub(crate) hardware: Machine,
    pub(crate) nesting: Nesting,
    pub(crate) policy: Policy,
    pub(crate) classes: Classes,
    /// Counts the changes of `policy`.
    pub(crate) revision: u32,
    pub(crate) cgroups: Cgroups,
    pub(crate) disk: Disk,
    pub(crate) kubelet: Kubelet,
    /// The kubelet's pods and their devices.
    pub(crate) listing: DeviceListing,
    /// How long the runtime waits for a reply.
    pub(crate) nri_timeout: Duration,
    /// All other parts are in good order.
    pub(crate) troubles: BTreeMap<Part, Trouble>,
    /// When the latest throttle on each cgroup must be over.
    pub(crate) throttled_until: BTreeMap<CgroupPath, Instant>,
}

/// Something that the daemon depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Disk,
    Cgroups,
    Systemd,
    Occupancy,
    Policies,
    Devices,
    Reload,
    KubeletFiles,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trouble {
    Slow,
    /// Nothing ends until the part is repaired.
    Stalled,
    Failing,
}

impl Node {
    pub(crate) fn trouble(&self, part: Part) -> Option<Trouble> {
        self.troubles.get(&part).copied()
    }

    pub(crate) fn fails(&self, part: Part) -> bool {
        self.trouble(part) == Some(Trouble::Failing)
    }

    /// What an allocator is made from.
    pub(crate) fn sources(&self) -> (CpuSet, u32) {
        (self.cgroups.online.clone(), self.revision)
    }

    pub(crate) fn allocator(&self) -> Allocator {
        let machine = scenario::narrowed(&self.hardware, &self.cgroups.online);
        Allocator::adapted(machine, &self.policy).unwrap().0.with_classes(self.classes.clone())
    }

    pub(crate) fn controller(&self, saved: Saved) -> Controller {
        Controller::new(self.allocator(), self.nesting, saved, self.now)
    }
}

/// What `store` holds, and why that was of no use, if so. There is nothing if the disk fails.
pub(crate) fn load(store: &mut Store<Disk>) -> Option<(Saved, Option<String>)> {
    Some(match store.load(FORMAT_VERSION).ok()? {
        Loaded::Missing => (Saved::default(), None),
        Loaded::Damaged { reason, .. } => (Saved::default(), Some(reason.to_string())),
        Loaded::Found { state, .. } => (Saved::decode(&state).unwrap(), None),
    })
}
