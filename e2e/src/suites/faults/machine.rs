//! Cgroups and CPUs that change behind berth's back.

use anyhow::{Context, Result, ensure};

use super::census::Census;
use super::residents::{PINNED_CPUS, PINNED_POD, POOL, Residents};
use super::{ALL, warns_after};
use crate::berth::Berth;
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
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

/// systemd replaces a scope's device filter at each change of a property, and runc fails if that overtakes its own.
pub(super) fn repair_leaves_a_scope_to_the_runtime_that_is_creating_it(node: &Node) -> Result<()> {
    let residents = Residents::settle(node)?;
    let pod = Workload::create(node, &Pod::guaranteed("slow", "2"))?;
    let first = pod.started("main")?.pinned_to("2-3")?;
    let slice = first.in_cgroup("realpath ..")?;
    let in_pod = |script: &str| node.ssh(&format!("cd {} && {script}", slice.trim_end()));
    let known = in_pod("ls -d *.scope")?;

    // In a frozen pod the next run's scope appears, and the runtime gets no further.
    in_pod("echo 1 >cgroup.freeze")?;
    let changes = first.signal("KILL").and_then(|()| {
        let scope = wait::until("the next run has a scope", || {
            let scopes = in_pod("ls -d *.scope")?;
            scopes.lines().find(|scope| !known.contains(scope)).map(String::from).context("there is none")
        })?;
        // Two repairs elsewhere show that berth has been over every cgroup since.
        for _ in 0..2 {
            residents.shared.in_cgroup(&format!("echo {ALL} >../../cpuset.cpus"))?;
            residents.shared.await_on("0,6-7")?;
        }
        node.ssh(&format!("systemctl show --property=DropInPaths --value {scope}"))
    });
    in_pod("echo 0 >cgroup.freeze")?;
    let changes = changes?;
    ensure!(changes.trim().is_empty(), "the scope was changed while it was being created: {changes}");

    pod.started_after(&first)?.pinned_to("2-3")?;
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
