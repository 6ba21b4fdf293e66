//! Between NRI's view of pods and containers and the engine's.

use std::collections::BTreeMap;

use berth_cgroup::{PodCgroup, container_path};
use berth_engine::{Container, Listed, Sandbox, Update};
use berth_managers::{CgroupSettings, MemoryKind, MilliCpu, PodMetadata, PodName, Requests};
use berth_nri::{self as nri, ContainerState, Resources};
use berth_topology::{Id, IdSet};

/// `None` for a sandbox that is not one of the kubelet's pods, which berth leaves alone.
pub(super) fn sandbox(pod: &nri::Pod) -> Option<Sandbox> {
    let PodCgroup { path, qos, tiers } = PodCgroup::parse(&pod.cgroup_parent)?;
    Some(Sandbox {
        id: pod.id.as_str().into(),
        uid: pod.uid.as_str().into(),
        name: PodName { namespace: pod.namespace.clone(), name: pod.name.clone() },
        qos,
        is_static: pod.is_static(),
        cgroup: path,
        tiers,
        totals: requests(&pod.resources),
    })
}

pub(super) fn metadata(pod: &nri::Pod, labels: &nri::Labels) -> PodMetadata {
    PodMetadata::new(
        labels.clone(),
        pod.annotations.iter().map(|(key, value)| (key.as_str(), value.as_str())),
    )
}

pub(super) fn container(container: &nri::Container) -> Container {
    Container {
        id: container.id.as_str().into(),
        name: container.name.as_str().into(),
        cgroup: container_path(&container.cgroups_path),
        figures: requests(&container.resources),
        settings: settings(&container.resources),
    }
}

pub(super) fn listing(pods: &[nri::Pod], containers: &[nri::Container]) -> Vec<Listed> {
    let listed = |pod| Some(Listed { sandbox: sandbox(pod)?, running: Vec::new(), created: Vec::new() });
    let mut by_id: BTreeMap<&str, Listed> =
        pods.iter().filter_map(|pod| Some((pod.id.as_str(), listed(pod)?))).collect();
    for found in containers {
        let Some(pod) = by_id.get_mut(found.pod_id.as_str()) else { continue };
        match found.state {
            ContainerState::Running | ContainerState::Paused => pod.running.push(container(found)),
            ContainerState::Created | ContainerState::Unknown => pod.created.push(container(found)),
            ContainerState::Stopped => {}
        }
    }
    by_id.into_values().collect()
}

pub(super) fn settings(resources: &Resources) -> CgroupSettings {
    CgroupSettings {
        cpus: id_set(&resources.cpus),
        mems: id_set(&resources.mems),
        no_quota: resources.cpu_quota.is_none_or(|quota| quota < 0),
    }
}

pub(super) fn adjustment(settings: &CgroupSettings) -> nri::Adjustment {
    nri::Adjustment {
        cpus: settings.cpus.as_ref().map(ToString::to_string),
        mems: settings.mems.as_ref().map(ToString::to_string),
        cpu_quota: settings.no_quota.then_some(-1),
    }
}

pub(super) fn updates(updates: &[Update]) -> Vec<nri::Update> {
    let update = |Update { id, settings }: &Update| nri::Update {
        container_id: id.as_str().into(),
        adjust: adjustment(settings),
    };
    updates.iter().map(update).collect()
}

pub(super) fn requests(resources: &Resources) -> Requests {
    let ordinary =
        resources.memory_limit.and_then(|limit| Some((MemoryKind::Ordinary, limit.try_into().ok()?)));
    // The runtime's `2MB` is the manifest's `2Mi`.
    let kind = |size: &str| format!("hugepages-{}i", size.strip_suffix('B')?.replace('k', "K")).parse().ok();
    let huge = resources.hugepages.iter().filter_map(|(size, limit)| Some((kind(size)?, *limit)));
    Requests {
        cpu: MilliCpu::from_shares(
            resources.cpu_shares.unwrap_or(0),
            resources.cpu_quota,
            resources.cpu_period,
        ),
        memory: ordinary.into_iter().chain(huge).filter(|&(_, bytes)| bytes > 0).collect(),
    }
}

fn id_set<T: Id>(list: &str) -> Option<IdSet<T>> {
    list.parse().ok().filter(|set: &IdSet<T>| !set.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hugepage_limits_are_read_by_page_size() {
        let hugepages = [("2MB", 4 << 20), ("1GB", 0), ("64KB", 1 << 16), ("odd", 1)];
        let hugepages = hugepages.map(|(size, limit)| (size.to_owned(), limit)).into();
        let memory =
            requests(&Resources { memory_limit: Some(-1), hugepages, ..Resources::default() }).memory;
        assert_eq!(
            memory,
            [(MemoryKind::Hugepages(1 << 16), 1 << 16), (MemoryKind::Hugepages(2 << 20), 4 << 20)].into()
        );
    }
}
