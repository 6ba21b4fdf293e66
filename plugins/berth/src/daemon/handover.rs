//! `berth takeover`, `handback` and `release`, on their way to the controller and back.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::bail;
use berth_device::{AskError, PodResources};
use berth_engine::{Command, CommandError, Done, NodeView};
use berth_managers::TopologyPolicy;
use tokio::sync::oneshot;

const ASK_TIMEOUT: Duration = Duration::from_secs(1);

const START_WITH_NONE: &str =
    "Start the kubelet with `cpuManagerPolicy: none` and `memoryManagerPolicy: None`.";

pub(super) struct CommandAsk {
    pub(super) command: Command,
    pub(super) reply: oneshot::Sender<anyhow::Result<String>>,
}

/// A kubelet that is only slow to answer still counts as running.
pub(super) async fn is_kubelet_stopped(kubelet: &PodResources) -> bool {
    matches!(kubelet.kubelet_manages(ASK_TIMEOUT).await, Err(AskError::Connect { .. }))
}

/// What the command is to print.
pub(super) fn report(
    outcome: Result<Done, CommandError>,
    node: NodeView<'_>,
    kubelet_dir: &Path,
) -> anyhow::Result<String> {
    let dir = kubelet_dir.display();
    match outcome {
        Ok(Done::NothingToTakeOver) => {
            Ok(format!("There is no state file of a static policy in {dir}. {START_WITH_NONE}\n"))
        }
        Ok(Done::TookOver { report, is_applied }) => took_over(&report, is_applied, node),
        Ok(Done::HandedBack(report)) => Ok(report),
        Ok(Done::Released) => {
            Ok("berth confines no shared container, and places nothing more until it is restarted.\n".into())
        }
        Ok(other) => Ok(format!("{other:?}\n")),
        Err(error @ CommandError::KubeletHasNode) => {
            bail!("{error}, and its state files are in {dir}; start it")
        }
        Err(error) => Err(error.into()),
    }
}

fn took_over(files: &str, is_applied: bool, node: NodeView<'_>) -> anyhow::Result<String> {
    let mut report = String::new();
    if !is_applied {
        writeln!(report, "warning: some cgroups could not be set; berth's log says which")?;
    }
    for (pod, allocation) in node.allocations() {
        allocation.grants.iter().try_for_each(|grant| writeln!(report, "pod {pod}: {grant}"))?;
    }
    node.audit().iter().try_for_each(|conflict| writeln!(report, "warning: {conflict}"))?;
    writeln!(report, "{files}berth has the node. {START_WITH_NONE}")?;
    topology_advice(node).into_iter().try_for_each(|advice| writeln!(report, "{advice}"))?;
    Ok(report)
}

/// With its CPU manager off, the kubelet's topology manager no longer knows where CPUs are free.
fn topology_advice(node: NodeView<'_>) -> Option<&'static str> {
    match node.allocator().classes().alignment(node.allocator().policy().topology) {
        TopologyPolicy::None => None,
        _ if node.steers() => {
            Some("Keep its `topologyManagerPolicy` and scope: steering works through them.")
        }
        _ => Some(
            "warning: if pods here have devices, also set `topologyManagerPolicy: none`, or turn on steering, which \
             other plugins' devices need. Left on without steering, that policy picks devices where no CPUs are free, \
             and their pods are stranded. See docs/devices.md.",
        ),
    }
}
