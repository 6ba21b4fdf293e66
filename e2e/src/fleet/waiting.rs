//! Pods for which one node has the CPUs, but on no one NUMA node.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::Bench;
use super::api::{PODS, pod};
use super::lab::Lab;
use super::node::Habits;

/// The deletion itself makes the scheduler try again, too early. The time is printed and decides nothing.
pub(super) async fn pod_is_bound_when_room_appears(bench: &Bench) -> Result<()> {
    let lab =
        Lab::running(bench, 1, Habits { report_delay: Duration::from_secs(2), ..Habits::default() }).await?;
    fill(&lab).await?;
    // A pod that is deleted before any report has it is free at once.
    await_report_of(&lab, 4).await?;
    expect_no_room(&lab, "first").await?;
    let freed_at = Instant::now();
    lab.api.delete_pod("big-1").await?;
    lab.api.await_bound("first").await?;
    print!("bound {:.1?} after the deletion, with reports 2 s late, ", freed_at.elapsed());

    expect_no_room(&lab, "second").await?;
    lab.restart_extender(async || Ok(())).await?;
    lab.api.delete_pod("big-2").await?;
    lab.api.await_bound("second").await?;
    lab.expect_none_stranded().await
}

pub(super) async fn pods_that_others_bound_count_before_they_are_reported(bench: &Bench) -> Result<()> {
    let lab =
        Lab::running(bench, 1, Habits { report_delay: Duration::from_secs(5), ..Habits::default() }).await?;
    ensure!(lab.api.schedule(pod("small", 2, 2)).await?.is_some(), "a small pod is unschedulable");
    for number in 0..4 {
        let mut pod = pod(&format!("big-{number}"), 24, 24);
        pod["spec"]["nodeName"] = "node-0".into();
        lab.api.call("POST", PODS, &pod).await?;
    }
    lab.await_nodes().await?;
    expect_no_room(&lab, "late").await?;
    lab.expect_none_stranded().await
}

pub(super) async fn victims_die_only_for_a_pod_that_then_fits(bench: &Bench) -> Result<()> {
    let lab =
        Lab::running(bench, 1, Habits { report_delay: Duration::from_secs(2), ..Habits::default() }).await?;
    let class = |(name, value)| json!({"metadata": {"name": name}, "value": value});
    lab.api
        .create("/apis/scheduling.k8s.io/v1/priorityclasses", [("low", -10), ("lowest", -20)].map(class))
        .await?;
    fill(&lab).await?;
    for (name, cpus, class) in [("a", 8, "lowest"), ("b", 8, "low"), ("c", 8, "low"), ("d", 6, "low")] {
        let mut pod = pod(name, cpus, 1);
        pod["spec"]["priorityClassName"] = class.into();
        ensure!(lab.api.schedule(pod).await?.is_some(), "{name} is unschedulable");
    }
    await_report_of(&lab, 8).await?;

    // By its totals, the scheduler would kill two or three pods on different NUMA nodes.
    ensure!(lab.api.schedule(pod("wide", 16, 1)).await?.is_none(), "a pod of 16 CPUs is bound");
    lab.api.schedule(pod("narrow", 8, 1)).await?;
    lab.api.await_bound("narrow").await?;
    let left: Vec<String> = lab.api.pods().keys().filter(|name| name.len() == 1).cloned().collect();
    ensure!(left == ["b", "c", "d"], "of the pods of low priority, {left:?} are left");
    lab.expect_none_stranded().await
}

/// Leaves 6, 8, 8 and 8 CPUs.
pub(super) async fn fill(lab: &Lab<'_>) -> Result<()> {
    for number in 0..4 {
        ensure!(
            lab.api.schedule(pod(&format!("big-{number}"), 24, 24)).await?.is_some(),
            "a pod of 24 CPUs is unschedulable"
        );
    }
    Ok(())
}

pub(super) async fn await_report_of(lab: &Lab<'_>, count: usize) -> Result<()> {
    lab.until(&format!("node-0 has reported {count} pods"), async || {
        let report = lab.api.get(&format!("{}/node-0", super::lab::REPORTS)).await?;
        ensure!(
            report["spec"]["pods"].as_array().map(Vec::len) == Some(count),
            "it has {}",
            report["spec"]["pods"]
        );
        Ok(())
    })
    .await
}

async fn expect_no_room(lab: &Lab<'_>, name: &str) -> Result<()> {
    lab.api.schedule(pod(name, 24, 24)).await?;
    let why = lab.api.pods().get(name).and_then(|pod| pod.why_unschedulable.clone());
    ensure!(
        why.as_ref().is_some_and(|why| why.contains("berth: TopologyAffinityError")),
        "{name}'s condition says {why:?}"
    );
    Ok(())
}
