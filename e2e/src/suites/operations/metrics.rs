//! The metrics, as Prometheus and the chart's queries need them.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use berth_topology::CpuSet;

use super::helm::RESERVED;
use super::residents::{self, SHARED};
use crate::berth::Berth;
use crate::metrics::{FROM_HARDWARE, Metrics};
use crate::node::Node;
use crate::process::Run;
use crate::{assets, files};

const NUMA_NODES: [(&str, &str); 2] = [("0", "0-3"), ("1", "4-7")];
const QUERY_FILES: [&str; 2] = ["deploy/chart/files/alerts.yaml", "deploy/chart/files/dashboard.json"];

pub(super) fn gauges_match_the_node(node: &Node) -> Result<()> {
    let census = residents::settle(node)?;
    residents::add_waiter(node)?;
    let pool = &census.seat(SHARED)?.cpus;
    let free = pool - &RESERVED.parse::<CpuSet>()?;

    Metrics::until(node, "the gauges match the node", |metrics| {
        for (id, cpus) in NUMA_NODES {
            let (labels, cpus) = ([("numa_node", id)], cpus.parse::<CpuSet>()?);
            metrics.expect("berth_exclusive_cpus", &labels, (&cpus - pool).len().try_into()?)?;
            metrics.expect("berth_free_cpus", &labels, (&cpus & &free).len().try_into()?)?;
        }
        metrics.expect("berth_waiting_containers", &[], 1)
    })
    .map(drop)
}

pub(super) fn promtool_accepts_a_scrape(node: &Node) -> Result<()> {
    residents::settle(node)?;
    let scrape = Berth(node).metrics()?;
    files::write(&node.folder().join("metrics.txt"), &scrape)?;
    ensure!(scrape.contains("# TYPE berth_repairs_total counter"), "this is not Prometheus text:\n{scrape}");
    Command::new(assets::tool("promtool")?).args(["check", "metrics"]).run_with(scrape.as_bytes()).map(drop)
}

pub(super) fn alerts_and_dashboard_name_real_metrics(node: &Node) -> Result<()> {
    residents::settle(node)?;
    residents::add_waiter(node)?;
    for file in QUERY_FILES {
        let text = String::from_utf8(files::read(&assets::source(file))?)?;
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let names: BTreeSet<_> = words.filter(|word| word.starts_with("berth_")).collect();
        let (out_of_reach, exported): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| needs_a_pmu_or_a_finding(name));
        ensure!(!exported.is_empty(), "found no metric in {file}");

        Metrics::until(node, &format!("berth exports what {file} names"), |metrics| {
            let missing: Vec<_> = exported.iter().filter(|name| !metrics.has(name)).collect();
            ensure!(missing.is_empty(), "there is no {missing:?}");
            Ok(())
        })?;
        out_of_reach.into_iter().try_for_each(expect_in_source).with_context(|| format!("in {file}"))?;
    }
    Ok(())
}

fn needs_a_pmu_or_a_finding(name: &str) -> bool {
    FROM_HARDWARE.contains(&name) || name.starts_with("berth_noisy_neighbor_")
}

fn expect_in_source(name: &str) -> Result<()> {
    // The encoder adds a counter's suffix.
    let literal = format!("\"{}\"", name.trim_end_matches("_total"));
    let mut grep = Command::new("grep");
    grep.args(["--recursive", "--quiet", "--fixed-strings", &literal]);
    grep.args(["plugins/berth/src", "plugins/cpi/src"].map(assets::source));
    grep.run().map(drop).with_context(|| format!("berth registers no {name}"))
}
