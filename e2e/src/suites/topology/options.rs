//! The static CPU policy's options. The guest has one L3 cache a socket; split caches are tested
//! through `berth plan`, in `plugins/berth/tests/upstream.rs`.

use anyhow::Result;

use super::{UNRESERVED, bystander};
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::Workload;

pub(super) fn full_cores_gives_a_core_and_refuses_a_thread(node: &Node) -> Result<()> {
    expect_a_thread_refused(node)?;
    Workload::create(node, &Pod::guaranteed("core", "2"))?.started("main")?.pinned_to("2-3")?;
    Ok(())
}

pub(super) fn strict_reservation_with_full_cores_keeps_both_rules(node: &Node) -> Result<()> {
    let bystander = bystander(node, UNRESERVED)?;
    expect_a_thread_refused(node)?;
    Workload::create(node, &Pod::guaranteed("cores", "4"))?.started("main")?.pinned_to("2-5")?;
    bystander.expect_on("1,6-11")
}

pub(super) fn cache_alignment_with_full_cores_gives_a_core(node: &Node) -> Result<()> {
    // The first cache offers only its lowest core with a free CPU, and the reservation has broken
    // that one. So the second cache serves, where the plain picker would give 2-3.
    Workload::create(node, &Pod::guaranteed("core", "2"))?.started("main")?.pinned_to("6-7")?;
    Ok(())
}

pub(super) fn strict_reservation_by_count_keeps_its_cpu_from_every_pod(node: &Node) -> Result<()> {
    let bystander = bystander(node, UNRESERVED)?;
    Workload::create(node, &Pod::guaranteed("thread", "1"))?.started("main")?.pinned_to("1")?;
    bystander.expect_on("2-11")
}

pub(super) fn distribution_gives_each_node_as_many_cores(node: &Node) -> Result<()> {
    // The packed picker would give all of node 1, and 2-3.
    Workload::create(node, &Pod::guaranteed("wide", "8"))?.started("main")?.pinned_to("2-5,6-9")?;
    Ok(())
}

fn expect_a_thread_refused(node: &Node) -> Result<()> {
    Workload::create(node, &Pod::guaranteed("thread", "1"))?
        .expect_refusal("main", &["SMTAlignmentError", "requested 1 cpus not multiple cpus per core = 2"])
}
