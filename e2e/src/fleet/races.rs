//! Pods that are bound faster than nodes report, and that start in another order.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Bench;
use super::api::{PODS, count_bound, is_decided, pod};
use super::lab::{Lab, Scheduler};
use super::node::Habits;
use super::trace::{self, NODES};

const BURST: usize = 500;

const SLOW_PULLS: Habits = Habits {
    are_quiet: false,
    export_topology: false,
    report_delay: Duration::ZERO,
    longest_pull: Duration::from_secs(3),
};
const LATE_REPORTS: Habits = Habits { report_delay: Duration::from_secs(5), ..SLOW_PULLS };

pub(super) async fn burst_strands_no_pod(bench: &Bench) -> Result<()> {
    finish_burst(&begin_burst(bench, SLOW_PULLS).await?).await
}

/// With late reports, so that its successor has only the bindings to go by.
pub(super) async fn burst_strands_no_pod_if_the_extender_is_killed(bench: &Bench) -> Result<()> {
    let lab = begin_burst(bench, LATE_REPORTS).await?;
    lab.api.until("part of the burst is bound", |pods| count_bound(pods) >= BURST / 4).await?;
    lab.restart_extender(async || {
        let bound = count_bound(&lab.api.pods());
        ensure!(bound < BURST * 3 / 4, "{bound} pods were bound before the extender could be killed");
        Ok(())
    })
    .await?;
    finish_burst(&lab).await
}

pub(super) async fn late_reports_strand_no_pod(bench: &Bench) -> Result<()> {
    let (lab, pods) = (Lab::running(bench, NODES, LATE_REPORTS).await?, 1500);
    let unschedulable = trace::play(&lab, &trace::steps(1, pods)).await?;
    print!("{unschedulable} of {pods} unschedulable, ");
    expect_all_started_out_of_order(&lab).await
}

/// The pods ask for a little more than the cluster has, and are all there when the scheduler starts.
async fn begin_burst(bench: &Bench, habits: Habits) -> Result<Lab<'_>> {
    let (mut lab, mut random) = (Lab::empty(bench, NODES).await?, fastrand::Rng::with_seed(1));
    lab.start_nodes(NODES, habits).await?;
    let next = |number| {
        let cpus = [4, 8, 12, 16, 24][random.usize(..5)];
        pod(&format!("pod-{number}"), cpus, cpus * random.u32(1..=5))
    };
    lab.api.create(PODS, (0..BURST).map(next)).await?;
    lab.start_scheduler(Scheduler::Berth).await.map(|()| lab)
}

async fn finish_burst(lab: &Lab<'_>) -> Result<()> {
    lab.api
        .until("every pod is bound or unschedulable", |pods| {
            pods.len() == BURST && pods.values().all(is_decided)
        })
        .await?;
    let bound = count_bound(&lab.api.pods());
    print!("{bound} bound, ");
    ensure!(bound >= BURST * 4 / 5, "too few pods are bound");
    expect_all_started_out_of_order(lab).await
}

async fn expect_all_started_out_of_order(lab: &Lab<'_>) -> Result<()> {
    lab.expect_none_stranded().await?;
    let overtakers = lab.journal.entries().overtakers;
    print!("{overtakers} placed out of order, ");
    ensure!(overtakers > 0, "every pod started in the order of its binding");
    Ok(())
}
