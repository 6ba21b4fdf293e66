//! The static CPU policy, through a pod's life and berth's.
//!
//! The guest's cores are 0-1 and 2-3 on one socket, and 4-5 and 6-7 on the other. By default berth
//! reserves CPU 0. Each expected set is the one that the kubelet's packed picker chooses.

use anyhow::{Context, Result, ensure};

use super::{Settings, Suite, case};
use crate::berth::{Berth, STATE_FILE};
use crate::cluster::Hardware;
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::{Container, Workload};

pub(super) const SUITE: Suite = Suite {
    name: "cpu",
    hardware: Hardware::TWO_SOCKETS,
    feature_gates: &[],
    cases: &[
        case!(DEFAULTS, shared_pods_get_every_cpu_that_is_not_pinned),
        case!(DEFAULTS, whole_core_has_no_quota_even_after_a_systemd_reload),
        case!(DEFAULTS, containers_of_one_pod_get_different_cpus),
        case!(DEFAULTS, two_pods_get_different_cpus_and_a_restart_keeps_them),
        case!(DEFAULTS, finished_job_frees_its_cpus_at_once),
        case!(DEFAULTS, unreused_init_cpus_return),
        case!(DEFAULTS, static_pod_is_pinned),
        case!(DEFAULTS, killing_berth_or_damaging_its_state_moves_nothing),
        case!(DEFAULTS, pod_deleted_while_berth_is_stopped_leaves_the_state_file),
        case!(SOCKET_0_RESERVED, refused_pod_shows_the_shortfall_and_starts_when_room_appears),
        case!(KUBELET_STATIC, only_observes_beside_the_kubelets_static_policy),
    ],
};

const ALL: &str = "0-7";

const DEFAULTS: Settings = Settings { berth: &[], kubelet: "", idle_pool: ALL };
/// The scheduler does not know of this reservation, so it sends pods that cannot fit.
const SOCKET_0_RESERVED: Settings = Settings { berth: &["reservedSystemCPUs: 0-3"], ..DEFAULTS };
/// The kubelet reserves only CPU 0, so a pod's CPUs tell which of the two placed it.
const KUBELET_STATIC: Settings = Settings { kubelet: "cpuManagerPolicy: static", ..SOCKET_0_RESERVED };

fn shared_pods_get_every_cpu_that_is_not_pinned(node: &Node) -> Result<()> {
    let early = Workload::create(node, &Pod::burstable("early", "900m"))?;
    let early = early.started("main")?.sharing(ALL, 90_000)?;

    // One CPU comes from the core that the reservation has already broken.
    let pinned = Workload::create(node, &Pod::guaranteed("pinned", "1"))?;
    let start = pinned.started("main")?;
    start.expect_neighbour(&early, "0,2-7")?;
    start.pinned_to("1")?;
    early.expect_on("0,2-7")?;

    // A whole number of CPUs earns nothing outside a Guaranteed pod.
    let late = Workload::create(node, &Pod::burstable("late", "1"))?;
    let late = late.started("main")?.sharing("0,2-7", 100_000)?;

    pinned.delete()?;
    early.await_on(ALL)?;
    late.await_on(ALL)
}

fn whole_core_has_no_quota_even_after_a_systemd_reload(node: &Node) -> Result<()> {
    let core = Workload::create(node, &Pod::guaranteed("core", "2"))?.started("main")?.pinned_to("2-3")?;
    let berth = Berth(node).container()?;

    // A reload undoes whatever was written to a cgroup without telling systemd.
    node.ssh("systemctl daemon-reload")?;
    core.expect_no_quota()?;
    core.expect_on("2-3")?;
    berth.expect_on("0-1,4-7")
}

fn containers_of_one_pod_get_different_cpus(node: &Node) -> Result<()> {
    let pod = Pod::guaranteed("trio", "900m").and("single", "1").and("pair", "2");
    let trio = Workload::create(node, &pod)?;
    // The pod is admitted whole, so its first container already leaves room for the others.
    let fraction = trio.started("main")?.sharing("0,4-7", 90_000)?;
    let single = trio.started("single")?.pinned_to("1")?;

    let pair = trio.started("pair")?;
    pair.expect_neighbour(&fraction, "0,4-7")?;
    pair.expect_neighbour(&single, "1")?;
    pair.pinned_to("2-3")?;
    Ok(())
}

fn two_pods_get_different_cpus_and_a_restart_keeps_them(node: &Node) -> Result<()> {
    let (pod, _) = pod_on_the_second_choice(node)?;
    pod.restart("main")?.pinned_to("4-5")?;
    Ok(())
}

