//! berth's share of starting an exclusive container, alone and beside neighbours that must make room.
//!
//! The times are printed and decide nothing. What a case requires is the same on any host.

use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

use super::{Settings, Suite, case};
use crate::cluster::Hardware;
use crate::metrics::Metrics;
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::{Container, Workload};

pub(super) const SUITE: Suite = Suite {
    name: "start-cost",
    hardware: Hardware::TWO_SOCKETS,
    feature_gates: &[],
    cases: &[
        case!(DEFAULTS, beside_no_other_pod),
        case!(DEFAULTS, beside_20_burstable_containers),
        case!(DEFAULTS, beside_20_fractional_guaranteed_pods),
    ],
};

const ALL: &str = "0-7";
const DEFAULTS: Settings = Settings { berth: &[], kubelet: "", idle_pool: ALL };

const STARTS: usize = 10;
const NEIGHBOURS: usize = 20;
/// The most that a start beside Burstable containers should cost, as a multiple of one beside none.
const TARGET: f64 = 1.2;

/// The median beside no other pod, in milliseconds. Only figures of one boot can be compared.
static BASELINE: OnceLock<f64> = OnceLock::new();

fn beside_no_other_pod(node: &Node) -> Result<()> {
    let median = median_cost(node, 0)?;
    BASELINE.get_or_init(|| median);
    Ok(())
}

fn beside_20_burstable_containers(node: &Node) -> Result<()> {
    let pod = Pod::burstable("burstable", "900m").requesting_each("10m");
    let pod = ["second", "third", "fourth", "fifth"].into_iter().fold(pod, |pod, name| pod.and(name, "900m"));
    scale_up(node, &pod.without_probes(), &[2, 4])?;
    if let Some(ratio) = compare(median_cost(node, NEIGHBOURS)?) {
        println!("  the target of {TARGET}x is {}", if ratio <= TARGET { "met" } else { "MISSED" });
    }
    Ok(())
}

fn beside_20_fractional_guaranteed_pods(node: &Node) -> Result<()> {
    // This leaves the kubelet room for a measured pod while it still counts the one before.
    scale_up(node, &Pod::guaranteed("fractional", "280m").without_probes(), &[5, 10, 15, 20])?;
    compare(median_cost(node, NEIGHBOURS)?);
    Ok(())
}

/// Grows a ReplicaSet in steps, since an emulated node that starts many pods at once times out.
fn scale_up(node: &Node, pod: &Pod, steps: &[u64]) -> Result<()> {
    steps.iter().try_for_each(|&replicas| {
        node.apply(&pod.replica_set_manifest(replicas))?;
        wait::until(&format!("{replicas} {} pods are ready", pod.name()), || {
            let status = &node.get(&["replicaset", pod.name()])?["status"];
            ensure!(status["readyReplicas"] == replicas, "the replica set's status is {status}");
            Ok(())
        })
    })
}

/// Prints the cost of each start, and returns the median in milliseconds.
fn median_cost(node: &Node, neighbours: usize) -> Result<f64> {
    let others = Container::all(node)?;
    ensure!(others.len() == neighbours + 1, "the node has {} containers, with berth's", others.len());

    println!();
    let mut before = Metrics::scrape(node)?;
    let mut costs = Vec::new();
    for round in 1..=STARTS {
        let context = || format!("in start {round}");
        let after = start_and_release(node, &others).with_context(context)?;
        let [create, start] = reply_times(&before, &after).with_context(context)?;
        println!("  start {round:2}: {:7.1} ms (create {create:.1}, start {start:.1})", create + start);
        costs.push(create + start);
        before = after;
    }
    costs.sort_by(f64::total_cmp);
    let median = costs[(STARTS - 1) / 2].midpoint(costs[STARTS / 2]);
    println!("  median:   {median:7.1} ms");
    Ok(median)
}

/// Has a new pod take a CPU from all the `others` and give it back. Returns the metrics after that.
fn start_and_release(node: &Node, others: &[Container]) -> Result<Metrics> {
    let pod = Workload::create(node, &Pod::guaranteed("measured", "1").grace_seconds(0))?;
    let started = pod.started("main")?;
    others.iter().try_for_each(|other| started.expect_neighbour(other, "0,2-7"))?;
    started.pinned_to("1")?;

    pod.delete()?;
    let (kubepods, file) = (node.cgroups().kubepods("cpuset"), node.cgroups().effective_cpus());
    wait::until("the shared pool has every CPU again", || {
        let parents = node.ssh(&format!("cat {kubepods}/*/{file}"))?;
        ensure!(parents.lines().all(|cpus| cpus == ALL), "the parent cgroups have {parents:?}");
        Ok(())
    })?;
    Metrics::scrape(node)
}

/// The milliseconds of the one creation and the one start between two scrapes, which took no update.
fn reply_times(before: &Metrics, after: &Metrics) -> Result<[f64; 2]> {
    let updates = "berth_runtime_updates_total";
    let updates = after.value(updates, &[])? - before.value(updates, &[])?;
    ensure!(updates == 0.0, "berth sent the runtime {updates} updates of containers");

    let time = |event| {
        let rise = |name| after.total(name, &[("event", event)]) - before.total(name, &[("event", event)]);
        let count = rise("berth_reply_duration_seconds_count");
        ensure!(count == 1.0, "berth answered {count} {event} events, not one");
        Ok(rise("berth_reply_duration_seconds_sum") * 1000.0)
    };
    Ok([time("create")?, time("start")?])
}

fn compare(median: f64) -> Option<f64> {
    let ratio = BASELINE.get().map(|baseline| median / baseline);
    match ratio {
        Some(ratio) => println!("  that is {ratio:.2}x the median beside no other pod"),
        None => println!("  there is no ratio without beside_no_other_pod in the same run"),
    }
    ratio
}
