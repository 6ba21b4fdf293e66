//! CRI-O keeps a container's updates in memory only. After its restart it shows the figures of the creation, for the
//! rest of the container's life, so berth goes by the cgroup where that disagrees.

use berth_cgroup::{Hierarchy, MemoryLimit};
use berth_engine::{Container, NodeView, Sandbox};
use berth_managers::{CgroupPath, MemoryKind, MilliCpu, Place, Qos};
use berth_topology::CpuSet;

/// systemd rounds a quota up to this, and the kernel a memory limit down to a page.
const QUOTA_STEP: u64 = 10;
const LARGEST_PAGE: u64 = 64 << 10;

/// What a container's cgroup has.
struct InForce {
    cpus: CpuSet,
    quota: Option<MilliCpu>,
    memory: Option<u64>,
}

/// For a container that is about to be resized. The cgroup would not do here: berth sets that before the runtime has
/// carried out a resize, which may have failed.
pub(super) fn recall(container: &mut Container, node: NodeView<'_>) {
    if container.cgroup.as_ref().is_some_and(is_cri_os)
        && let Some((_, known)) = node.running().find(|(_, known)| known.id == container.id)
    {
        container.figures.clone_from(&known.figures);
    }
}

fn is_cri_os(cgroup: &CgroupPath) -> bool {
    cgroup.as_str().rsplit('/').next().is_some_and(|name| name.starts_with("crio-"))
}

/// For a container in the runtime's list. Those of other runtimes stay as they are.
pub(super) fn correct(container: &mut Container, pod: &Sandbox, cgroups: &Hierarchy, node: NodeView<'_>) {
    // A throttle's quota is not the container's size.
    let is_throttled =
        |cgroup: &CgroupPath| node.throttles().iter().any(|throttle| throttle.cgroup == *cgroup);
    let cgroup = container
        .cgroup
        .as_ref()
        .filter(|it| is_cri_os(it))
        .filter(|it| pod.qos == Qos::Guaranteed && !is_throttled(it));
    if let Some(found) = cgroup.and_then(|cgroup| InForce::read(cgroup, cgroups)) {
        let grant = node.ledger().get(&pod.uid).and_then(|held| held.grant(&container.name));
        found.correct_memory(container, grant.map(|grant| grant.bytes(MemoryKind::Ordinary)));
        found.correct_cpus(container, node.place(&pod.uid, &container.name));
    }
}

impl InForce {
    fn read(scope: &CgroupPath, cgroups: &Hierarchy) -> Option<Self> {
        let cgroup = cgroups.subgroup(scope).unwrap_or_else(|| scope.clone());
        let bandwidth = cgroups.bandwidth(&cgroup).ok()??;
        Some(Self {
            cpus: cgroups.effective_cpus(&cgroup).ok()??,
            quota: bandwidth
                .quota
                .and_then(|quota| quota.checked_mul(1000)?.checked_div(bandwidth.period))
                .map(MilliCpu),
            memory: match cgroups.memory_limit(scope).ok()? {
                Some(MemoryLimit::Bytes(bytes)) => Some(bytes),
                _ => None,
            },
        })
    }

    fn correct_memory(&self, container: &mut Container, held: Option<u64>) {
        if let (Some(limit), Some(shown)) =
            (self.memory, container.figures.memory.get_mut(&MemoryKind::Ordinary))
        {
            let is_it = |bytes: &u64| bytes.abs_diff(limit) < LARGEST_PAGE;
            *shown = [*shown].into_iter().chain(held).find(is_it).unwrap_or(limit);
        }
    }

    /// A quota tells the size. Without one, the container has the size of its place if it runs there.
    fn correct_cpus(self, Container { figures, settings, .. }: &mut Container, place: Option<Place>) {
        match (self.quota, place) {
            (Some(quota), _) if quota.0.abs_diff(figures.cpu.0) > QUOTA_STEP => {
                (figures.cpu, settings.no_quota) = (quota, false);
                settings.cpus = settings.cpus.as_ref().map(|_| self.cpus);
            }
            (None, Some(place)) if !place.cpus.is_empty() && place.cpus.is_subset(&self.cpus) => {
                let own = &place.cpus | &place.offline_cpus;
                let is_there = place.shares_pool || place.cpus == self.cpus;
                if is_there && (place.shares_pool || settings.cpus.as_ref() != Some(&own)) {
                    figures.cpu = MilliCpu((&own | &place.idle_cpus).len() as u64 * 1000);
                    (settings.cpus, settings.no_quota) = (Some(&own | &self.cpus), true);
                }
            }
            _ => {}
        }
    }
}
