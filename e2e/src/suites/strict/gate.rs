//! In strict mode.

use anyhow::{Result, ensure};

use super::{
    ALL, RESERVED, Resident, await_status, break_berth, expect_finding, install, mend_berth, starts, values,
};
use crate::berth::Berth;
use crate::chart::Chart;
use crate::metrics::Metrics;
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::Workload;

const PLUGIN: &str = "/opt/nri/plugins/90-berth-gate";
const RULES: &str = "/var/lib/berth/gate/rules.json";
const GATE_PODS: &str = "--selector=app.kubernetes.io/name=berth-gate";

/// The runtime has not restarted since the install, so the gate's pod serves.
pub(super) fn failed_upgrade_holds_restarted_and_refused_pods(node: &Node) -> Result<()> {
    install(node, &values(true))?;
    expect_finding(node, "reboot", "ok", "covered")?;
    Metrics::scrape(node)?.expect("berth_reboot_covered", &[], 1)?;
    let [mut db, dpdk] = Resident::pair(node)?;
    let forger = Pod::guaranteed("refused", "2").recorded().annotated("berth.dev/answered", "true");
    let refused = Workload::create(node, &forger)?;
    refused.expect_refusal("main", &["not enough cpus"])?;

    break_berth(node, true)?;
    db.container.signal("KILL")?;
    db.pod.expect_held("main")?;
    refused.expect_held("main")?;
    Workload::create(node, &Pod::burstable("web", "200m"))?.started("main")?.sharing(RESERVED, 20_000)?;

    mend_berth(node)?;
    db.expect_pinned_again()?;
    db.expect_starts(2)?;
    dpdk.expect_starts(1)?;
    dpdk.pod.delete()?;
    refused.started_on_retry("main")?.pinned_to(dpdk.cpus)?;
    let starts = starts(node, "refused")?;
    ensure!(starts == [dpdk.cpus], "the refused pod has started on {starts:?}");
    Metrics::scrape(node)?.expect("berth_missed_containers_total", &[], 0)
}

pub(super) fn ordinary_static_and_critical_pods_pass(node: &Node) -> Result<()> {
    install(node, &values(true))?;
    let critical = Workload::create_replicated(node, &Pod::guaranteed("critical", "1").node_critical())?;
    critical.started("main")?;
    wait::until("the gate knows the critical pod", || node.ssh(&format!("grep critical- {RULES}")))?;

    break_berth(node, true)?;
    Workload::create(node, &Pod::guaranteed("pinned", "1"))?.expect_held("main")?;
    critical.restart("main")?;
    critical.delete()?;
    Workload::await_replica(node, "critical", &[])?.started("main")?;
    Workload::create(node, &Pod::guaranteed("fraction", "500m"))?.started("main")?;
    Workload::create_static(node, &Pod::guaranteed("static", "1"))?.started("main")?;
    mend_berth(node)
}

pub(super) fn containerd_restart_launches_the_gate(node: &Node) -> Result<()> {
    install(node, &values(true))?;
    let (berth, mut db) = (Berth(node), Resident::start(node, "db", "4-5")?);
    // Frozen, berth cannot be the first to reach the new runtime.
    berth.frozen(|| {
        node.ssh("systemctl stop containerd")?;
        let killed = db.container.signal("KILL");
        node.ssh("systemctl start containerd")?;
        killed.and_then(|()| db.pod.expect_held("main"))
    })?;
    db.expect_pinned_again()?;

    // The runtime does not launch a plugin twice, so the gate's pod takes over.
    let serving = || {
        Ok::<_, anyhow::Error>(berth.kubectl(&["logs", GATE_PODS, "--tail=-1"])?.matches("serving").count())
    };
    let (before, launched) = (serving()?, launched_gate(node)?);
    node.ssh(&format!("kill -KILL {launched}"))?;
    wait::until("the gate's pod serves", || {
        ensure!(serving()? > before, "its log does not say so");
        Ok(())
    })?;
    berth.frozen(|| db.container.signal("KILL").and_then(|()| db.pod.expect_held("main")))?;
    db.expect_pinned_again()?;
    db.expect_starts(3)
}

