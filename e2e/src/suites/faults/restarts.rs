//! The kubelet, the runtime, the API server and the machine, each away for a while.

use anyhow::{Context, Result, ensure};
use berth_topology::CpuSet;

use super::census::Census;
use super::residents::{POOL, Residents};
use super::{expect_newcomer_on, shims};
use crate::berth::Berth;
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::Workload;

pub(super) fn force_deleted_pod_keeps_its_cpus_while_it_runs(node: &Node) -> Result<()> {
    let (berth, residents) = (Berth(node), Residents::settle(node)?);
    let lingering = Workload::create(node, &Pod::guaranteed("lingering", "2"))?;
    let ending = Workload::create(node, &Pod::guaranteed("ending", "2"))?;
    let (lingering, ending) = (lingering.started("main")?.container, ending.started("main")?.container);
    let held = Census::await_sound(node, |_| Ok(()))?.seat("lingering/main")?.cpus.clone();

    // A running kubelet would kill the containers within seconds.
    node.without_kubelet(|| {
        for pod in ["lingering", "ending"] {
            node.kubectl(&["delete", "pod", pod, "--force", "--grace-period=0"])?;
        }
        // Once berth has released the second pod, it has seen both deletions and has swept since.
        ending.in_cgroup("echo 1 >../cgroup.kill")?;
        let state = wait::until("berth has released the pod that has ended", || {
            let state = berth.state()?;
            ensure!(Census::booked_for(&state, "ending")?.is_empty(), "its state is {state}");
            Ok(state)
        })?;
        ensure!(Census::booked_for(&state, "lingering")? == held, "a running pod lost CPUs {held}: {state}");
        lingering.expect_on(&held.to_string())?;
        residents.shared.await_on(&(&POOL.parse::<CpuSet>()? - &held).to_string())
    })?;

    residents.shared.await_on(POOL).context("after the kubelet's return")?;
    residents.expect_undisturbed()
}

pub(super) fn kubelet_restart_moves_nothing(node: &Node) -> Result<()> {
    let residents = Residents::settle(node)?;
    residents.hold_still(|| node.restart_kubelet())?;
    expect_newcomer_on(node, "2-3")?;
    residents.expect_undisturbed()
}

pub(super) fn runtime_restart_moves_nothing(node: &Node) -> Result<()> {
    let residents = shims::with_one_each(node, || Residents::settle(node))?;
    residents
        .hold_still(|| Berth(node).logs_after("synchronized with", || node.restart_runtime()).map(drop))?;
    expect_newcomer_on(node, "2-3")?;
    residents.expect_undisturbed()
}

pub(super) fn static_pod_is_pinned_while_the_api_server_is_down(node: &Node) -> Result<()> {
    let residents = Residents::settle(node)?;
    node.restart_api_server(|| {
        Workload::create_static(node, &Pod::guaranteed("static", "2"))?;
        let probe = wait::until("the static pod has started", || {
            node.ssh("grep -ho 'Cpus_allowed_list:.*' /var/log/pods/default_static-*/main/*.log")
        })?;
        ensure!(probe.split_whitespace().last() == Some("2-3"), "it started with {probe:?}, not on 2-3");
        residents.shared.expect_on("0,6-7")
    })?;

    node.ssh("rm /etc/kubernetes/manifests/static.json")?;
    residents.shared.await_on(POOL).context("after the static pod was removed")?;
    expect_newcomer_on(node, "2-3")?;
    residents.expect_undisturbed()
}

pub(super) fn reboot_gives_every_pod_its_cpus_again(node: &Node) -> Result<()> {
    let (berth, residents) = (Berth(node), Residents::settle(node)?);
    let daemon = berth.container()?;
    node.reboot("")?;
    berth.await_successor(&daemon)?;
    residents.expect_restored()
}
