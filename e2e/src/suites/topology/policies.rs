//! The topology policies in both scopes, aligning CPUs with memory.

use anyhow::Result;

use super::{ALL, BOTH_NODES, OVER_HALF_A_NODE, bystander};
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::Workload;

const MISALIGNED: &[&str] =
    &["TopologyAffinityError", "Resources cannot be allocated with Topology locality"];

pub(super) fn best_effort_aligns_what_it_can_and_admits_the_rest(node: &Node) -> Result<()> {
    // Nodes in use by themselves cannot serve memory together, so the lower one is chosen.
    straddler_after_aligned_pods(node)?.started("main")?.memory_on("0")?.pinned_to("5,9-11")?;
    Ok(())
}

pub(super) fn restricted_refuses_a_container_that_would_straddle_nodes(node: &Node) -> Result<()> {
    straddler_after_aligned_pods(node)?.expect_refusal("main", MISALIGNED)
}

pub(super) fn single_node_refuses_a_container_that_would_straddle_nodes(node: &Node) -> Result<()> {
    straddler_after_aligned_pods(node)?.expect_refusal("main", MISALIGNED)
}

pub(super) fn best_effort_keeps_a_pod_on_one_node(node: &Node) -> Result<()> {
    // The container scope puts the same pod on 1-3 and 6-8.
    let pod = Workload::create(node, &Pod::guaranteed("pair", "3").and("second", "3"))?;
    pod.started("main")?.memory_on("1")?.pinned_to("6-8")?;
    pod.started("second")?.memory_on("1")?.pinned_to("9-11")?;
    Ok(())
}

pub(super) fn restricted_gives_two_nodes_to_a_pod_that_needs_both(node: &Node) -> Result<()> {
    // Either container would fit one node, but neither the pod's CPUs nor its memory do.
    let pod = Pod::guaranteed("wide", "4").and("second", "4").memory_each(OVER_HALF_A_NODE);
    let pod = Workload::create(node, &pod)?;
    pod.started("main")?.memory_on(BOTH_NODES)?.pinned_to("2-5")?;
    pod.started("second")?.memory_on(BOTH_NODES)?.pinned_to("6-9")?;
    Ok(())
}

pub(super) fn single_node_gives_two_large_pods_a_node_each(node: &Node) -> Result<()> {
    let pair = Workload::create(node, &Pod::guaranteed("pair", "2").and("second", "2"))?;
    pair.started("main")?.memory_on("0")?.pinned_to("2-3")?;
    pair.started("second")?.memory_on("0")?.pinned_to("4-5")?;

    // By itself the sidecar would take CPU 1, which is still free.
    let pod = Pod::guaranteed("proxied", "2").and("second", "1").sidecar("proxy", "1");
    let proxied = Workload::create(node, &pod)?;
    proxied.started("proxy")?.memory_on("1")?.pinned_to("6")?;
    proxied.started("main")?.memory_on("1")?.pinned_to("8-9")?;
    proxied.started("second")?.memory_on("1")?.pinned_to("7")?;
    Ok(())
}

pub(super) fn single_node_refuses_a_pod_that_adds_up_to_more(node: &Node) -> Result<()> {
    let apps = Workload::create(node, &Pod::guaranteed("apps", "4").and("second", "3"))?;
    apps.expect_refusal("main", MISALIGNED)?;
    apps.delete()?;

    // As ordinary init containers these would run in turn, and the pod would fit.
    let pod = Pod::guaranteed("sidecars", "1").sidecar("proxy", "3").sidecar("logger", "3");
    Workload::create(node, &pod)?.expect_refusal("proxy", MISALIGNED)
}

/// Checks what the aligning policies agree on in the container scope, and returns a pod on which
/// they differ: it asks for the last four CPUs, one on node 0 and three on node 1.
fn straddler_after_aligned_pods(node: &Node) -> Result<Workload<'_>> {
    let bystander = bystander(node, ALL)?;

    // With no policy the second container would get 4-6.
    let pair = Workload::create(node, &Pod::guaranteed("pair", "3").and("second", "3"))?;
    pair.started("main")?.memory_on("0")?.pinned_to("1-3")?;
    pair.started("second")?.memory_on("1")?.pinned_to("6-8")?;
    Workload::create(node, &Pod::guaranteed("thread", "1"))?
        .started("main")?
        .memory_on("0")?
        .pinned_to("4")?;
    bystander.expect_on("0,5,9-11")?;

    Workload::create(node, &Pod::guaranteed("straddler", "4"))
}
