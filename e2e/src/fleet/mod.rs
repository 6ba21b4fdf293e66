//! The `cluster` suite: a real API server and kube-scheduler, `berth scheduler`, and simulated nodes that each run
//! berth's real controller and publisher. It needs no guest, and each run has a control plane of its own.

mod api;
mod idle_extender;
mod interfaces;
mod lab;
mod node;
mod races;
mod throughput;
mod trace;
mod waiting;

use std::path::{Path, PathBuf};
use std::pin::Pin;

use anyhow::{Context, Result};

use crate::assets::Assets;
use crate::{runner, suites};

pub(crate) const SUITE: &str = "cluster";

type Case = (&'static str, for<'a> fn(&'a Bench) -> Pin<Box<dyn Future<Output = Result<()>> + 'a>>);

macro_rules! cases {
    ($($run:path),+ $(,)?) => { &[$((stringify!($run), |bench| Box::pin($run(bench)))),+] };
}

const CASES: &[Case] = cases![
    interfaces::node_writes_only_its_own_report_and_only_on_change,
    interfaces::guaranteed_pods_of_chosen_namespaces_get_the_scheduler,
    interfaces::commands_show_the_cluster_as_a_kubectl_plugin,
    interfaces::exported_topology_passes_the_schema,
    waiting::pod_is_bound_when_room_appears,
    waiting::pods_that_others_bound_count_before_they_are_reported,
    waiting::victims_die_only_for_a_pod_that_then_fits,
    races::burst_strands_no_pod,
    races::burst_strands_no_pod_if_the_extender_is_killed,
    races::late_reports_strand_no_pod,
    trace::strands_no_pod_and_leaves_few_unschedulable,
];

/// They measure and decide nothing, so they run only by name.
const BENCHMARKS: &[Case] = cases![throughput::pods_bound_a_second];

/// What every case starts from.
struct Bench {
    assets: Assets,
    berth: PathBuf,
    /// The case's own.
    folder: PathBuf,
}

/// Says whether all the cases that `filters` select have passed.
pub(crate) fn run(filters: &[String], berth: &Path, folder: &Path) -> Result<bool> {
    let all = if filters.is_empty() { CASES.to_vec() } else { [CASES, BENCHMARKS].concat() };
    let cases = suites::select(&all, |case| case.0, filters)?;
    let berth = berth.canonicalize().with_context(|| format!("no {}; run `make image`", berth.display()))?;
    let mut bench = Bench { assets: Assets::without_guest()?, berth, folder: PathBuf::new() };
    runner::tally(
        &cases,
        |case| case.0,
        |(name, run)| {
            // KUBECONFIG is a list that colons divide.
            bench.folder = folder.join(name.replace("::", "-"));
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(run(&bench)).with_context(|| format!("logs are in {}", bench.folder.display()))
        },
    )
}