fn finished_job_frees_its_cpus_at_once(node: &Node) -> Result<()> {
    // The node has seven CPUs to give, so the second pod fits only on the first one's.
    let job = Workload::complete_job(node, &Pod::guaranteed("job", "4"))?;
    let next = Workload::create(node, &Pod::guaranteed("next", "4"))?;
    job.started("main")?.pinned_to("4-7")?;
    next.started("main")?.pinned_to("4-7")?;
    Ok(())
}

fn unreused_init_cpus_return(node: &Node) -> Result<()> {
    let pod = Workload::create(node, &Pod::guaranteed("staged", "1").init("setup", "3"))?;
    pod.started("setup")?.pinned_to("1-3")?;
    pod.started("main")?.pinned_to("1")?;
    Berth(node).await_pool("0,2-7")
}

fn static_pod_is_pinned(node: &Node) -> Result<()> {
    Workload::create_static(node, &Pod::guaranteed("static", "2"))?.started("main")?.pinned_to("2-3")?;
    Ok(())
}

fn killing_berth_or_damaging_its_state_moves_nothing(node: &Node) -> Result<()> {
    let berth = Berth(node);
    let (pod, pinned) = pod_on_the_second_choice(node)?;
    let uid = pod.uid()?;
    let expect_unmoved = || {
        pinned.expect_on("4-5")?;
        pinned.expect_no_quota()?;
        berth.container()?.expect_on("0-3,6-7")?;
        wait::until("the state file has the pod", || expect_in(&berth.state()?, &uid))
    };

    berth.crash(|| Ok(()))?;
    expect_unmoved().context("after berth was killed")?;

    berth.crash(|| node.ssh(&format!("truncate --size 40 {STATE_FILE}")).map(drop))?;
    expect_unmoved().context("after the state file was cut short")?;
    let kept = node.ssh(&format!("stat --format %s {STATE_FILE}.damaged*"))?;
    ensure!(kept == "40\n", "the damaged file was not kept as it was; sizes found: {kept}");
    Ok(())
}

fn pod_deleted_while_berth_is_stopped_leaves_the_state_file(node: &Node) -> Result<()> {
    let berth = Berth(node);
    let pod = Workload::create(node, &Pod::guaranteed("doomed", "1"))?;
    let pinned = pod.started("main")?.pinned_to("1")?;
    let uid = pod.uid()?;

    berth.stop()?;
    pinned.expect_on("1")?;
    pod.delete()?;
    expect_in(&berth.state()?, &uid)?;

    berth.start()?;
    wait::until("the pod has left the state file", || {
        let state = berth.state()?;
        ensure!(!state.contains(&uid), "{uid} is still in:\n{state}");
        Ok(())
    })?;
    berth.await_pool(ALL)
}

fn refused_pod_shows_the_shortfall_and_starts_when_room_appears(node: &Node) -> Result<()> {
    let holder = Workload::create(node, &Pod::guaranteed("holder", "3"))?;
    holder.started("main")?.pinned_to("4-6")?;

    let waiter = Workload::create(node, &Pod::guaranteed("waiter", "2"))?;
    let shortfall = "not enough cpus available to satisfy request: requested=2, available=1";
    waiter.expect_refusal("main", &[shortfall])?;

    holder.delete()?;
    waiter.started_on_retry("main")?.pinned_to("4-5")?;
    Ok(())
}

fn only_observes_beside_the_kubelets_static_policy(node: &Node) -> Result<()> {
    let berth = Berth(node);
    expect_in(&berth.log()?, "observing")?;

    // berth would have chosen CPU 4, and taken it from the Burstable pods' parent.
    Workload::create(node, &Pod::guaranteed("kubelets", "1"))?.started("main")?.expect_cpus("1")?;
    let (kubepods, file) = (node.cgroups().kubepods("cpuset"), node.cgroups().effective_cpus());
    let pool = node.ssh(&format!("cat {kubepods}/*burstable*/{file}"))?;
    ensure!(pool.trim_end() == ALL, "berth narrowed the Burstable tier to {pool}");
    Ok(())
}

/// A pod on 4-5 while 2-3 is free. Anything that placed it afresh would move it.
fn pod_on_the_second_choice(node: &Node) -> Result<(Workload<'_>, Container<'_>)> {
    let first = Workload::create(node, &Pod::guaranteed("first", "2"))?;
    first.started("main")?.pinned_to("2-3")?;
    let second = Workload::create(node, &Pod::guaranteed("second", "2"))?;
    let container = second.started("main")?.pinned_to("4-5")?;
    first.delete()?;
    Berth(node).await_pool("0-3,6-7")?;
    Ok((second, container))
}

fn expect_in(text: &str, part: &str) -> Result<()> {
    ensure!(text.contains(part), "{part:?} is not in:\n{text}");
    Ok(())
}
