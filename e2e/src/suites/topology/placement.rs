//! The static CPU policy with no option on, and CFS quotas.

use anyhow::Result;

use super::{ALL, BOTH_NODES, bystander};
use crate::berth::Berth;
use crate::node::Node;
use crate::pod::Pod;
use crate::probe_output::Quota::{Micros, Unlimited};
use crate::workload::Workload;

pub(super) fn shared_containers_have_every_cpu_and_keep_their_quotas(node: &Node) -> Result<()> {
    let unlimited = Workload::create(node, &Pod::best_effort("unlimited"))?;
    let burstable = Workload::create(node, &Pod::burstable("burstable", "500m").requesting_each("100m"))?;
    let fraction = Workload::create(node, &Pod::guaranteed("fraction", "500m"))?;
    let fractions = Workload::create(node, &Pod::guaranteed("fractions", "500m").and("larger", "1200m"))?;

    for (pod, container, own_quota, pod_quota) in [
        (&unlimited, "main", Unlimited, Unlimited),
        (&burstable, "main", Micros(50_000), Micros(50_000)),
        (&fraction, "main", Micros(50_000), Micros(50_000)),
        (&fractions, "main", Micros(50_000), Micros(170_000)),
        (&fractions, "larger", Micros(120_000), Micros(170_000)),
    ] {
        let start = pod.started(container)?;
        start.expect_cpus(ALL)?;
        start.expect_quotas(own_quota, pod_quota)?;
    }
    Ok(())
}

pub(super) fn pods_get_whole_cores_before_single_threads(node: &Node) -> Result<()> {
    // With no topology policy, the odd pod uses up node 0 although node 1 could hold all of it.
    for (name, request, cpus) in
        [("thread", "1", "1"), ("core", "2", "2-3"), ("odd", "3", "4-6"), ("next-core", "2", "8-9")]
    {
        let pod = Workload::create(node, &Pod::guaranteed(name, request))?;
        pod.started("main")?.memory_on(BOTH_NODES)?.pinned_to(cpus)?;
    }
    bystander(node, "0,7,10-11")?;
    Ok(())
}

pub(super) fn mixed_pod_keeps_only_its_shared_containers_quota(node: &Node) -> Result<()> {
    let pod = Workload::create(node, &Pod::guaranteed("mixed", "500m").and("thread", "1").and("core", "2"))?;
    let fraction = pod.started("main")?;
    fraction.expect_cpus("0,4-11")?;
    fraction.expect_quotas(Micros(50_000), Unlimited)?;
    pod.started("thread")?.pinned_to("1")?;
    pod.started("core")?.pinned_to("2-3")?;
    Ok(())
}

pub(super) fn containers_get_whole_cores_before_single_threads(node: &Node) -> Result<()> {
    let odd = Workload::create(node, &Pod::guaranteed("odd", "3").and("core", "2"))?;
    odd.started("main")?.pinned_to("1-3")?;
    odd.started("core")?.pinned_to("4-5")?;

    let even = Workload::create(node, &Pod::guaranteed("even", "4").and("core", "2"))?;
    even.started("main")?.pinned_to("6-9")?;
    even.started("core")?.pinned_to("10-11")?;
    Berth(node).await_pool("0")
}

pub(super) fn sidecar_takes_over_the_init_containers_cpu(node: &Node) -> Result<()> {
    let pod =
        Workload::create(node, &Pod::guaranteed("staged", "1").init("setup", "1").sidecar("proxy", "1"))?;
    pod.started("setup")?.pinned_to("1")?;
    let proxy = pod.started("proxy")?.pinned_to("1")?;

    let main = pod.started("main")?;
    main.expect_neighbour(&proxy, "1")?;
    main.pinned_to("2")?;
    Ok(())
}
