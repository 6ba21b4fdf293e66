//! CPUs and memory beside devices that berth does not pick: other plugins', and DRA drivers'.
//!
//! NUMA node 0 has the cores 0-1 and 2-3, node 1 has 4-5 and 6-7, and each has one NVMe drive. CPUs 0-1 are reserved.
//! Left alone, berth and the kubelet both fill node 0 first. Each case installs the chart itself.

mod claims;
mod drivers;
mod gpus;
mod policy;
mod reservations;
mod steering;
mod takeover;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Suite, case};
use crate::berth::Berth;
use crate::chart::Chart;
use crate::cluster::Hardware;
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::{Container, Workload};

pub(super) const SUITE: Suite = Suite {
    name: "alignment",
    hardware: Hardware { has_drives: true, ..Hardware::TWO_SOCKETS },
    feature_gates: &["MutatingAdmissionPolicy", "DRAExtendedResource"],
    cases: &[
        case!(gpus::first_install_updates_no_container_with_the_legacy_hook),
        case!(reservations::slow_pod_keeps_the_cpus_beside_its_drive),
        case!(reservations::deleted_pod_keeps_nothing),
        case!(claims::every_drivers_attributes_are_followed),
        case!(claims::every_way_to_claim_is_followed_and_shown),
        case!(claims::locality_outlasts_the_slices),
        case!(claims::required_alignment_waits_for_room),
        case!(claims::pods_start_without_the_right_to_read_claims),
        case!(takeover::following_its_warning_strands_no_pod),
        case!(takeover::steering_strands_no_pod_under_the_old_policy),
        case!(policy::only_pinned_pods_with_devices_ask_for_tokens),
        case!(steering::nine_pods_get_functions_beside_free_cpus),
        case!(steering::devices_of_two_plugins_align),
        case!(steering::outlasts_restarts_of_berth_and_the_kubelet),
        case!(steering::reboot_ends_with_the_pod_aligned),
    ],
};

const NVME: &str = "example.com/nvme";
const TOKENS: &str = "berth.dev/cpu";

/// The kubelet's fields with its topology manager off, and on.
const UNALIGNED: &str = "featureGates: {DRAExtendedResource: true}";
const ALIGNED: &str = "topologyManagerPolicy: single-numa-node";

/// The chart's values, with steering off.
fn values() -> Value {
    json!({"settings": {
        "reservedSystemCPUs": "0-1",
        "cpuManagerPolicyOptions": {"full-pcpus-only": "true"},
        "memoryManagerPolicy": "Static",
        "topologyManagerPolicy": "single-numa-node",
        "devices": [{"name": NVME, "pci": {"class": "0108", "driver": "nvme"}}],
    }})
}

fn steered_values() -> Value {
    let mut values = values();
    values["steering"] = json!({"enabled": true, "namespaces": ["default"]});
    values
}

/// Leaves the kubelet on these fields, and berth ready on these values and alone on the node.
fn install(node: &Node, kubelet: &str, values: &Value) -> Result<()> {
    Workload::delete_all(node)?;
    node.kubectl(&["delete", "configmap", LATE, "--ignore-not-found"])?;
    node.configure_kubelet(kubelet)?;
    deploy(node, values)?;
    let is_static = kubelet.contains("cpuManagerPolicy: static");
    await_status(node, "berth is in its mode, and nothing is pinned", |status| {
        status["mode"] == if is_static { "observe" } else { "enforce" } && status["pods"] == json!([])
    })
}

fn deploy(node: &Node, values: &Value) -> Result<()> {
    let (berth, chart) = (Berth(node), Chart(node));
    // A running berth that keeps its pod takes up new settings only when the kubelet refreshes them.
    let before = chart.values()?.filter(|_| berth.pod().is_ok_and(|pod| !pod.is_null()));
    if before.is_some_and(|before| before["steering"] == values["steering"] && before != *values) {
        berth.logs_after("applied new settings", || {
            chart.deploy(values).and_then(|()| berth.prod_kubelet().map(drop))
        })?;
    } else {
        chart.deploy(values)?;
    }
    berth.kubectl(&["rollout", "status", "daemonset/berth", "--timeout=2m"])?;
    berth.container().map(drop)
}

fn await_status(node: &Node, goal: &str, is_met: impl Fn(&Value) -> bool) -> Result<()> {
    wait::until(goal, || {
        let mut status = Berth(node).json("status")?;
        status["machine"].take();
        ensure!(is_met(&status), "its status is {status}");
        Ok(())
    })
}

/// The ConfigMap that slow pods mount. Until it exists they wait, as if for an image.
const LATE: &str = "late";

fn end_the_wait(node: &Node) -> Result<()> {
    node.kubectl(&["create", "configmap", LATE]).map(drop)
}

/// Starts a pod that takes all that node 0 has to give.
fn fill_node_0(node: &Node) -> Result<Workload<'_>> {
    let plain = Workload::create(node, &Pod::guaranteed("plain", "2"))?;
    plain.started("main")?.pinned_to("2-3")?;
    Ok(plain)
}

/// A container's first command must find it on a core of node 1, with its memory there. It must never be refused.
fn expect_core_of_node_1<'a>(pod: &Workload<'a>) -> Result<Container<'a>> {
    let started = pod.started("main")?.memory_on("1")?;
    let core = if started.cpus().to_string() == "6-7" { "6-7" } else { "4-5" };
    started.pinned_to(core)
}
