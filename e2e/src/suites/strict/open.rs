//! Without strict mode.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    ALL, RESERVED, Resident, await_event, await_status, break_berth, expect_finding, install, mend_berth,
    starts, values,
};
use crate::berth::Berth;
use crate::chart::Chart;
use crate::metrics::Metrics;
use crate::node::Node;
use crate::wait;

pub(super) fn restart_without_berth_is_contained_and_told(node: &Node) -> Result<()> {
    install(node, &values(false))?;
    expect_finding(node, "reboot", "skip", "not covered")?;
    let [mut db, dpdk] = Resident::pair(node)?;
    let file = node.cgroups().effective_cpus();
    let all_of_pod = db.container.in_cgroup(&format!("cat ../*/{file}"))?;
    ensure!(all_of_pod == format!("{0}\n{0}\n", db.cpus), "db and its pause container are on {all_of_pod:?}");

    break_berth(node, false)?;
    db.container = db.pod.restart("main")?.container;
    db.expect_starts(2)?;
    mend_berth(node)?;
    expect_told(node, &[&db])?;
    dpdk.expect_starts(1)
}

/// A reboot takes the pods' cgroups, and with them their cpusets.
pub(super) fn reboot_without_berth_is_counted_and_told(node: &Node) -> Result<()> {
    install(node, &values(false))?;
    let mut residents = Resident::pair(node)?;
    break_berth(node, false)?;
    node.reboot("")?;
    for resident in &mut residents {
        resident.container = resident.pod.started_after(&resident.container)?.container;
        let starts = starts(node, resident.name)?;
        ensure!(starts == [resident.cpus, ALL], "{} has started on {starts:?}", resident.name);
    }
    mend_berth(node)?;
    expect_told(node, &residents.each_ref())
}

pub(super) fn deleted_settings_stay_in_force(node: &Node) -> Result<()> {
    let berth = Berth(node);
    let is_kept =
        |status: &serde_json::Value| status["settingsMissing"] == true && status["reservedCpus"] == RESERVED;
    install(node, &values(false))?;
    expect_finding(node, "reserved", "warn", "berth reserves 4 and the kubelet 1")?;
    berth.kubectl(&["delete", "configmap", "berth"])?;
    await_status(node, "berth misses its settings, and keeps them", is_kept)?;
    await_event(node, "SettingsMissing", "last good settings stay")?;
    expect_finding(node, "settings", "warn", "missing")?;

    berth.crash(|| Ok(()))?;
    await_status(node, "a new berth keeps them too", is_kept)?;
    Resident::start(node, "db", "4-5")?;

    Chart(node).deploy(&values(false))?;
    await_status(node, "the settings are back", |status| status["settingsValid"] == true)?;
    Chart(node).deploy(&json!({}))?;
    await_status(node, "a chart without settings brings the defaults", |status| {
        status["settingsValid"] == true && status["reservedCpus"] == "0"
    })
}

/// These, and no others, are counted as missed, have an event, and are in place now.
fn expect_told(node: &Node, residents: &[&Resident]) -> Result<()> {
    for Resident { pod, container, cpus, .. } in residents {
        wait::until(&format!("{container} is placed late"), || {
            pod.events("PlacedLate")?.pop().context("it has no event")?;
            container.expect_on(cpus)?;
            container.expect_no_quota()
        })?;
    }
    Metrics::scrape(node)?.expect("berth_missed_containers_total", &[], residents.len().try_into()?)
}
