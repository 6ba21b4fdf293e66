//! A real Kubernetes node in a guest, and the suites that run on it. See `docs/testing.md`.

mod arm64;
mod assets;
mod berth;
mod cgroups;
mod chart;
mod cluster;
mod console;
mod demo;
mod files;
#[cfg(feature = "fleet")]
mod fleet;
mod kind;
mod metrics;
mod node;
mod pod;
mod probe_output;
mod process;
mod runner;
mod suites;
mod third_party;
mod wait;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};

use crate::assets::Assets;
use crate::cluster::{Cluster, Hardware};
use crate::kind::Kind;
use crate::node::Node;

/// Runs berth on a real Kubernetes node in a QEMU guest.
#[derive(Parser)]
struct Cli {
    /// berth's image, as `make image` writes it.
    #[arg(long, default_value = "target/berth-image.tar")]
    image: PathBuf,
    /// berth's binary, which the cluster suite runs on the host.
    #[arg(long, default_value = "target/release/berth")]
    berth: PathBuf,
    /// Where each run gets a folder for its logs.
    #[arg(long, default_value = "target/e2e")]
    runs: PathBuf,
    /// The kind of node.
    #[arg(long, global = true, default_value_t = Kind::Default)]
    node: Kind,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Boot a node and run a suite on it.
    Test {
        suite: String,
        /// Run only the cases whose names contain one of these.
        cases: Vec<String>,
        /// Use the node that `up` is holding, with berth installed afresh.
        #[arg(long)]
        reuse: bool,
    },
    /// Boot a suite's node and hold it until interrupted.
    Up { suite: String },
    /// Boot a node, start a few pods and show their CPUs.
    Demo,
    /// Print the names of the suites.
    List,
}

fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    let Cli { image, runs, node: kind, action, .. } = cli;
    let image = || image.canonicalize().with_context(|| format!("no {}; run `make image`", image.display()));

    match action {
        #[cfg(feature = "fleet")]
        Action::Test { suite, cases, .. } if suite == fleet::SUITE => {
            return fleet::run(&cases, &cli.berth, &runs.join(fleet::SUITE)).map(exit_code);
        }
        Action::Test { suite, cases, reuse } => {
            // One suite also has cases for a guest of their own, which come first and need no node.
            let (own_guest, cases): (Vec<_>, Vec<_>) =
                cases.into_iter().partition(|case| suite == arm64::SUITE && case.starts_with(arm64::PREFIX));
            let mut arm64_passed = true;
            if suite == arm64::SUITE && (cases.is_empty() || !own_guest.is_empty()) {
                arm64_passed = arm64::run(&own_guest, &runs.join(arm64::PREFIX))?;
            }
            if cases.is_empty() && !own_guest.is_empty() {
                return Ok(exit_code(arm64_passed));
            }

            let suite = suites::find(&suite)?;
            let (cases, image, assets) = (suite.select(&cases)?, image()?, Assets::prepare(kind)?);
            let folder = runs.join(suite.name);
            let passed = if reuse {
                let node = Node::attach(&assets, &folder).context("start a node with `make e2e-node`")?;
                node.verify_kind()?;
                runner::run(&node, &image, &cases)?
            } else {
                let cluster = Cluster::boot(&assets, &suite.hardware, suite.feature_gates, &folder)?;
                runner::run(cluster.node(), &image, &cases)?
            };
            ensure!(arm64_passed, "the suite failed in its arm64 cases, above");
            return Ok(exit_code(passed));
        }
        Action::Up { suite } => {
            let suite = suites::find(&suite)?;
            Cluster::boot(
                &Assets::prepare(kind)?,
                &suite.hardware,
                suite.feature_gates,
                &runs.join(suite.name),
            )?
            .hold()?;
        }
        Action::List => suites::names().for_each(|name| println!("{name}")),
        Action::Demo => {
            let image = image()?;
            let cluster =
                Cluster::boot(&Assets::prepare(kind)?, &Hardware::TWO_SOCKETS, &[], &runs.join("demo"))?;
            demo::run(cluster.node(), &image).inspect_err(|_| cluster.node().save_logs("demo"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn exit_code(passed: bool) -> ExitCode {
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
