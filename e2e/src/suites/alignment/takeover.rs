//! A node whose kubelet aligned CPUs with devices is handed to berth, and a pod with a drive is then replaced.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::policy::await_policy;
use super::{
    ALIGNED, NVME, TOKENS, UNALIGNED, await_status, expect_core_of_node_1, install, steered_values, values,
};
use crate::berth::Berth;
use crate::node::Node;
use crate::pod::Pod;
use crate::suites::devices::await_allocatable;
use crate::workload::Workload;

const STATIC: &str = "reservedSystemCPUs: 0-1
topologyManagerPolicy: single-numa-node
cpuManagerPolicy: static
cpuManagerPolicyOptions: {full-pcpus-only: 'true'}
memoryManagerPolicy: Static
evictionHard: {memory.available: 100Mi}
reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]";

/// Where the doctor looks for the kubelet's configuration. The guest's kubelet does not read it.
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

pub(super) fn following_its_warning_strands_no_pod(node: &Node) -> Result<()> {
    install(node, STATIC, &values())?;
    let store = start_under_the_kubelet(node)?;
    let report = take_over(node, UNALIGNED)?;
    ensure!(report.contains("also set `topologyManagerPolicy: none`"), "takeover says {report}");
    expect_diagnosis(node, ALIGNED, "warn", "pods can be stranded")?;
    expect_diagnosis(node, UNALIGNED, "ok", "berth advises the kubelet")?;
    replace(node, store)
}

pub(super) fn steering_strands_no_pod_under_the_old_policy(node: &Node) -> Result<()> {
    install(node, STATIC, &steered_values())?;
    await_policy(node)?;
    // An observer withdraws none.
    await_allocatable(node, TOKENS, 8)?;
    let store = start_under_the_kubelet(node)?;
    let report = take_over(node, ALIGNED)?;
    ensure!(report.contains("Keep its `topologyManagerPolicy`"), "takeover says {report}");
    await_allocatable(node, TOKENS, 4)?;
    expect_diagnosis(node, ALIGNED, "ok", "are steered")?;
    replace(node, store)
}

fn start_under_the_kubelet(node: &Node) -> Result<Workload<'_>> {
    await_allocatable(node, NVME, 2)?;
    let plain = Workload::create(node, &Pod::guaranteed("plain", "2"))?;
    plain.started("main")?.expect_cpus("2-3")?;
    let store = Workload::create_replicated(node, &Pod::guaranteed("store", "2").holding(NVME, 1))?;
    store.started("main")?.memory_on("1")?.expect_cpus("4-5")?;
    Ok(store)
}

/// Returns what the command printed.
fn take_over(node: &Node, kubelet: &str) -> Result<String> {
    let mut report = String::new();
    node.without_kubelet(|| {
        report = Berth(node).exec_without_kubelet("takeover")?;
        node.set_kubelet_fields(kubelet)
    })?;
    await_allocatable(node, NVME, 2)?;
    await_status(node, "berth enforces, with both pods", |status| {
        status["mode"] == "enforce" && status["pods"].as_array().is_some_and(|pods| pods.len() == 2)
    })?;
    Ok(report)
}

/// As in a StatefulSet, the successor is created once the pod has gone. It finds both drives free.
fn replace(node: &Node, store: Workload) -> Result<()> {
    let phase = &node.get(&["pod", store.name()])?["status"]["phase"];
    ensure!(phase == "Running", "the takeover left the pod {phase}");
    node.kubectl(&["scale", "replicaset", "store", "--replicas=0"])?;
    node.kubectl(&["wait", "--for=delete", "pod", store.name(), "--timeout=2m"])?;
    node.kubectl(&["scale", "replicaset", "store", "--replicas=1"])?;
    expect_core_of_node_1(&Workload::await_replica(node, "store", &[&store])?).map(drop)
}

/// The doctor's finding on devices, for a kubelet with these fields.
fn expect_diagnosis(node: &Node, kubelet: &str, result: &str, phrase: &str) -> Result<()> {
    node.write(KUBELET_CONFIG, format!("kind: KubeletConfiguration\n{kubelet}\n"))?;
    let report = Berth(node).json("doctor")?;
    let is_it = |check: &&Value| check["name"] == "devices";
    let check =
        report["checks"].as_array().into_iter().flatten().find(is_it).context("there is no such check")?;
    let detail = check["detail"].as_str().unwrap_or_default();
    ensure!(check["result"] == result && detail.contains(phrase), "the doctor says {check}");
    Ok(())
}
