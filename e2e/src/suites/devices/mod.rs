//! Devices: berth's own plugin, another's, and the CPUs and memory that follow them.
//!
//! NUMA node 0 has the cores 0-1 and 2-3, node 1 has 4-5 and 6-7, and each has one NVMe drive. CPU 0
//! is reserved. Left alone, berth fills node 0 first, so whatever lands on node 1 was drawn there.

mod access;
mod drive;
mod endpoint;
mod foreign;
pub(super) mod lister;
mod serving;
mod survival;

use anyhow::{Result, ensure};

use self::drive::Drive;
use self::lister::Lister;
use super::{Settings, Suite, case};
use crate::cluster::Hardware;
use crate::node::{self, Node};
use crate::wait;

pub(super) const SUITE: Suite = Suite {
    name: "devices",
    hardware: Hardware { has_drives: true, ..Hardware::TWO_SOCKETS },
    feature_gates: &[],
    cases: &[
        case!(SETTINGS, serving::configured_resources_are_in_the_nodes_capacity),
        case!(SETTINGS, serving::each_container_runs_beside_its_drive_and_opens_no_other),
        case!(SETTINGS, serving::kubelet_is_steered_to_the_drive_with_free_cpus),
        case!(SETTINGS, serving::forged_variable_changes_nothing),
        case!(SETTINGS, serving::containers_share_one_device_node),
        case!(SETTINGS, endpoint::grpcurl_reads_cpus_memory_and_devices),
        case!(SETTINGS, foreign::cpus_and_memory_follow_another_plugins_device),
        case!(SETTINGS, foreign::pod_whose_devices_can_never_align_is_told_to_be_replaced),
        case!(SETTINGS, survival::assignments_and_access_outlast_restarts_and_pool_changes),
        case!(SETTINGS, serving::unplugged_drive_is_not_allocatable_until_it_returns),
    ],
};

const ALL: &str = "0-7";

const NVME: &str = "example.com/nvme";
const FUSE: &str = "example.com/fuse";
const FUSE_SHARES: usize = 4;

/// What berth offers while both drives are plugged in.
const RESOURCES: [(&str, usize); 2] = [(NVME, Drive::ALL.len()), (FUSE, FUSE_SHARES)];

const SETTINGS: Settings = Settings {
    berth: &[
        "topologyManagerPolicy: single-numa-node",
        "memoryManagerPolicy: Static",
        "devices:",
        "  - {name: example.com/nvme, pci: {class: '0108'}}",
        "  - {name: example.com/fuse, paths: [/dev/fuse], share: 4}",
    ],
    kubelet: "",
    idle_pool: ALL,
};

/// Must come before any pod that asks for a device: the kubelet fails such a pod for good if the
/// plugin has not registered yet.
fn await_resources(node: &Node) -> Result<()> {
    RESOURCES.into_iter().try_for_each(|(resource, count)| await_allocatable(node, resource, count))
}

pub(super) fn await_allocatable(node: &Node, resource: &str, count: usize) -> Result<()> {
    // The node's status lags by up to 10 s, so after a restart it could pass on the old count.
    let kubelet = Lister::of_kubelet(node)?;
    wait::until(&format!("{count} of {resource} are allocatable"), || {
        let healthy = kubelet.allocatable()?.devices_of(resource).len();
        ensure!(healthy == count, "the kubelet has {healthy}");
        expect_status(node, "allocatable", resource, count)
    })
}

/// `list` is `capacity` or `allocatable`.
fn expect_status(node: &Node, list: &str, resource: &str, count: usize) -> Result<()> {
    let amount = &node.get(&["node", node::NAME])?["status"][list][resource];
    ensure!(amount.as_str() == Some(&count.to_string()), "the node's {list} has {amount} of {resource}");
    Ok(())
}
