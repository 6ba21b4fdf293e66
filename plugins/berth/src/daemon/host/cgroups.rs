//! The node's cgroups. Settings go to the enforcer's thread; looks and throttles use the files directly.

use std::time::{Duration, Instant};

use berth_cgroup::{Enforcer, Hierarchy, Version};
use berth_engine::{Applied, CgroupChanges, Event, Nesting, Quotas};
use berth_managers::{Bandwidth, CgroupPath, Occupancy, describe};
use berth_topology::CpuSet;
use tracing::{debug, warn};

use super::Slot;

const SYSTEMD_POLL: Duration = Duration::from_millis(10);

pub(in crate::daemon) struct Cgroups {
    hierarchy: Hierarchy,
    enforcer: Enforcer,
    settling: Slot<Applied>,
    restricting: Slot<()>,
}

impl Cgroups {
    pub(in crate::daemon) fn new(hierarchy: Hierarchy, enforcer: Enforcer) -> Self {
        Self { hierarchy, enforcer, settling: Slot::new(), restricting: Slot::new() }
    }

    pub(in crate::daemon) fn nesting(&self) -> Nesting {
        match self.hierarchy.version() {
            Version::V1 => Nesting::Subset,
            Version::V2 => Nesting::Intersect,
        }
    }

    pub(in crate::daemon) fn hierarchy(&self) -> &Hierarchy {
        &self.hierarchy
    }

    /// The cgroups that someone else had changed and that were set right, since the last call.
    pub(in crate::daemon) fn take_repairs(&self) -> Vec<CgroupPath> {
        self.enforcer.take_repairs()
    }

    pub(super) fn occupancy(&self, cgroup: &CgroupPath) -> Option<Occupancy> {
        let occupancy = self.hierarchy.occupancy(cgroup);
        occupancy.map_err(|error| warn!("{}; the pod keeps what it holds", describe(&error))).ok()
    }

    pub(super) fn apply(&self, changes: CgroupChanges) {
        self.enforcer.amend(changes);
    }

    pub(super) fn recheck(&self) {
        self.enforcer.recheck();
    }

    /// Waits `timeout` for the cgroups, and until `for_good` for systemd to hear of what was written directly.
    pub(super) fn settle(&mut self, timeout: Duration, for_good: Option<Duration>) {
        let (enforcer, give_up_at) = (self.enforcer.clone(), Instant::now() + for_good.unwrap_or_default());
        self.settling.start(async move {
            if !settle(&enforcer, timeout).await {
                return Applied::No;
            }
            while enforcer.owes_systemd() && Instant::now() < give_up_at {
                tokio::time::sleep(SYSTEMD_POLL).await;
            }
            if enforcer.owes_systemd() { Applied::Directly } else { Applied::Yes }
        });
    }

    pub(super) fn restrict(&mut self, cgroups: Vec<CgroupPath>, cpus: CpuSet) {
        let hierarchy = self.hierarchy.clone();
        self.restricting.start_blocking(move || {
            for error in
                cgroups.iter().filter_map(|cgroup| hierarchy.set_cpuset(cgroup, cpus.clone(), None).err())
            {
                // The settings that follow try again, and report it.
                debug!("{}", describe(&error));
            }
        });
    }

    pub(super) async fn settled(&mut self) -> Event {
        Event::Applied(self.settling.outcome().await)
    }

    pub(super) async fn next(&mut self) -> Event {
        tokio::select! {
            applied = self.settling.outcome() => Event::Applied(applied),
            () = self.restricting.outcome() => Event::Restricted,
        }
    }
}

/// Throttles are written to the cgroup and not through systemd. So systemd keeps the real quota, and whatever
/// makes it apply that again only ends a throttle early.
impl Quotas for Cgroups {
    fn bandwidth(&self, cgroup: &CgroupPath) -> Result<Option<Bandwidth>, String> {
        self.hierarchy.bandwidth(cgroup).map_err(|error| describe(&error))
    }

    fn set_bandwidth(&mut self, cgroup: &CgroupPath, bandwidth: Bandwidth) -> Result<(), String> {
        self.hierarchy.set_bandwidth(cgroup, bandwidth).map_err(|error| describe(&error))
    }
}

/// Waits until the cgroups read back as they should, and returns whether they all do.
async fn settle(enforcer: &Enforcer, timeout: Duration) -> bool {
    let settled = enforcer.settle(timeout).await;
    for cgroup in settled.direct {
        warn!("systemd did not set {cgroup} in time, so it was written directly");
    }
    for unmet in &settled.unmet {
        warn!("cannot set {}: {}", unmet.path, unmet.reason);
    }
    if settled.stalled {
        warn!("the kernel is holding up a cgroup change; going on without it");
    }
    settled.unmet.is_empty() && !settled.stalled
}
