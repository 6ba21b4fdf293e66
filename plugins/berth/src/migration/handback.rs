//! State files on which a kubelet takes the node back.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use berth_checkpoint::kubelet::{
    Block, ByContainer, CpuState, MemoryState, MemoryTable, NodeState, StateFile,
};
use berth_managers::{
    Allocator, Class, ContainerSpec, CpuPolicy, Entry, MemoryKind, MemoryPolicy, PodClasses, PodName, PodUid,
    Readmission, Resident, Role, TopologyPolicy,
};
use berth_topology::{NodeId, NumaNode};
use itertools::Itertools;

/// The files of those managers whose policy is static.
#[derive(Debug)]
pub(crate) struct Files {
    cpu: Option<CpuState>,
    memory: Option<MemoryState>,
    warnings: Vec<String>,
}

/// Files on which a kubelet with the settings of `allocator` starts and admits every running pod where it is.
pub(crate) fn prepare(
    allocator: &Allocator,
    pods: &[Resident],
    classes: &BTreeMap<PodUid, PodClasses>,
) -> anyhow::Result<Files> {
    let plan = Readmission::plan(allocator, pods);
    let by_class = pods.iter().filter_map(|pod| {
        Some((&pod.spec.name, class_obstacle(allocator, pod, classes.get(&pod.spec.uid)?)?))
    });
    let others = plan.refused.iter().map(|(pod, obstacle)| (pod, obstacle.to_string()));
    let refused: Vec<(&PodName, String)> = by_class.chain(others).unique_by(|&(pod, _)| pod).collect();
    ensure!(
        refused.is_empty(),
        "the kubelet cannot take these pods back as they run:\n{}",
        refused.iter().map(|(pod, obstacle)| format!("  pod {pod}: {obstacle}")).join("\n")
    );
    let policy = allocator.policy();
    let cpu = (policy.cpu != CpuPolicy::None)
        .then(|| CpuState::new(plan.pool.clone(), by_container(&plan, |entry| entry.cpus.clone())));
    let memory = match &policy.memory {
        MemoryPolicy::None => None,
        MemoryPolicy::Static { reserved } => {
            let idle = allocator.machine().nodes().iter().map(|node| (node.id.0, idle_node(node, reserved)));
            Some(MemoryState::new(idle.collect(), by_container(&plan, blocks)))
        }
    };
    Ok(Files { cpu, memory, warnings: warnings(&plan, policy.topology, pods) })
}

impl Files {
    /// The pods that the kubelet may reject, a sentence each.
    pub(crate) fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Replaces the files in the kubelet's folder, and returns their paths.
    pub(crate) fn write(&self, kubelet_dir: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let cpu = self.cpu.iter().map(|state| replace(state, kubelet_dir));
        cpu.chain(self.memory.iter().map(|state| replace(state, kubelet_dir))).collect()
    }
}

/// How a kubelet, which knows no classes, would change where one of a running pod's containers runs.
fn class_obstacle(kubelet: &Allocator, pod: &Resident, classes: &PodClasses) -> Option<String> {
    let is_static = kubelet.policy().cpu != CpuPolicy::None;
    let harm = |container: &ContainerSpec, class: &Class| {
        let has_cpus = pod.allocation.grant(&container.name).is_some_and(|grant| !grant.cpus.is_empty());
        let is_due = is_static && container.cpu.whole().is_some() && container.role != Role::Init;
        match has_cpus {
            true if !is_static => Some("take its CPUs away"),
            true if class.idles_siblings => Some("run it on its idle siblings too"),
            true if class.shares_pool => Some("take the shared pool from it"),
            false if is_due && class.pins_cpus == Some(false) => {
                Some("pin it, or reject it if too few CPUs are free")
            }
            _ => None,
        }
    };
    pod.spec.containers.iter().filter(|_| pod.is_running).find_map(|container| {
        let class = classes.of(&container.name)?;
        Some(format!(
            "container {} is of class {}, and the kubelet would {}; delete the pod, or create it anew without the class",
            container.name,
            class.name.escape_debug(),
            harm(container, class)?
        ))
    })
}

/// Keeps the file that is there if it has other placements.
fn replace<T: StateFile + PartialEq>(state: &T, kubelet_dir: &Path) -> anyhow::Result<PathBuf> {
    if T::read(kubelet_dir).is_ok_and(|old| old.is_some_and(|old| old.is_static() && old != *state)) {
        T::set_aside(kubelet_dir)?;
    }
    Ok(state.write(kubelet_dir)?)
}

fn warnings(plan: &Readmission, topology: TopologyPolicy, pods: &[Resident]) -> Vec<String> {
    let waiting = plan.doubtful.iter().map(|(pod, obstacle)| {
        format!("pod {pod} has not started, and the kubelet may reject it: {obstacle}")
    });
    let has_devices = |pod: &&Resident| pod.spec.containers.iter().any(|spec| !spec.devices.is_empty());
    let unchecked = pods.iter().filter(|pod| topology.is_strict() && pod.spec.is_pinnable()).filter(has_devices).map(|pod| {
        format!(
            "pod {} has devices, which were not checked: under topologyManagerPolicy {topology} the kubelet \
             rejects it unless they lie on the nodes of its CPUs and memory",
            pod.spec.name
        )
    });
    waiting.chain(unchecked).collect()
}

fn by_container<T>(plan: &Readmission, part: impl Fn(&Entry) -> Option<T>) -> ByContainer<T> {
    let mut pods = ByContainer::new();
    for (pod, entries) in &plan.entries {
        for (container, part) in entries.iter().filter_map(|(name, entry)| Some((name, part(entry)?))) {
            pods.entry(pod.as_str().to_owned()).or_default().insert(container.as_str().to_owned(), part);
        }
    }
    pods
}

fn blocks(entry: &Entry) -> Option<Vec<Block>> {
    let block = |(kind, &size): (&MemoryKind, _)| Block {
        numa_affinity: entry.mems.iter().map(|node| node.0).collect(),
        kind: kind.to_string(),
        size,
    };
    (!entry.bytes.is_empty()).then(|| entry.bytes.iter().map(block).collect())
}

/// The kubelet counts every node and every hugepage size, even those that berth gives nothing from.
fn idle_node(node: &NumaNode, reserved: &BTreeMap<(NodeId, MemoryKind), u64>) -> NodeState {
    let table = |kind: MemoryKind, total: u64, hugepages: u64| {
        let system_reserved = reserved.get(&(node.id, kind)).copied().unwrap_or(0);
        let allocatable = total.saturating_sub(system_reserved).saturating_sub(hugepages);
        (
            kind.to_string(),
            MemoryTable { total, system_reserved, allocatable, reserved: 0, free: allocatable },
        )
    };
    let pools = node.hugepages.iter().map(|(&size, &count)| (size, size.saturating_mul(count)));
    let hugepages = pools.clone().map(|(_, bytes)| bytes).fold(0, u64::saturating_add);
    let tables = pools.map(|(size, bytes)| table(MemoryKind::Hugepages(size), bytes, 0));
    NodeState {
        number_of_assignments: 0,
        memory_map: tables.chain([table(MemoryKind::Ordinary, node.memory, hugepages)]).collect(),
        cells: vec![node.id.0],
    }
}
