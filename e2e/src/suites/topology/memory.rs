//! The static memory policy, for ordinary memory and for hugepages.

use anyhow::{Result, ensure};

use super::{ALL, HUGEPAGES, OVER_HALF_A_NODE, bystander};
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::Workload;

/// A node's hugepages hold this many once, but not twice.
const PAGES: u32 = 24;

pub(super) fn guaranteed_memory_fills_the_nodes_and_then_is_refused(node: &Node) -> Result<()> {
    let large = |name, cpu| Pod::guaranteed(name, cpu).memory_each(OVER_HALF_A_NODE);
    bystander(node, ALL)?;

    // The app container fits node 0 only by taking over the init container's memory.
    let staged = Workload::create(node, &large("staged", "1").init("setup", "1"))?;
    staged.started("setup")?.memory_on("0")?.pinned_to("1")?;
    staged.started("main")?.memory_on("0")?.pinned_to("1")?;

    // Memory is bound whether or not the CPUs are whole.
    let fraction = Workload::create(node, &large("fraction", "900m"))?;
    fraction.started("main")?.memory_on("1")?.sharing("0,2-11", 90_000)?;

    Workload::create(node, &large("surplus", "1"))?
        .expect_refusal("main", &["UnexpectedAdmissionError", "no NUMA nodes with enough memory"])
}

pub(super) fn hugepages_come_from_the_granted_node_even_if_it_is_remote(node: &Node) -> Result<()> {
    // Both containers run on node 0. Left to itself, the kernel would empty that node's pool first.
    take_hugepages_on_both_nodes(node, "2")
}

pub(super) fn cpus_follow_hugepages_to_their_node(node: &Node) -> Result<()> {
    take_hugepages_on_both_nodes(node, "6")
}

/// Two containers of one CPU, the second of which finds too few pages left on node 0.
fn take_hugepages_on_both_nodes(node: &Node, second_cpu: &str) -> Result<()> {
    await_free_hugepages(node, HUGEPAGES)?;
    let pod = Workload::create(node, &Pod::guaranteed("huge", "1").and("second", "1").hugepages_each(PAGES))?;
    pod.started("main")?.memory_on("0")?.pinned_to("1")?;
    pod.started("second")?.memory_on("1")?.pinned_to(second_cpu)?;
    await_free_hugepages(node, HUGEPAGES - PAGES)
}

fn await_free_hugepages(node: &Node, pages: u32) -> Result<()> {
    wait::until(&format!("each NUMA node has {pages} free hugepages"), || {
        let free =
            node.ssh("cat /sys/devices/system/node/node{0,1}/hugepages/hugepages-2048kB/free_hugepages")?;
        ensure!(
            free == format!("{pages}\n{pages}\n"),
            "they have {}",
            free.trim_end().replace('\n', " and ")
        );
        Ok(())
    })
}
