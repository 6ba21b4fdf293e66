//! Devices of a plugin that knows nothing of berth.

use anyhow::Result;

use super::await_allocatable;
use crate::node::Node;
use crate::pod::Pod;
use crate::third_party::ThirdParty;
use crate::workload::Workload;

pub(super) fn cpus_and_memory_follow_another_plugins_device(node: &Node) -> Result<()> {
    let resource = "example.org/gpu";
    with_plugin(node, resource, &["1"], || {
        let pod = Workload::create(node, &Pod::guaranteed("follower", "2").holding(resource, 1))?;
        pod.started("main")?.memory_on("1")?.pinned_to("4-5").map(drop)
    })
}

pub(super) fn pod_whose_devices_can_never_align_is_told_to_be_replaced(node: &Node) -> Result<()> {
    let resource = "example.org/nic";
    with_plugin(node, resource, &["0", "1"], || {
        Workload::create(node, &Pod::guaranteed("torn", "1").holding(resource, 2))?
            .expect_refusal("main", &["TopologyAffinityError", "replace it with a pod whose devices"])
    })
}

/// Runs `work` while the plugin offers a device on each of `numa_nodes`.
fn with_plugin(
    node: &Node,
    resource: &str,
    numa_nodes: &[&str],
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let _plugin = ThirdParty::device_plugin(node, resource, numa_nodes)?;
    await_allocatable(node, resource, numa_nodes.len())?;
    work()
}
