//! berth's own device plugin.

use anyhow::Result;

use super::access::{Access, Held, VARIABLE, expect_drive};
use super::{ALL, Drive, FUSE, FUSE_SHARES, NVME, RESOURCES};
use super::{await_allocatable, await_resources, expect_status};
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::Workload;

pub(super) fn configured_resources_are_in_the_nodes_capacity(node: &Node) -> Result<()> {
    Drive::ALL.into_iter().try_for_each(|drive| drive.expect_in_place(node))?;
    await_resources(node)?;
    RESOURCES.into_iter().try_for_each(|(resource, count)| expect_status(node, "capacity", resource, count))
}

pub(super) fn each_container_runs_beside_its_drive_and_opens_no_other(node: &Node) -> Result<()> {
    await_resources(node)?;
    // Without its drive, the second container would take CPU 1.
    let pod = Pod::guaranteed("pair", "2").holding(NVME, 1).and("second", "1").holding(NVME, 1);
    let pod = Workload::create(node, &pod)?;
    let main = pod.started("main")?.memory_on("0")?.pinned_to("2-3")?;
    let second = pod.started("second")?.memory_on("1")?.pinned_to("4")?;
    expect_drive(node, &main, Drive::ON_0)?;
    expect_drive(node, &second, Drive::ON_1)
}

pub(super) fn kubelet_is_steered_to_the_drive_with_free_cpus(node: &Node) -> Result<()> {
    await_resources(node)?;
    let holder = Workload::create(node, &Pod::guaranteed("holder", "3"))?;
    holder.started("main")?.memory_on("0")?.pinned_to("1-3")?;

    // Both drives are free, and on an idle node this pod gets the other.
    start_on_drive(node, "steered", Drive::ON_1, "4-5")
}

pub(super) fn forged_variable_changes_nothing(node: &Node) -> Result<()> {
    await_resources(node)?;
    let pod = Pod::guaranteed("forger", "1").holding(NVME, 1).and("driveless", "1");
    let pod = Workload::create(node, &pod.variable_each(VARIABLE, Drive::ON_1.address()))?;
    let main = pod.started("main")?.memory_on("0")?.pinned_to("1")?;
    let driveless = pod.started("driveless")?.memory_on("0")?.pinned_to("2")?;

    Access::of(node, &main)?.opens_only(&[Held::Drive(Drive::ON_0)])?;
    Access::of(node, &driveless)?.opens_only(&[])?.was_told_of(Drive::ON_1)
}

pub(super) fn containers_share_one_device_node(node: &Node) -> Result<()> {
    await_resources(node)?;
    let pod = Pod::burstable("mounters", "900m").holding(FUSE, 1);
    let pod = Workload::create(node, &pod.and("greedy", "900m").holding(FUSE, FUSE_SHARES - 1))?;
    for name in ["main", "greedy"] {
        let container = pod.started(name)?.memory_on("0-1")?.sharing(ALL, 90_000)?;
        Access::of(node, &container)?.opens_only(&[Held::Fuse])?;
    }
    Ok(())
}

pub(super) fn unplugged_drive_is_not_allocatable_until_it_returns(node: &Node) -> Result<()> {
    await_resources(node)?;
    Drive::ON_0.while_unplugged(node, || {
        await_allocatable(node, NVME, 1)?;
        start_on_drive(node, "meanwhile", Drive::ON_1, "4-5")
    })?;
    await_resources(node)?;
    start_on_drive(node, "afterwards", Drive::ON_0, "2-3")
}

/// Starts a pod that asks for a core and a drive. It must get these, and memory on the same node.
fn start_on_drive(node: &Node, name: &'static str, drive: Drive, core: &str) -> Result<()> {
    let pod = Workload::create(node, &Pod::guaranteed(name, "2").holding(NVME, 1))?;
    let container = pod.started("main")?.memory_on(&drive.numa_node.to_string())?.pinned_to(core)?;
    expect_drive(node, &container, drive)
}
