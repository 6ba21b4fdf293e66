//! The kubelet picks other plugins' devices where berth has CPUs. The pods' manifests know nothing of that.

use anyhow::{Result, ensure};

use super::policy::await_policy;
use super::{ALIGNED, TOKENS, expect_core_of_node_1, fill_node_0, install, steered_values};
use crate::berth::Berth;
use crate::node::Node;
use crate::pod::Pod;
use crate::suites::devices::await_allocatable;
use crate::suites::devices::lister::Lister;
use crate::third_party::ThirdParty;
use crate::wait;
use crate::workload::{Container, Workload};

const VF: &str = "intel.com/vf";
const VF_NODES: [&str; 8] = ["0", "0", "0", "0", "1", "1", "1", "1"];
const GPU: &str = "nvidia.com/gpu";

pub(super) fn nine_pods_get_functions_beside_free_cpus(node: &Node) -> Result<()> {
    let _plugin = set_up(node)?;
    let plain = fill_node_0(node)?;
    // Node 1 has room for two. Each round begins the moment that the last has gone, as a queue of jobs would.
    let names = ["cnf-1", "cnf-2", "cnf-3", "cnf-4", "cnf-5", "cnf-6", "cnf-7", "cnf-8", "cnf-9"];
    for round in names.chunks(2) {
        let create = |(&name, count)| Workload::create(node, &Pod::guaranteed(name, "2").holding(VF, count));
        let pods: Vec<Workload> = round.iter().zip(1..).map(create).collect::<Result<_>>()?;
        pods.iter().try_for_each(|pod| expect_on_node_1(node, pod, &[VF]).map(drop))?;
        node.kubectl(&[&["delete", "pods", "--timeout=2m"], round].concat())?;
    }
    plain.delete()?;
    await_allocatable(node, TOKENS, 6)
}

pub(super) fn devices_of_two_plugins_align(node: &Node) -> Result<()> {
    let _plugins = [set_up(node)?, ThirdParty::device_plugin(node, GPU, &["0", "1"])?];
    await_allocatable(node, GPU, 2)?;
    fill_node_0(node)?;
    let train = Pod::guaranteed("train", "2").holding(GPU, 1).holding(VF, 2);
    // The app container inherits this GPU.
    let train = Workload::create(node, &train.init("warm-up", "2").holding(GPU, 1))?;
    expect_on_node_1(node, &train, &[GPU, VF]).map(drop)
}

pub(super) fn outlasts_restarts_of_berth_and_the_kubelet(node: &Node) -> Result<()> {
    let plugin = set_up(node)?;
    fill_node_0(node)?;
    let resident = Workload::create(node, &Pod::guaranteed("resident", "2").holding(VF, 1))?;
    let resident = expect_on_node_1(node, &resident, &[VF])?;
    let steer_one = |name| {
        // The resident's two, and two for the free core.
        await_allocatable(node, TOKENS, 4)?;
        let pod = Workload::create(node, &Pod::guaranteed(name, "2").holding(VF, 2))?;
        expect_on_node_1(node, &pod, &[VF])?;
        resident.expect_on("4-5")?;
        pod.delete()
    };

    Berth(node).crash(|| Ok(()))?;
    steer_one("after-berth")?;

    node.restart_kubelet()?;
    plugin.restart()?;
    await_allocatable(node, VF, VF_NODES.len())?;
    steer_one("after-kubelet")
}

/// The kubelet fails a pod whose plugins are not back when it starts, and the pod's controller makes another.
pub(super) fn reboot_ends_with_the_pod_aligned(node: &Node) -> Result<()> {
    let plugin = set_up(node)?;
    fill_node_0(node)?;
    let first = Workload::create_replicated(node, &Pod::guaranteed("cnf", "2").holding(VF, 1))?;
    expect_on_node_1(node, &first, &[VF])?;

    node.reboot("")?;
    plugin.restart()?;
    let name = wait::until("another pod of the ReplicaSet runs", || {
        let pods = node.get(&["pods", "--selector=app=cnf", "--field-selector=status.phase=Running"])?;
        let name = pods["items"][0]["metadata"]["name"].as_str().unwrap_or(first.name());
        ensure!(name != first.name(), "there is none");
        Ok(name.to_owned())
    })?;
    let reason = &node.get(&["pod", first.name()])?["status"]["reason"];
    ensure!(reason == "UnexpectedAdmissionError", "the first pod ended with {reason}");
    expect_on_node_1(node, &Workload::find(node, &name), &[VF]).map(drop)
}

/// Steering is on, and a plugin has four functions on each NUMA node.
fn set_up(node: &Node) -> Result<ThirdParty<'_>> {
    install(node, ALIGNED, &steered_values())?;
    let plugin = ThirdParty::device_plugin(node, VF, &VF_NODES)?;
    await_policy(node)?;
    await_allocatable(node, VF, VF_NODES.len())?;
    await_allocatable(node, TOKENS, 6)?;
    Ok(plugin)
}

fn expect_on_node_1<'a>(node: &Node, pod: &Workload<'a>, resources: &[&str]) -> Result<Container<'a>> {
    let container = expect_core_of_node_1(pod)?;
    for resource in resources {
        let nodes = Lister::of_kubelet(node)?.nodes_of(pod.name(), resource)?;
        ensure!(nodes == "1", "{container} has {resource} on nodes [{nodes}]");
    }
    Ok(container)
}
