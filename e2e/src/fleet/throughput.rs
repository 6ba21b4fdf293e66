//! Pods bound a second, beside the stock scheduler's. See `docs/performance.md`.

use std::time::Instant;

use anyhow::Result;
use berth_managers::Report;
use serde_json::{Value, json};

use super::Bench;
use super::api::{PODS, count_bound, pod};
use super::lab::{EXTENDER, Lab, REPORTS, SCHEDULER, Scheduler, node_name};
use super::node::allocator;
use super::trace::{self, Step};

const BURST: usize = 1200;

/// The time before these are bound goes into connections and caches.
const WARM_UP: usize = 200;

/// The schedulers take turns, and each has the median of its rounds.
const ROUNDS: usize = 3;
const SCHEDULERS: [Scheduler; 4] =
    [Scheduler::Stock(0), Scheduler::IdleExtender, Scheduler::Stock(100), Scheduler::Berth];

const TARGET: f64 = 0.8;

/// No node runs, since thousands would not fit here. Each has the report of an empty one.
pub(super) async fn pods_bound_a_second(bench: &Bench) -> Result<()> {
    println!(
        "\n| Nodes | Stock | With an idle extender | Trying all nodes | berth | Share of each | At least {TARGET} |"
    );
    println!("|--:|--:|--:|--:|--:|--:|---|");
    let allocator = allocator()?;
    let spec = berth_scheduler::encode(&Report::new(allocator.machine().clone(), allocator.policy().clone()));
    for nodes in [100, 5000] {
        let lab = Lab::empty(bench, nodes).await?;
        let report = |number| json!({"apiVersion": "berth.dev/v1alpha1", "kind": "NodeReport", "metadata": {"name": node_name(number)}, "spec": spec});
        lab.api.create(REPORTS, (0..nodes).map(report)).await?;
        let mut rates = SCHEDULERS.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for (rates, scheduler) in rates.iter_mut().zip(SCHEDULERS) {
                rates.push(rate(&lab, scheduler).await?);
            }
        }
        let [stock, idle, thorough, berth] = rates.map(|mut rates| {
            rates.sort_by(f64::total_cmp);
            rates[ROUNDS / 2]
        });
        let verdict = if berth / stock >= TARGET { "met" } else { "**missed**" };
        println!(
            "| {nodes} | {stock:.0} | {idle:.0} | {thorough:.0} | {berth:.0} | {:.2}, {:.2}, {:.2} | {verdict} |",
            berth / stock,
            berth / idle,
            berth / thorough
        );
    }
    Ok(())
}

async fn rate(lab: &Lab<'_>, scheduler: Scheduler) -> Result<f64> {
    let manifest =
        |step| if let Step::Add { name, cpus, gib } = step { Some(pod(&name, cpus, gib)) } else { None };
    lab.api.create(PODS, trace::steps(1, BURST).into_iter().filter_map(manifest)).await?;
    lab.start_scheduler(scheduler).await?;
    lab.api.until("the first pods are bound", |pods| count_bound(pods) >= WARM_UP).await?;
    let (start, first) = (Instant::now(), count_bound(&lab.api.pods()));
    lab.api.until("all pods are bound", |pods| count_bound(pods) == BURST).await?;
    let rate = (BURST - first) as f64 / start.elapsed().as_secs_f64();

    drop([SCHEDULER, EXTENDER].map(|name| lab.host().services.take(name)));
    lab.api.call("DELETE", &format!("{PODS}?gracePeriodSeconds=0"), &Value::Null).await?;
    lab.api.until("the pods have gone", |pods| pods.is_empty()).await.map(|()| rate)
}
