//! `berth doctor`, in the daemon's pod and in one of its own.

use anyhow::{Context, Result, ensure};

use super::residents;
use crate::berth::Berth;
use crate::chart::Chart;
use crate::node::Node;
use crate::{assets, files, wait};

/// The name of the doctor's pod, and of its namespace.
const DOCTOR: &str = "berth-doctor";
const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";

pub(super) fn healthy_node_passes(node: &Node) -> Result<()> {
    residents::settle(node)?;
    let report = Berth(node).json("doctor")?;
    ensure!(report["healthy"] == true, "the node should be healthy: {report:#}");

    let result = |name: &str| {
        let check = report["checks"].as_array()?.iter().find(|check| check["name"] == name)?;
        check["result"].as_str()
    };
    for name in ["nri", "cgroups", "systemd", "kubelet", "sockets", "settings"] {
        ensure!(result(name) == Some("ok"), "{name} should be ok: {report:#}");
    }
    // Only the doctor's own pod can see all that these need.
    for name in ["runtime", "rivals"] {
        ensure!(matches!(result(name), Some("ok" | "skip")), "{name} should not be at fault: {report:#}");
    }
    ensure!(result("counters") == Some("warn"), "the guest has no PMU: {report:#}");
    Ok(())
}

pub(super) fn pod_finds_nri_off_before_berth_is_installed(node: &Node) -> Result<()> {
    Chart(node).uninstall()?;
    let switch = |is_off: bool| {
        let edit = format!("s/^disable = .*/disable = {is_off}/");
        node.ssh(&format!("sed -i '{edit}' {CONTAINERD_CONFIG}"))?;
        // A kubelet that finds the runtime away reports its version as unknown for a while.
        node.without_kubelet(|| node.restart_runtime())
    };
    let outcome = switch(true).and_then(|()| run_pod(node));
    let restored = switch(false);
    let (exit_code, report) = outcome?;
    restored?;

    files::write(&node.folder().join("doctor.txt"), &report)?;
    ensure!(exit_code == 3, "the doctor ended with {exit_code}:\n{report}");
    let is_finding = |line: &str, result, name| line.split_whitespace().take(2).eq([result, name]);
    for name in ["runtime", "cgroups", "systemd", "kubelet"] {
        ensure!(report.lines().any(|line| is_finding(line, "ok", name)), "{name} should be ok:\n{report}");
    }
    let from_failure = report.lines().skip_while(|line| !is_finding(line, "FAIL", "nri"));
    let mut beneath = from_failure.skip(1).take_while(|line| line.starts_with(' '));
    ensure!(
        beneath.any(|line| line.trim_start().starts_with("fix:")),
        "nri should fail with a fix:\n{report}"
    );
    Ok(())
}

/// Runs `deploy/doctor.yaml` to its end, and returns its exit code and its output.
fn run_pod(node: &Node) -> Result<(i64, String)> {
    let manifest = format!("--filename={}", assets::source("deploy/doctor.yaml").display());
    node.kubectl(&["apply", &manifest])?;
    let outcome = wait::until("the doctor's pod has ended", || {
        let status = &node.get(&["pod", DOCTOR, "--namespace", DOCTOR])?["status"];
        let exit_code = status["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64();
        let exit_code = exit_code.with_context(|| format!("its status is {status}"))?;
        Ok((exit_code, node.kubectl(&["logs", DOCTOR, "--namespace", DOCTOR])?))
    })?;
    node.kubectl(&["delete", &manifest, "--wait=false"])?;
    Ok(outcome)
}
