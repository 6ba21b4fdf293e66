//! `berth plan`. See `docs/plan.md`.

mod cluster;
mod inventory;
mod json;
mod outcome;
mod sources;
mod text;

use std::path::PathBuf;

use berth_cluster::Script;

use self::cluster::ClusterPlan;
use self::inventory::Inventory;
use self::outcome::Plan;
use super::cluster::ClusterArgs;
use crate::args::{Format, MachineArgs};
use crate::settings::{Settings, Text};

const EXAMPLES: &str = "\
Examples:
  berth plan --topology examples/machine.xml --config examples/settings.yaml examples/pods
  berth plan --synthetic 'package:2 numa:1 core:8 pu:2' -o json examples/pods/10-database.yaml
  helm template CHART | berth plan --config kubelet.yaml
  berth plan --cluster job.yaml";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Manifests in YAML or JSON, or folders of them; - is standard input
    #[arg(value_name = "FILE|DIR", default_value = sources::STDIN)]
    manifests: Vec<PathBuf>,

    #[command(flatten)]
    machine: MachineArgs,

    /// Settings, or a whole KubeletConfiguration [default: static, with one reserved CPU]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The drop-ins of that KubeletConfiguration [default: FILE.d, if it is there]
    #[arg(long, value_name = "DIR", requires = "config")]
    config_dir: Option<PathBuf>,

    /// Try the pods on the nodes of a cluster as they are now, in place of one empty machine
    #[arg(long, conflicts_with_all = ["topology", "synthetic", "isolcpus", "config"])]
    cluster: bool,

    #[command(flatten)]
    access: ClusterArgs,

    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

/// A refused pod is an answer, not a failure.
pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    if args.cluster {
        return run_on_cluster(args);
    }
    anyhow::ensure!(
        !args.access.is_given(),
        "--kubeconfig and --context count only with --cluster; add that"
    );
    let (machine, devices) = args.machine.load_with_devices()?;
    let text = match &args.config {
        Some(path) => Text::with_drop_ins(path, args.config_dir.as_deref())?,
        None => Text::read(None)?,
    };
    let Settings { allocator, resources, notes, .. } = text.apply(machine)?;
    notes.iter().for_each(|note| super::note(note));
    let inventory = Inventory::new(&resources, &devices);
    let script = read_script(args)?;
    inventory.notes(script.steps()).for_each(|note| super::note(&note));
    let plan = Plan::new(&allocator, inventory, &script);
    match args.output {
        Format::Text => super::print(&text::render(&plan)),
        Format::Json => super::print_json(&json::Report::new(&plan)),
    }
}

fn run_on_cluster(args: &Args) -> anyhow::Result<()> {
    let script = read_script(args)?;
    let plan = ClusterPlan::new(args.access.look()?, &script);
    match args.output {
        Format::Text => super::print(&plan.render()),
        Format::Json => super::print_json(&plan),
    }
}

fn read_script(args: &Args) -> anyhow::Result<Script> {
    let script = Script::new(&sources::objects(&args.manifests)?)?;
    script.notes().for_each(|note| super::note(&note));
    if script.steps().is_empty() {
        super::note("the input has no pods");
    }
    Ok(script)
}
