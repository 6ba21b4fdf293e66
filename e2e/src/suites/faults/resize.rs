//! Pinned containers resized in place, and pods with resources of their own.

use anyhow::{Context, Result, ensure};
use berth_topology::CpuSet;
use serde_json::Value;

use super::census::Census;
use super::cpuset_poller::CpusetPoller;
use super::residents::{POOL, Residents};
use super::{PLAIN, shims};
use crate::berth::Berth;
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::{Container, Workload};

const POD: &str = "elastic";

pub(super) fn growing_and_shrinking_keep_the_container_and_its_cpus(node: &Node) -> Result<()> {
    let residents = Residents::settle(node)?;
    let elastic = Workload::create(node, &Pod::guaranteed(POD, "2"))?.started("main")?.pinned_to("2-3")?;
    let first = elastic.cpus()?;

    let grown = resize(node, &elastic, "3").context("cannot grow the container")?;
    ensure!(first.is_subset(&grown), "it grew from CPUs {first} to {grown}");
    let shrunk = resize(node, &elastic, "1").context("cannot shrink the container")?;
    ensure!(shrunk.is_subset(&grown), "it shrank from CPUs {grown} to {shrunk}");
    residents.expect_undisturbed()
}

pub(super) fn resized_container_stays_through_a_restart_of_the_runtime(node: &Node) -> Result<()> {
    let (residents, elastic) = shims::with_one_each(node, || {
        let residents = Residents::settle(node)?;
        Ok((
            residents,
            Workload::create(node, &Pod::guaranteed(POD, "2"))?.started("main")?.pinned_to("2-3")?,
        ))
    })?;
    let berth = Berth(node);
    let repairs = berth.metric("berth_repairs_total")?;
    for size in ["3", "1", "1500m"] {
        let cpus = resize(node, &elastic, size).with_context(|| format!("cannot resize to {size}"))?;
        let before = Census::take(node)?;
        CpusetPoller::over_all_cpus(&before).during(node, || {
            berth.logs_after("synchronized with", || node.restart_runtime())?;
            Census::await_sound(node, |_| Ok(())).map(drop)
        })?;
        elastic.expect_on(&cpus.to_string())?;
    }
    ensure!(berth.metric("berth_repairs_total")? == repairs, "berth blames someone else:\n{}", berth.log()?);
    residents.expect_undisturbed()
}

pub(super) fn growth_that_does_not_fit_stays_in_progress(node: &Node) -> Result<()> {
    let (berth, residents) = (Berth(node), Residents::settle(node)?);
    // The kubelet does not know of this reservation, so it believes that there is room.
    berth.reconfigure_live(&["reservedSystemCPUs: 0,6-7"])?;
    let pod = Workload::create(node, &Pod::guaranteed(POD, "2"))?;
    let elastic = pod.started("main")?.pinned_to("2-3")?;

    pod.ask_for("3")?;
    wait::until("the resize shows berth's refusal", || {
        let conditions = resize_conditions(&node.get(&["pod", POD])?);
        let is_refused = conditions.iter().any(|condition| {
            let message = condition["message"].as_str().unwrap_or_default();
            condition["type"] == "PodResizeInProgress" && message.contains("berth:")
        });
        ensure!(is_refused, "its conditions are {}", Value::from(conditions));
        Ok(())
    })?;
    elastic.expect_on("2-3")?;
    residents.shared.expect_on("0,6-7")?;

    pod.delete()?;
    berth.reconfigure_live(PLAIN.berth)?;
    residents.expect_undisturbed()
}

pub(super) fn pod_level_resources_are_admitted_and_not_pinned(node: &Node) -> Result<()> {
    let residents = Residents::settle(node)?;
    let pod = Pod::guaranteed("whole", "2").overall("2", "32Mi");
    Workload::create(node, &pod)?.started("main")?.sharing(POOL, 200_000)?;
    residents.expect_undisturbed()
}

/// Returns the CPUs of the same container, once the kubelet is done and the audit passes. The audit
/// sees to their number, to the quotas and to the pool.
fn resize(node: &Node, container: &Container, cpus: &str) -> Result<CpuSet> {
    Workload::find(node, POD).ask_for(cpus)?;
    Census::await_sound(node, |_| Ok(()))?;
    wait::until("the kubelet has finished the resize", || {
        let pod = node.get(&["pod", POD])?;
        let (status, conditions) = (&pod["status"], resize_conditions(&pod));
        ensure!(status["observedGeneration"] == pod["metadata"]["generation"], "its status is {status}");
        ensure!(conditions.is_empty(), "its conditions are {}", Value::from(conditions));
        Ok(())
    })?;
    // The kubelet's last step may have been to set the pod's quota.
    Census::await_sound(node, |_| Ok(()))?;
    container.cpus()
}

fn resize_conditions(pod: &Value) -> Vec<Value> {
    let conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    let is_resize = |kind: &str| kind.starts_with("PodResize");
    conditions.filter(|condition| condition["type"].as_str().is_some_and(is_resize)).cloned().collect()
}
