//! The life of a release, under running pinned pods.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::residents::{self, CONTAINERS, SHARED};
use crate::berth::{Berth, NAMESPACE};
use crate::chart::Chart;
use crate::node::{self, Node};
use crate::suites::faults::census::Census;
use crate::suites::faults::cpuset_poller::CpusetPoller;
use crate::wait;

/// The scheduler does not know of this reservation, so it sends a pod that cannot fit.
pub(super) const RESERVED: &str = "0-1";

const POOL_LABEL: &str = "example.com/pool";
const ALL: &str = "0-7";

pub(super) fn install_pins_pods(node: &Node) -> Result<()> {
    residents::settle(node)?;
    await_reserved(node, RESERVED)
}

pub(super) fn new_settings_apply_without_a_restart(node: &Node) -> Result<()> {
    hold_still(node, || {
        let daemon = Berth(node).container()?;
        for reserved in ["0", RESERVED] {
            Chart(node).deploy(&json!({"settings": settings(reserved)}))?;
            await_reserved(node, reserved)?;
        }
        daemon.cpus().map(drop).context("berth should have kept its container")
    })
}

pub(super) fn upgrade_and_rollback_move_nothing(node: &Node) -> Result<()> {
    let berth = Berth(node);
    hold_still(node, || {
        let first = berth.container()?;
        Chart(node).deploy(&json!({"settings": settings(RESERVED), "log": {"format": "json"}}))?;
        berth.await_successor(&first).context("in the upgrade")?;
        let (second, json_log) = (berth.container()?, berth.log()?);

        Chart(node).roll_back()?;
        berth.await_successor(&second).context("in the rollback")?;
        let text_log = berth.log()?;

        let is_json = |line: &str| serde_json::from_str::<Value>(line).is_ok_and(|line| line.is_object());
        ensure!(!json_log.is_empty() && json_log.lines().all(is_json), "this is not JSON:\n{json_log}");
        ensure!(!text_log.is_empty() && !text_log.lines().any(is_json), "this is not text:\n{text_log}");
        Ok(())
    })
}

pub(super) fn pool_and_its_rollback_move_nothing(node: &Node) -> Result<()> {
    let values = json!({
        "settings": settings(RESERVED),
        "poolLabel": POOL_LABEL,
        "pools": {"latency": {"values": ["latency"], "settings": {"reservedSystemCPUs": "1"}}},
    });
    let label = |change: &str| node.kubectl(&["label", "node", node::NAME, &format!("{POOL_LABEL}{change}")]);
    hold_still(node, || {
        label("=latency")?;
        Chart(node).deploy(&values)?;
        await_reserved(node, "1").context("in the pool")?;

        // The berths of a pool that is removed take that for an uninstall, so its nodes leave it first.
        label("-")?;
        await_reserved(node, RESERVED).context("out of the pool")?;
        let daemon = Berth(node).container()?;
        Chart(node).roll_back()?;
        Berth(node).await_successor(&daemon).context("in the rollback")
    })
}

pub(super) fn uninstall_lifts_the_pool_and_a_new_install_restores_it(node: &Node) -> Result<()> {
    residents::remove_waiter(node)?;
    let before = residents::settle(node)?;
    CpusetPoller::over_pinned(&before).during(node, || {
        Chart(node).uninstall()?;
        wait::until("berth's parent cpusets are gone", || Census::take(node)?.expect_parents_on(ALL))?;
        before.seat(SHARED)?.container(node)?.expect_on(ALL)?;
        residents::settle(node).context("in the second install")?.expect_unchanged(&before, &CONTAINERS)
    })
}

pub(super) fn ensure_installed(node: &Node) -> Result<()> {
    if !Chart(node).is_installed()? {
        Chart(node).deploy(&json!({"settings": settings(RESERVED)}))?;
    }
    Berth(node).container().map(drop)
}

/// Runs `change` beside the residents. Neither they nor the shared pool may move, even for a moment.
fn hold_still(node: &Node, change: impl FnOnce() -> Result<()>) -> Result<()> {
    residents::remove_waiter(node)?;
    let before = residents::settle(node)?;
    CpusetPoller::over_all_cpus(&before).during(node, change)?;
    residents::settle(node)?.expect_unchanged(&before, &CONTAINERS)
}

/// Waits until the daemon is ready on the settings that reserve these CPUs.
fn await_reserved(node: &Node, cpus: &str) -> Result<()> {
    wait::until(&format!("berth reserves CPUs {cpus}"), || {
        Berth(node).prod_kubelet()?;
        let status = Berth(node).json("status")?;
        ensure!(status["reservedCpus"] == cpus, "it reserves {}", status["reservedCpus"]);
        node.kubectl(&[
            "wait",
            "--for=condition=Ready",
            "--timeout=0",
            "pods",
            "--all",
            "--namespace",
            NAMESPACE,
        ])
        .map(drop)
    })
}

/// With the `Static` memory policy, without which there are no memory gauges.
fn settings(reserved_cpus: &str) -> Value {
    json!({
        "reservedSystemCPUs": reserved_cpus,
        "memoryManagerPolicy": "Static",
        "systemReserved": {"memory": "412Mi"},
        "evictionHard": {"memory.available": "100Mi"},
        "reservedMemory": [
            {"numaNode": 0, "limits": {"memory": "256Mi"}},
            {"numaNode": 1, "limits": {"memory": "256Mi"}},
        ],
    })
}
