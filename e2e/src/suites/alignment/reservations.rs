//! The time between the kubelet's choice of a device and the pod's first container.

use anyhow::{Result, ensure};

use super::{LATE, NVME, UNALIGNED, end_the_wait, install, values};
use crate::node::Node;
use crate::pod::Pod;
use crate::suites::devices::await_allocatable;
use crate::suites::devices::lister::Lister;
use crate::wait;
use crate::workload::Workload;

pub(super) fn slow_pod_keeps_the_cpus_beside_its_drive(node: &Node) -> Result<()> {
    let storage = admit_slow_pod(node)?;
    Workload::create(node, &Pod::guaranteed("plain", "2"))?
        .started("main")?
        .memory_on("1")?
        .pinned_to("4-5")?;
    end_the_wait(node)?;
    storage.started("main")?.memory_on("0")?.pinned_to("2-3").map(drop)
}

pub(super) fn deleted_pod_keeps_nothing(node: &Node) -> Result<()> {
    admit_slow_pod(node)?.delete()?;
    super::fill_node_0(node).map(drop)
}

/// Returns once the pod has node 0's drive.
fn admit_slow_pod(node: &Node) -> Result<Workload<'_>> {
    install(node, UNALIGNED, &values())?;
    await_allocatable(node, NVME, 2)?;
    let storage = Workload::create(node, &Pod::guaranteed("storage", "2").holding(NVME, 1).mounting(LATE))?;
    let kubelet = Lister::of_kubelet(node)?;
    wait::until("the kubelet has given it node 0's drive", || {
        let nodes = kubelet.nodes_of("storage", NVME)?;
        ensure!(nodes == "0", "its drives are on nodes [{nodes}]");
        Ok(())
    })?;
    Ok(storage)
}
