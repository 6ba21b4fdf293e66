//! berth killed, frozen and replaced.

use anyhow::{Context, Result, ensure};

use super::ALL;
use super::census::Census;
use super::residents::Residents;
use crate::berth::Berth;
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::Workload;

const MISSED: &str = "berth_missed_containers_total";

pub(super) fn kill_during_a_burst_leaves_every_pod_placed(node: &Node) -> Result<()> {
    let (berth, residents) = (Berth(node), Residents::settle(node)?);
    let daemon = berth.container()?;

    // Together they need every free CPU, so one that the crash leaked would leave a pod short.
    let first = Workload::create(node, &Pod::guaranteed("first", "1"))?;
    let second = Workload::create(node, &Pod::guaranteed("second", "2"))?;
    wait::until("berth has begun to place the burst", || {
        let state = berth.state()?;
        let booked = &Census::booked_for(&state, "first")? | &Census::booked_for(&state, "second")?;
        ensure!(!booked.is_empty(), "its state is {state}");
        Ok(())
    })?;
    let third = Workload::create(node, &Pod::guaranteed("third", "1"))?;
    daemon.signal("KILL")?;

    berth.await_successor(&daemon)?;
    for pod in [first, second, third] {
        pod.started_on_retry("main")?;
    }
    residents.shared.await_on("0")?;
    residents.expect_undisturbed()
}

pub(super) fn container_missed_while_frozen_is_placed_and_counted(node: &Node) -> Result<()> {
    let (berth, residents) = (Berth(node), Residents::settle(node)?);
    let (daemon, counted) = (berth.container()?, berth.metric(MISSED)?);

    let missed = berth.frozen(|| Workload::create(node, &Pod::guaranteed("missed", "2"))?.started("main"))?;
    missed.expect_cpus(ALL).context("the runtime should have given up on berth")?;

    missed.container.await_on("2-3")?;
    wait::until("berth has counted the container", || {
        let count = berth.metric(MISSED)?;
        ensure!(count == counted + 1.0, "{MISSED} has gone from {counted} to {count}");
        Ok(())
    })?;
    daemon.await_on("0,6-7").context("berth should have reconnected without a restart")?;
    residents.expect_undisturbed()
}

pub(super) fn rolling_upgrade_never_lifts_the_pool(node: &Node) -> Result<()> {
    let residents = Residents::settle(node)?;
    residents.hold_still(|| Berth(node).upgrade())?;
    residents.expect_undisturbed()
}
