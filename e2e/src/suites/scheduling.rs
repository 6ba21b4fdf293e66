//! The chart's scheduler on the real node, as a pod. Each NUMA node has two cores and an NVMe drive, and CPU 0 is reserved.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::devices::await_allocatable;
use super::{Suite, case};
use crate::berth::Berth;
use crate::chart::Chart;
use crate::cluster::Hardware;
use crate::node::{self, Node};
use crate::pod::Pod;
use crate::process::Run;
use crate::workload::Workload;
use crate::{assets, wait};

pub(super) const SUITE: Suite = Suite {
    name: "scheduling",
    hardware: Hardware { has_drives: true, ..Hardware::TWO_SOCKETS },
    feature_gates: &["MutatingAdmissionPolicy"],
    cases: &[
        case!(pod_stays_pending_and_starts_where_predicted),
        case!(pod_waits_for_cpus_beside_a_free_drive),
        case!(pod_is_judged_under_its_class),
    ],
};

const NVME: &str = "example.com/nvme";
const UNALIGNED: &str = "berth: TopologyAffinityError";
const IMAGE: &str = "localhost/kube-scheduler";

fn pod_stays_pending_and_starts_where_predicted(node: &Node) -> Result<()> {
    install(node)?;
    start(node, &Pod::guaranteed("first", "2"), "0", "2-3")?;
    let second = start(node, &Pod::guaranteed("second", "2"), "1", "4-5")?;
    // Three CPUs are free, and the stock scheduler would send it.
    let wide = Workload::create(node, &Pod::guaranteed("wide", "3"))?;
    expect_pending(node, &wide, UNALIGNED)?;
    second.delete()?;
    expect_as_predicted(node, &wide, "1", "4-6")
}

fn pod_waits_for_cpus_beside_a_free_drive(node: &Node) -> Result<()> {
    install(node)?;
    await_allocatable(node, NVME, 2)?;
    let plain = start(node, &Pod::guaranteed("plain", "3"), "0", "1-3")?;
    start(node, &Pod::guaranteed("store", "1").holding(NVME, 1), "1", "4")?;
    // One node has the CPUs, and the other the drive.
    let next = Workload::create(node, &Pod::guaranteed("next", "2").holding(NVME, 1))?;
    expect_pending(node, &next, UNALIGNED)?;
    plain.delete()?;
    expect_as_predicted(node, &next, "0", "2-3")
}

fn pod_is_judged_under_its_class(node: &Node) -> Result<()> {
    install(node)?;
    let pod = |name| Pod::guaranteed(name, "5").annotated("berth.dev/class", name);
    expect_pending(node, &Workload::create(node, &pod("telco"))?, "berth: ClassUnavailable")?;
    expect_pending(node, &Workload::create(node, &Pod::guaranteed("plain", "5"))?, UNALIGNED)?;
    Workload::create(node, &pod("loose"))?.started("main")?.pinned_to("1,4-7").map(drop)
}

/// Pods of the default namespace get berth's scheduler.
fn install(node: &Node) -> Result<()> {
    Workload::delete_all(node)?;
    if !Chart(node).is_installed()? {
        import_scheduler(node)?;
    }
    Chart(node).deploy(&json!({
        "settings": {
            "reservedSystemCPUs": "0",
            "memoryManagerPolicy": "Static",
            "topologyManagerPolicy": "single-numa-node",
            "devices": [{"name": NVME, "pci": {"class": "0108", "driver": "nvme"}}],
            "classes": [
                {"name": "loose", "topologyManagerPolicy": "restricted", "placement": "best-fit"},
                {"name": "telco", "namespaces": ["telco"]},
            ],
        },
        "scheduler": {"enabled": true, "replicas": 1, "namespaces": ["default"], "image": {"repository": IMAGE, "tag": "e2e"}},
    }))?;
    Berth(node).await_pool("0-7")?;
    Berth(node).kubectl(&["rollout", "status", "deployment/berth-scheduler", "--timeout=5m"])?;
    wait::until("the node has reported, and pods get the scheduler", || {
        let report = node.get(&["nodereport", node::NAME])?;
        let name =
            &node.dry_run(&Pod::guaranteed("pod", "1").manifest(), "default")?["spec"]["schedulerName"];
        ensure!(
            report["spec"]["enforcing"] == true && name == "berth",
            "pods get {name}, and the report is {report}"
        );
        Ok(())
    })
}

/// The guest reaches no registry, so the image is made from the control plane's own program.
fn import_scheduler(node: &Node) -> Result<()> {
    let (root, tar) = (node.folder().join("scheduler-image"), node.folder().join("scheduler-image.tar"));
    // conda-forge's build links no library, but is position-independent and so needs the loader.
    let loader = "/lib64/ld-linux-x86-64.so.2";
    for (from, to) in [
        (assets::programs()?.join("kube-scheduler"), "usr/bin/kube-scheduler"),
        (loader.into(), &loader[1..]),
    ] {
        Command::new("install").arg("-D").arg(from).arg(root.join(to)).run()?;
    }
    let mut pack = Command::new(assets::source("scripts/pack-image"));
    pack.arg(&root).args([&format!("{IMAGE}:e2e"), "kube-scheduler"]).arg(&tar).run()?;
    node.import_image(&tar)
}

fn start<'a>(node: &'a Node, pod: &Pod, numa_node: &str, cpus: &str) -> Result<Workload<'a>> {
    let pod = Workload::create(node, pod)?;
    expect_as_predicted(node, &pod, numa_node, cpus).map(|()| pod)
}

/// The node must never have refused it.
fn expect_as_predicted(node: &Node, pod: &Workload, numa_node: &str, cpus: &str) -> Result<()> {
    pod.started("main")?.memory_on(numa_node)?.pinned_to(cpus)?;
    let predicted = &node.get(&["pod", pod.name()])?["metadata"]["annotations"]["berth.dev/numa-nodes"];
    ensure!(*predicted == format!("main={numa_node}"), "{} was predicted on {predicted}", pod.name());
    ensure!(pod.events("PlacementRefused")?.is_empty(), "{} was refused", pod.name());
    Ok(())
}

fn expect_pending(node: &Node, pod: &Workload, reason: &str) -> Result<()> {
    wait::until(&format!("{} is unschedulable, for berth's reason", pod.name()), || {
        let found: Value = node.get(&["pod", pod.name()])?;
        let why = found["status"]["conditions"][0]["message"].as_str().unwrap_or_default();
        ensure!(
            found["spec"]["nodeName"].is_null() && why.contains(reason),
            "its status is {}",
            found["status"]
        );
        Ok(())
    })
}
