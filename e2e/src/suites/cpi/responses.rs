//! What berth does about an antagonist, against the real API server and cgroups.

use anyhow::{Context, Result, ensure};

use super::neighbours::Neighbours;
use super::{DRY_RUN, EVICT, THROTTLE};
use crate::berth::Berth;
use crate::metrics::Metrics;
use crate::node::Node;
use crate::{assets, wait};

const RESPONSES: &str = "berth_noisy_neighbor_responses_total";

/// A tenth of a CPU, which is what a Burstable suspect is left.
const THROTTLED: &str = "10000 100000";

pub(super) fn report_and_dry_runs_name_both_pods_and_change_nothing(node: &Node) -> Result<()> {
    // With the right to evict, only berth's own restraint keeps the suspect.
    allow_eviction(node)?;
    let pods = Neighbours::start(node)?;
    pods.rehearse()?;
    pods.await_events()?;
    expect_total(&Metrics::scrape(node)?, 0)?;
    pods.expect_untouched().context("after a report")?;

    for (action, settings) in [("throttle", THROTTLE), ("evict", EVICT)] {
        Berth(node).reconfigure(&[settings.berth, &[DRY_RUN]].concat())?;
        pods.rehearse()?;
        expect_total(&await_responses(node, action, "dry_run", 1)?, 1)?;
        pods.expect_untouched().with_context(|| format!("after a dry run of {action}"))?;
    }
    Ok(())
}

pub(super) fn throttle_is_lifted_after_a_crash_and_when_its_time_is_up(node: &Node) -> Result<()> {
    let pods = Neighbours::start(node)?;
    pods.rehearse()?;
    await_responses(node, "throttle", "applied", 1)?;
    // berth is frozen for this check, so only its successor can lift the throttle.
    Berth(node).crash(|| pods.expect_quota(THROTTLED))?;
    await_responses(node, "throttle", "restored", 1)?;
    pods.expect_untouched().context("after berth was killed")?;

    pods.rehearse()?;
    await_responses(node, "throttle", "applied", 1)?;
    pods.expect_quota(THROTTLED)?;
    await_responses(node, "throttle", "restored", 2)?;
    pods.expect_untouched().context("after the throttle's time")
}

pub(super) fn eviction_honours_a_budget_and_completes_when_the_pod_is_gone(node: &Node) -> Result<()> {
    allow_eviction(node)?;
    let pods = Neighbours::start(node)?;
    pods.protect_suspect()?;
    pods.rehearse()?;
    expect_not_completed(&await_responses(node, "evict", "blocked", 1)?)?;
    pods.expect_untouched().context("under a disruption budget")?;

    // Only a new daemon reports the same pair again so soon.
    Berth(node).crash(|| pods.unprotect_suspect())?;
    // A stopped process cannot act on SIGTERM, so the pod lingers between the request and its end.
    pods.suspect.signal("STOP")?;
    pods.rehearse()?;
    await_responses(node, "evict", "requested", 1)?;
    pods.expect_evicted()?;
    expect_not_completed(&Metrics::scrape(node)?)?;

    pods.suspect.signal("CONT")?;
    expect_total(&await_responses(node, "evict", "completed", 1)?, 2)?;
    pods.await_suspect_gone()
}

/// Applies `deploy/allow-eviction.yaml`, and shows that berth cannot evict without it.
fn allow_eviction(node: &Node) -> Result<()> {
    let manifest = format!("--filename={}", assets::source("deploy/allow-eviction.yaml").display());
    let await_right = |is_wanted| {
        wait::until("berth's rights are as its manifests say", || {
            let rights =
                node.kubectl(&["auth", "can-i", "--list", "--as=system:serviceaccount:berth-system:berth"])?;
            ensure!(rights.contains("pods/eviction") == is_wanted, "it has these:\n{rights}");
            Ok(())
        })
    };
    node.kubectl(&["delete", &manifest, "--ignore-not-found"])?;
    await_right(false)?;
    node.kubectl(&["apply", &manifest])?;
    await_right(true)
}

/// Waits until this daemon has counted exactly so many such responses.
fn await_responses(node: &Node, action: &str, result: &str, count: u32) -> Result<Metrics> {
    Metrics::until(node, &format!("berth counts {action} as {result}"), |metrics| {
        metrics.expect(RESPONSES, &labels(action, result), count)
    })
}

fn expect_total(metrics: &Metrics, expected: u32) -> Result<()> {
    let count = metrics.total(RESPONSES, &[]);
    ensure!(count == f64::from(expected), "berth has counted {count} responses in all, not {expected}");
    Ok(())
}

fn expect_not_completed(metrics: &Metrics) -> Result<()> {
    let count = metrics.total(RESPONSES, &labels("evict", "completed"));
    ensure!(count == 0.0, "an eviction counts as completed while its pod still runs");
    Ok(())
}

fn labels<'a>(action: &'a str, result: &'a str) -> [(&'a str, &'a str); 2] {
    [("action", action), ("result", result)]
}
