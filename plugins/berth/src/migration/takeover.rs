//! Reads what a kubelet with static policies has placed, and moves its files out of its way.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use berth_checkpoint::kubelet::{CpuEntries, CpuState, MemoryState, ReadError, StateFile};
use berth_engine::KubeletPlacements;
use berth_managers::{CgroupSettings, MemoryKind, MilliCpu, Requests};
use berth_topology::NodeId;

const WHOLE_PODS: &str = "it sets resources aside for whole pods, which berth does not do; \
                          delete the pods that have pod-level resources, and try again";

const RESTORE: &str = "restore the file from a copy, or move it away to go on without it";

/// The most NUMA nodes that Linux can be built for. A set's size grows with its highest member.
const NODE_IDS: u16 = 1024;

/// What the kubelet has placed, or `None` if neither file belongs to a static policy.
pub(crate) fn read(kubelet_dir: &Path) -> anyhow::Result<Option<KubeletPlacements>> {
    let (cpu, memory) = (read_static(kubelet_dir)?, read_static(kubelet_dir)?);
    if cpu.is_none() && memory.is_none() {
        return Ok(None);
    }
    let importing = |name| format!("cannot import {}", kubelet_dir.join(name).display());
    let mut placements = KubeletPlacements::new();
    if let Some(state) = cpu {
        add_cpus(&mut placements, state).with_context(|| importing(CpuState::NAME))?;
    }
    if let Some(state) = memory {
        add_memory(&mut placements, state).with_context(|| importing(MemoryState::NAME))?;
    }
    Ok(Some(placements))
}

/// Renames the files of static policies, on which a kubelet with those policies off would not start. Returns the
/// new paths of those that this call moved.
pub(crate) fn set_aside(kubelet_dir: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let (cpu, memory) = (read_static::<CpuState>(kubelet_dir)?, read_static::<MemoryState>(kubelet_dir)?);
    let cpu = cpu.map(|_| CpuState::set_aside(kubelet_dir)).transpose()?;
    let memory = memory.map(|_| MemoryState::set_aside(kubelet_dir)).transpose()?;
    Ok(cpu.into_iter().chain(memory).collect())
}

pub(super) fn read_static<T: StateFile>(kubelet_dir: &Path) -> anyhow::Result<Option<T>> {
    let state = T::read(kubelet_dir).map_err(|error| match &error {
        ReadError::Damaged { .. } => anyhow!("{error}; {RESTORE}"),
        ReadError::Io { source, .. } => anyhow!("{error}: {source}; make it a regular file that berth may read, or move it away to go on without it"),
    })?;
    Ok(state.filter(T::is_static))
}

fn add_cpus(placements: &mut KubeletPlacements, state: CpuState) -> anyhow::Result<()> {
    ensure!(state.pod_entries.is_none_or(|pods| pods.is_empty()), WHOLE_PODS);
    let pods = match state.entries {
        CpuEntries::ByName(pods) => pods,
        CpuEntries::ById(ids) if ids.is_empty() => return Ok(()),
        CpuEntries::ById(_) => bail!(
            "it is of version 1, which names no pods; start the kubelet once, which converts it, and try again"
        ),
    };
    for (pod, containers) in pods {
        for (container, cpus) in containers.into_iter().filter(|(_, cpus)| !cpus.is_empty()) {
            let (requests, settings) = placement(placements, &pod, &container);
            requests.cpu = MilliCpu(cpus.len() as u64 * 1000);
            settings.cpus = Some(cpus);
        }
    }
    Ok(())
}

fn add_memory(placements: &mut KubeletPlacements, state: MemoryState) -> anyhow::Result<()> {
    ensure!(state.pod_entries.is_none_or(|pods| pods.is_empty()), WHOLE_PODS);
    for (pod, containers) in state.entries {
        for (container, blocks) in containers {
            let (requests, settings) = placement(placements, &pod, &container);
            for block in blocks {
                let Ok(kind) = block.kind.parse::<MemoryKind>() else {
                    bail!(
                        "it names {:?}, which is not a kind of memory; {RESTORE}",
                        format!("{:.64}", block.kind)
                    );
                };
                requests.memory.extend((block.size > 0).then_some((kind, block.size)));
                for node in block.numa_affinity {
                    ensure!(node < NODE_IDS, "it names NUMA node {node}, which no machine has; {RESTORE}");
                    settings.mems.get_or_insert_default().insert(NodeId(node));
                }
            }
        }
    }
    Ok(())
}

fn placement<'a>(
    placements: &'a mut KubeletPlacements,
    pod: &str,
    container: &str,
) -> &'a mut (Requests, CgroupSettings) {
    placements.entry((pod.into(), container.into())).or_default()
}
