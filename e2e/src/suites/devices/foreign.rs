//! Devices of a plugin that knows nothing of berth. Its source is in `e2e/foreign-plugin`.

use std::env;

use anyhow::{Context, Result};

use super::await_allocatable;
use crate::files;
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::Workload;

/// The program, and its unit in the guest.
const PLUGIN: &str = "foreign-plugin";

pub(super) fn cpus_and_memory_follow_another_plugins_device(node: &Node) -> Result<()> {
    let resource = "example.org/gpu";
    with_plugin(node, resource, &["1"], || {
        let pod = Workload::create(node, &Pod::guaranteed("follower", "2").holding(resource, 1))?;
        pod.started("main")?.memory_on("1")?.pinned_to("4-5").map(drop)
    })
}

pub(super) fn pod_whose_devices_can_never_align_is_told_to_be_recreated(node: &Node) -> Result<()> {
    let resource = "example.org/nic";
    with_plugin(node, resource, &["0", "1"], || {
        Workload::create(node, &Pod::guaranteed("torn", "1").holding(resource, 2))?
            .expect_refusal("main", &["TopologyAffinityError", "delete the pod and create it anew"])
    })
}

/// Runs `work` while the plugin offers a device on each of `numa_nodes`.
fn with_plugin(
    node: &Node,
    resource: &str,
    numa_nodes: &[&str],
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let harness = env::current_exe().context("cannot find the harness's own folder")?;
    let program = files::read(&harness.with_file_name(PLUGIN)).context("run `make e2e SUITE=devices`")?;
    let installed = format!("/usr/local/bin/{PLUGIN}");
    node.write(&installed, program)?;
    node.ssh(&format!(
        "chmod +x {installed} && systemd-run --collect --unit={PLUGIN} {installed} {resource} {}",
        numa_nodes.join(" ")
    ))?;

    let worked = await_allocatable(node, resource, numa_nodes.len()).and_then(|()| work());
    let stopped = node.ssh(&format!("systemctl stop {PLUGIN}"));
    worked.and(stopped.map(drop))
}
