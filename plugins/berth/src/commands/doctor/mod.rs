//! `berth doctor`: checks that a node is ready for berth, and changes nothing.

mod alignment;
mod cgroups;
mod counters;
mod daemon;
mod host;
mod kubelet;
mod report;
mod reserved;
mod rivals;
mod runtime;
mod settings;
mod socket;

use std::path::PathBuf;
use std::time::Duration;

use berth_cluster::{Access, Resident, Survey};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use self::host::{Host, HostArgs};
use self::report::{Finding, Report};
use crate::api::control;
use crate::args::{Format, MachineArgs};

/// The longest wait for any one answer.
const TIMEOUT: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Examples:
  kubectl -n berth-system exec POD -- berth doctor    Check the node of one of berth's pods
  berth doctor --config config.yaml                   As root on a node, and try these settings
  berth doctor -o json                                The same findings, for a script

Before berth is installed, deploy/doctor.yaml runs this as a pod. A default path is looked for under
/host first. The exit status is 3 if a check fails; warnings and skipped checks leave it at 0.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Settings, or a whole KubeletConfiguration [default: /etc/berth/config.yaml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The kubelet's configuration, for its topology policy [default: config.yaml in the kubelet's folder]
    #[arg(long, value_name = "FILE")]
    kubelet_config: Option<PathBuf>,
    /// The name of this node in the cluster
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: Option<String>,
    /// How to reach the API server [default: the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    host: HostArgs,
    #[command(flatten)]
    machine: MachineArgs,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

/// What the API server said, or why it did not.
type Answer<T> = Result<T, String>;

/// Returns whether the node is fit for berth.
pub(crate) fn run(args: &Args) -> anyhow::Result<bool> {
    let report = crate::executor::block_on(examine(args))?;
    match args.output {
        Format::Text => super::print(&report.text())?,
        Format::Json => super::print_json(&report)?,
    }
    Ok(report.healthy)
}

async fn examine(args: &Args) -> Report {
    let host = Host::locate(&args.host);
    let (cgroups, driver) = cgroups::check(&host.cgroup_root);
    let (root, config, machine) = (host.cgroup_root.clone(), args.config.clone(), args.machine.clone());
    let (kubepods, state_dir) = (cgroups::kubepods(&root), host.state_dir.clone());
    let status = timeout(TIMEOUT, spawn_blocking(move || control::status(&state_dir))).await;
    let status = status.ok().and_then(|joined| joined.ok()?.ok());
    let in_force = status.as_ref().map(|status| status.reserved_cpus.len());
    let (own_config, own_machine) = (config.clone(), machine.clone());
    let ((runtime, pods), nri, systemd, kubelet, sockets, counters, settings, reserved, alignment) = tokio::join!(
        survey(args),
        runtime::check_nri(&host.nri_socket),
        cgroups::check_systemd(driver, &host.dbus_socket),
        kubelet::check(&host),
        kubelet::check_sockets(&host),
        bounded(move || counters::check(&root)),
        bounded(move || settings::check(config.as_deref(), &machine)),
        bounded(move || reserved::check(kubepods.as_deref(), in_force, own_config.as_deref(), &own_machine)),
        alignment::check(args, &host, status.as_ref()),
    );
    Report::new([
        ("runtime", runtime::check(&runtime, &pods)),
        ("nri", nri),
        ("cgroups", cgroups),
        ("systemd", systemd),
        ("kubelet", kubelet),
        ("rivals", rivals::check(&pods, host.nri_plugin_dir.as_deref())),
        ("counters", counters),
        ("sockets", sockets),
        ("settings", daemon::missing_settings(status.as_ref()).unwrap_or(settings)),
        ("reserved", reserved),
        ("daemon", daemon::check(status.as_ref())),
        ("reboot", daemon::check_reboot(status.as_ref(), &host)),
        ("devices", alignment),
    ])
}

/// The node's runtime and its pods.
async fn survey(args: &Args) -> (Answer<String>, Answer<Vec<Resident>>) {
    let Some(node) = args.node_name.clone() else {
        let why = "the API server was not asked, since --node-name is not set";
        return (Err(why.into()), Err(why.into()));
    };
    let access = args.kubeconfig.clone().map_or(Access::InCluster, Access::Kubeconfig);
    let survey = Survey { node, access, limit: TIMEOUT };
    let (runtime, pods) = tokio::join!(survey.runtime(), survey.residents());
    (runtime.map_err(|error| error.to_string()), pods.map_err(|error| error.to_string()))
}

/// Runs a check that may block.
async fn bounded(check: impl FnOnce() -> Finding + Send + 'static) -> Finding {
    match timeout(TIMEOUT, spawn_blocking(check)).await {
        Ok(Ok(finding)) => finding,
        Ok(Err(error)) => Finding::skip(format!("the check broke off: {error}")),
        Err(_) => Finding::skip(format!("the check did not end in {TIMEOUT:?}")),
    }
}
