//! What berth tells a pod's owner.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::residents::{self, PINNED, SHORTFALL, WAITER};
use crate::metrics::Metrics;
use crate::node::Node;
use crate::wait;
use crate::workload::Workload;

const REPAIRS: &str = "berth_repairs_total";

pub(super) fn placement_is_recorded_on_the_pod(node: &Node) -> Result<()> {
    let census = residents::settle(node)?;
    for pod in PINNED {
        let cpus = census.seat(&format!("{pod}/main"))?.cpus.to_string();
        let event = await_event(node, pod, "Placed")?;
        let names_cpus = event["message"].as_str().is_some_and(|message| message.contains(&cpus));
        ensure!(event["type"] == "Normal" && names_cpus, "{pod} is on CPUs {cpus}, and has {event:#}");
    }
    Ok(())
}

pub(super) fn refusal_explains_the_wait_without_a_flood(node: &Node) -> Result<()> {
    residents::settle(node)?;
    residents::remove_waiter(node)?;
    let created = Instant::now();
    residents::add_waiter(node)?;

    let event = await_event(node, WAITER, "PlacementRefused")?;
    ensure!(event["type"] == "Warning", "a refusal should be a warning: {event:#}");
    let description = node.kubectl(&["describe", "pod", WAITER])?;
    let explains = |line: &str| line.contains("PlacementRefused") && line.contains(SHORTFALL);
    ensure!(description.lines().any(explains), "no event has the shortfall:\n{description}");

    wait::until("the kubelet has been refused three times", || {
        let failures = Workload::find(node, WAITER).events("Failed")?;
        ensure!(occurrences(&failures) >= 3, "it has recorded {failures:?}");
        Ok(())
    })?;
    let refusals = Workload::find(node, WAITER).events("PlacementRefused")?;
    let seconds = created.elapsed().as_secs();
    ensure!(occurrences(&refusals) <= 1 + seconds / 60, "in {seconds} s berth recorded {refusals:?}");
    Ok(())
}

pub(super) fn repair_is_recorded_and_counted(node: &Node) -> Result<()> {
    let (census, pod) = (residents::settle(node)?, PINNED[0]);
    let seat = census.seat(&format!("{pod}/main"))?;
    let (container, before) = (seat.container(node)?, Metrics::scrape(node)?.total(REPAIRS, &[]));

    container.in_cgroup("echo 0 >cpuset.cpus")?;
    container.await_on(&seat.cpus.to_string())?;
    await_event(node, pod, "PlacementRepaired")?;
    let after = Metrics::scrape(node)?.total(REPAIRS, &[]);
    ensure!(after == before + 1.0, "{REPAIRS} has gone from {before} to {after}");
    Ok(())
}

fn await_event(node: &Node, pod: &str, reason: &str) -> Result<Value> {
    wait::until(&format!("{pod} has an event {reason}"), || {
        Workload::find(node, pod).events(reason)?.pop().context("it has none; see events.txt")
    })
}

fn occurrences(events: &[Value]) -> u64 {
    events.iter().map(|event| event["count"].as_u64().unwrap_or(1)).sum()
}