pub(super) fn reboot_starts_nothing_unpinned(node: &Node) -> Result<()> {
    install(node, &values(true))?;
    let mut residents = Resident::pair(node)?;
    let web = Workload::create(node, &Pod::burstable("web", "200m"))?;
    let (daemon, first_web) = (Berth(node).container()?, web.started("main")?.container);
    node.reboot("")?;
    Berth(node).await_successor(&daemon)?;
    residents.iter_mut().try_for_each(Resident::expect_pinned_again)?;
    let second_web = web.started_after(&first_web)?.container;
    Metrics::scrape(node)?.expect("berth_missed_containers_total", &[], 0)?;

    // Once more, with a berth that is certain to come last.
    break_berth(node, true)?;
    node.reboot("")?;
    launched_gate(node)?;
    web.started_after(&second_web)?;
    residents.iter().try_for_each(|resident| resident.pod.expect_held("main"))?;
    mend_berth(node)?;
    residents.iter_mut().try_for_each(Resident::expect_pinned_again)?;
    residents.iter().try_for_each(|resident| resident.expect_starts(3))
}

pub(super) fn released_node_holds_nothing(node: &Node) -> Result<()> {
    install(node, &values(true))?;
    let berth = Berth(node);
    berth.logs_after("released: berth places nothing", || berth.exec(&["release"]).map(drop))?;
    expect_finding(node, "daemon", "warn", "released")?;
    await_status(node, "a reboot is not covered", |status| status["strict"]["rebootCovered"] == false)?;
    break_berth(node, true)?;
    Workload::create(node, &Pod::guaranteed("db", "2"))?.started("main")?.sharing(ALL, 200_000)?;
    mend_berth(node)
}

pub(super) fn disarming_lets_pinned_pods_start(node: &Node) -> Result<()> {
    install(node, &values(true))?;
    break_berth(node, true)?;
    let db = Workload::create(node, &Pod::guaranteed("db", "2"))?;
    db.expect_held("main")?;
    node.ssh(&format!("rm -f {PLUGIN} {RULES}"))?;
    db.started_on_retry("main")?;

    mend_berth(node)?;
    wait::until("the doctor misses the gate", || expect_finding(node, "reboot", "warn", "not installed"))?;
    Berth(node).kubectl(&["delete", "pods", GATE_PODS])?;
    await_status(node, "the gate is armed again", |status| status["strict"]["rebootCovered"] == true)
}

pub(super) fn uninstall_removes_the_gate(node: &Node) -> Result<()> {
    let expect_gone = |files: &str| {
        wait::until(&format!("{files} are gone"), || {
            node.ssh(&format!("! ls -d {files} 2>/dev/null | grep ."))
        })
    };
    install(node, &values(true))?;
    Chart(node).uninstall()?;
    expect_gone(&format!("{PLUGIN} {RULES} /var/lib/berth/settings.yaml"))?;
    Workload::create(node, &Pod::guaranteed("db", "2"))?.started("main")?.sharing(ALL, 200_000)?;

    // Once more, with no berth left to take its rules away.
    wait::until("the gate's pod is gone", || {
        ensure!(Berth(node).kubectl(&["get", "pods", "--output=name"])?.is_empty(), "it is still there");
        Ok(())
    })?;
    install(node, &values(true))?;
    break_berth(node, true)?;
    let held = Workload::create(node, &Pod::guaranteed("held", "2"))?;
    held.expect_held("main")?;
    Chart(node).uninstall()?;
    expect_gone(PLUGIN)?;
    held.started_on_retry("main").map(drop)
}

/// The id of the process that the runtime has launched.
fn launched_gate(node: &Node) -> Result<u32> {
    let script = "grep -slx 90-berth-gate /proc/[0-9]*/comm | cut -d/ -f3";
    wait::until("the runtime has launched the gate", || Ok(node.ssh(script)?.trim().parse()?))
}
