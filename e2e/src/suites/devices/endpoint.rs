//! berth's pod-resources endpoint, as a client that is not ours sees it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use berth_topology::{NodeId, NodeSet};

use super::lister::{BERTH_SOCKET, Lister, PodResources, Resources};
use super::{Drive, FUSE, NVME, await_resources};
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::Workload;

pub(super) fn grpcurl_reads_cpus_memory_and_devices(node: &Node) -> Result<()> {
    await_resources(node)?;
    let pod = Pod::guaranteed("listed", "4").holding(NVME, 1).sidecar("proxy", "1").holding(NVME, 1);
    let pod = Workload::create(node, &pod.memory_each("48Mi"))?;
    pod.started("proxy")?.memory_on("0")?.pinned_to("1")?;
    pod.started("main")?.memory_on("1")?.pinned_to("4-7")?;

    let beside = |drive: Drive, cpus: &str| -> Result<Resources> {
        let memory = [(memory_near(drive), 48 << 20)].into();
        Ok(Resources {
            cpus: cpus.parse()?,
            memory,
            devices: [(NVME.into(), vec![listed(drive)])].into(),
            claimed: Vec::new(),
        })
    };
    let expected: PodResources =
        [("proxy".into(), beside(Drive::ON_0, "1")?), ("main".into(), beside(Drive::ON_1, "4-7")?)].into();

    let berth = Lister::of_berth(node)?;
    let pods = berth.list()?;
    ensure!(pods.get("default/listed") == Some(&expected), "List has {pods:#?}, not {expected:#?}");
    let got = berth.get("default", "listed")?;
    ensure!(got == expected, "Get has {got:#?}, not {expected:#?}");

    // What the pod holds is still allocatable, as in the kubelet's answer.
    let (allocatable, expected) = (berth.allocatable()?, whole_node(node)?);
    ensure!(allocatable == expected, "GetAllocatableResources has {allocatable:#?}, not {expected:#?}");

    node.ssh(&format!("setpriv --reuid=nobody --regid=nogroup --clear-groups test ! -w {BERTH_SOCKET}"))
        .map(drop)
        .context("the endpoint must be closed to all but root")
}

/// Every CPU but the reserved one, all the memory that the kernel counts, and every device.
fn whole_node(node: &Node) -> Result<Resources> {
    let mut memory = BTreeMap::new();
    for drive in Drive::ALL {
        let meminfo = format!("/sys/devices/system/node/node{}/meminfo", drive.numa_node);
        let total = node.ssh(&format!("awk '/MemTotal/ {{ print $4 }}' {meminfo}"))?;
        let kib: u64 = total.trim_end().parse().with_context(|| format!("cannot read {meminfo}"))?;
        memory.insert(memory_near(drive), kib << 10);
    }
    // The ids of shares are berth's to choose, but they must be the ones that it gave the kubelet.
    let shares = Lister::of_kubelet(node)?.allocatable()?.devices_of(FUSE).to_vec();
    let devices = [(NVME.into(), Drive::ALL.map(listed).into()), (FUSE.into(), shares)].into();
    Ok(Resources { cpus: "1-7".parse()?, memory, devices, claimed: Vec::new() })
}

fn listed(drive: Drive) -> (String, NodeSet) {
    (drive.address(), nodes_of(drive))
}

fn memory_near(drive: Drive) -> (String, NodeSet) {
    ("memory".into(), nodes_of(drive))
}

fn nodes_of(drive: Drive) -> NodeSet {
    [NodeId(drive.numa_node)].into_iter().collect()
}
