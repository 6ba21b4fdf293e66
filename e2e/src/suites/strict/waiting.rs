//! Pods for which there is no room.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{ALL, Resident, await_event, await_status, install, starts, values};
use crate::berth::Berth;
use crate::chart::Chart;
use crate::metrics::Metrics;
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::Workload;

pub(super) fn stuck_rollout_gets_the_freed_cpus(node: &Node) -> Result<()> {
    install(node, &values(false))?;
    node.apply(&Pod::guaranteed("api", "2").recorded().deployment_manifest())?;
    let old = Workload::await_replica(node, "api", &[])?;
    old.started("main")?.pinned_to("4-5")?;
    let holder = Workload::create_replicated(node, &Pod::guaranteed("holder", "2").recorded())?;
    holder.started("main")?.pinned_to("6-7")?;

    node.kubectl(&["set", "env", "deployment/api", "VERSION=2"])?;
    let new = Workload::await_replica(node, "api", &[&old])?;
    new.expect_refusal("main", &["Position in the node's queue: 1"])?;
    ensure!(await_event(node, "PlacementRefused", "queue: 1")? == new.name(), "another pod is first");
    await_status(node, "the status has the position", |status| status["waiting"][0]["position"] == 1)?;

    // The holder's replacement is tried at once, and the waiting pod only every 12 seconds.
    holder.delete()?;
    new.started_on_retry("main")?.pinned_to("6-7")?;
    node.kubectl(&["rollout", "status", "deployment/api", "--timeout=2m"])?;
    Workload::await_replica(node, "holder", &[])?.started_on_retry("main")?.pinned_to("4-5")?;
    let starts = [starts(node, "api")?, starts(node, "holder")?];
    ensure!(starts == [["4-5", "6-7"], ["6-7", "4-5"]], "api and holder have started on {starts:?}");
    Ok(())
}

pub(super) fn critical_pod_that_can_never_fit_starts_shared(node: &Node) -> Result<()> {
    install(node, &values(false))?;
    Workload::create(node, &Pod::guaranteed("giant", "5").node_critical())?
        .started("main")?
        .sharing(ALL, 500_000)?;
    await_event(node, "Unpinned", "Waiting will not help").map(drop)
}

pub(super) fn stranded_pods_are_rescued(node: &Node) -> Result<()> {
    let rescuing = |is_dry_run: bool| {
        let mut values = values(false);
        values["allowEviction"] = true.into();
        values["settings"]["rescue"] = json!({"enabled": true, "after": "10s", "dryRun": is_dry_run});
        values
    };
    let berth = Berth(node);
    install(node, &rescuing(true))?;
    let [db, _] = Resident::pair(node)?;
    let bare = Workload::create(node, &Pod::guaranteed("bare", "1"))?;
    let stranded = Workload::create_replicated(node, &Pod::guaranteed("stranded", "2"))?;
    ensure!(
        await_event(node, "Rescue", "no controller would replace it")? == bare.name(),
        "another is spared"
    );
    ensure!(await_event(node, "Rescue", "would be evicted")? == stranded.name(), "another is named");
    stranded.expect_refusal("main", &[])?;

    Chart(node).deploy(&rescuing(false))?;
    Metrics::until(node, "the stranded pod has been evicted", |metrics| {
        berth.prod_kubelet()?;
        metrics.expect("berth_rescues_total", &[("result", "completed")], 1)
    })?;
    ensure!(await_event(node, "Rescue", "is being evicted")? == stranded.name(), "another is evicted");
    let replacement = Workload::await_replica(node, "stranded", &[&stranded])?;
    bare.expect_refusal("main", &[])?;

    bare.delete()?;
    db.pod.delete()?;
    replacement.started_on_retry("main")?.pinned_to(db.cpus).map(drop)
}
