//! Cgroups and CPUs that change behind berth's back.

use anyhow::{Context, Result};

use super::census::Census;
use super::residents::{PINNED_CPUS, PINNED_POD, POOL, Residents};
use super::{ALL, warns_after};
use crate::berth::Berth;
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::Workload;

pub(super) fn systemd_reload_undoes_nothing(node: &Node) -> Result<()> {
    let residents = Residents::settle(node)?;
    // Frozen, berth cannot hide the damage by repairing it.
    let census = Berth(node).frozen(|| {
        node.ssh("systemctl daemon-reload")?;
        Census::take(node)
    })?;
    census.audit().with_context(|| format!("the reload left:\n{census}"))?;
    residents.expect_undisturbed()
}

pub(super) fn cpusets_changed_by_hand_are_repaired(node: &Node) -> Result<()> {
    let residents = Residents::settle(node)?;
    let Residents { pinned, shared, .. } = &residents;
    Berth(node).frozen(|| {
        // Its pod's cgroup would keep it on its own CPUs.
        pinned.in_cgroup(&format!("echo {ALL} >../cpuset.cpus && echo 6-7 >cpuset.cpus"))?;
        pinned.expect_on("6-7")?;
        // The cgroup of all Burstable pods.
        shared.in_cgroup(&format!("echo {ALL} >../../cpuset.cpus"))?;
        shared.expect_on(ALL)
    })?;
    pinned.await_on(PINNED_CPUS)?;
    shared.await_on(POOL)?;
    residents.expect_undisturbed()
}

pub(super) fn offline_cpu_returns_to_its_owner(node: &Node) -> Result<()> {
    let residents = Residents::settle(node)?;
    // CPU 7 is free and CPU 5 is owned. The warning for the second shows that berth has seen both go.
    let switch = |online: u8| {
        let script = format!("cd /sys/devices/system/cpu && echo {online} | tee cpu7/online cpu5/online");
        node.ssh(&script).map(drop)
    };
    let outcome = warns_after(node, "CPULost", PINNED_POD, || switch(0)).and_then(|()| {
        residents.pinned.await_on("4")?;
        residents.shared.await_on("0,2-3,6")?;
        Workload::create(node, &Pod::guaranteed("rest", "3"))?.started("main")?.pinned_to("2-3,6")
    });
    let restored = switch(1);
    let rest = outcome?;
    restored?;

    residents.pinned.await_on(PINNED_CPUS)?;
    residents.shared.await_on("0,7")?;
    rest.expect_on("2-3,6")?;
    residents.expect_undisturbed()
}
