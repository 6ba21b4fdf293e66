//! CPUs and memory follow the devices that the scheduler allocates to claims.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::drivers::{self, Device};
use super::{LATE, UNALIGNED, await_status, end_the_wait, install};
use crate::berth::Berth;
use crate::cluster::Hardware;
use crate::node::Node;
use crate::pod::Pod;
use crate::suites::devices::lister::Lister;
use crate::third_party::ThirdParty;
use crate::wait;
use crate::workload::Workload;

const NVIDIA: &str = "gpu.nvidia.com";
const AMD: &str = "gpu.amd.com";
const DRANET: &str = "dra.net";
const SRIOV: &str = "sriovnetwork.k8snetworkplumbingwg.io";
const CPU: &str = "dra.cpu";

const ADDRESS: &str = "resource.kubernetes.io/pciBusID";
const NODE: &str = "resource.kubernetes.io/numaNode";
const ROOT: &str = "resource.kubernetes.io/pcieRoot";

pub(super) fn every_drivers_attributes_are_followed(node: &Node) -> Result<()> {
    // Each is on node 1, and has the address of that node's drive if it has any.
    let (address, root) = (Hardware::drive_address(1), Hardware::pci_root(1));
    let devices = [
        device(NVIDIA, "nvidia-25-8", json!({"pcieBusID": address})),
        device(NVIDIA, "nvidia-25-12", json!({ADDRESS: address, ROOT: root})),
        device(NVIDIA, "nvidia-vfio", json!({"numa": 1})),
        // On GB200 the node can be that of the GPU's own memory.
        device(NVIDIA, "nvidia-grace", json!({NODE: 2, ROOT: root})),
        device(AMD, "amd", json!({"numaNode": 1})),
        device(AMD, "amd-2025", json!({"pciAddr": address})),
        device(AMD, "amd-partition", json!({"parentPciAddr": address})),
        device(DRANET, "dranet", json!({"dra.net/pciAddress": address})),
        device(DRANET, "dranet-node", json!({"dra.net/numaNode": 1})),
        device(SRIOV, "sriov", json!({"dra.net/numaNode": -1, "pciAddress": address})),
        device(CPU, "cpu", json!({"dra.cpu/numaNodeID": 1, "dra.net/numaNode": 1})),
        device(CPU, "standard-node", json!({NODE: 1})),
        device(SRIOV, "address-first", json!({ADDRESS: address, NODE: 0})),
    ];
    let _drivers = set_up(node, &values("preferred"), &devices)?;
    drivers::claim(node, "all", &devices.each_ref().map(|device| device.name))?;
    // Node 1 has room for four, and node 0 stays empty.
    for round in devices.chunks(4) {
        let add = |pod: Pod, device: &Device| pod.and(device.name, "1").using("all", Some(device.name));
        let pod = round.iter().fold(Pod::guaranteed("pod", "100m").claiming("all"), add);
        let pod = Workload::create(node, &pod)?;
        for (device, cpu) in round.iter().zip(["4", "5", "6", "7"]) {
            pod.started(device.name)?.memory_on("1")?.pinned_to(cpu)?;
        }
        pod.delete()?;
    }

    drivers::publish(node, &[device(SRIOV, "unknown", json!({"dra.net/numaNode": -1}))])?;
    drivers::claim(node, "unknown", &["unknown"])?;
    let pod =
        Workload::create(node, &Pod::guaranteed("lost", "1").claiming("unknown").using("unknown", None))?;
    pod.started("main")?.pinned_to("2")?;
    await_event(&pod, "Misaligned", &format!("the locality of {SRIOV} unknown/unknown is unknown"))
}

pub(super) fn every_way_to_claim_is_followed_and_shown(node: &Node) -> Result<()> {
    let devices = ["gpu", "nic", "shared", "extended"].map(on_node_1);
    let _drivers = set_up(node, &values("preferred"), &devices)?;
    drivers::template(node, "gpu", &["gpu"])?;
    drivers::claim(node, "nic", &["nic"])?;
    drivers::claim(node, "shared", &["shared"])?;
    let start = |pod: Pod, cpu| -> Result<Workload> {
        let pod = Workload::create(node, &pod)?;
        pod.started("main")?.memory_on("1")?.pinned_to(cpu)?;
        Ok(pod)
    };
    let sharing = |name| Pod::guaranteed(name, "1").claiming("shared").using("shared", None);
    let templated =
        start(Pod::guaranteed("templated", "1").claiming_by_template("gpu").using("gpu", None), "4")?;
    start(Pod::guaranteed("unnamed", "1").claiming("nic"), "5")?;
    start(sharing("first"), "6")?;
    let second = start(sharing("second"), "7")?;

    await_event(&templated, "Placed", &format!("it has {NVIDIA} gpu/gpu on NUMA node 1"))?;
    await_status(node, "status shows each pod's device", |status| {
        let claimed = status["claimedDevices"].as_array().into_iter().flatten();
        let mut shown: Vec<String> = claimed
            .map(|one| json!([one["heldBy"][0]["name"], one["device"], one["nodes"]]).to_string())
            .collect();
        shown.sort();
        let expected = [("first", "shared"), ("second", "shared"), ("templated", "gpu"), ("unnamed", "nic")];
        shown == expected.map(|(pod, device)| json!([pod, device, "1"]).to_string())
    })?;
    for (pod, device) in [("templated", "gpu"), ("unnamed", "nic")] {
        let listed = Lister::of_berth(node)?.get("default", pod)?;
        let claimed = &listed.get("main").context("the endpoint lacks the container")?.claimed;
        ensure!(
            *claimed == [format!("{NVIDIA}/{device}/{device}")],
            "the endpoint has {claimed:?} for {pod}"
        );
    }

    second.delete()?;
    start(Pod::guaranteed("extended", "1").holding("example.com/extended", 1), "7").map(drop)
}

pub(super) fn locality_outlasts_the_slices(node: &Node) -> Result<()> {
    let _drivers = set_up(node, &values("preferred"), &[on_node_1("gpu")])?;
    drivers::claim(node, "gpu", &["gpu"])?;
    let user = |name| Pod::guaranteed(name, "2").claiming("gpu").using("gpu", None);
    let slow = Workload::create(node, &user("slow").mounting(LATE))?;
    await_status(node, "berth has read the claim", |status| status["claimedDevices"][0]["nodes"] == "1")?;

    // These drivers never publish again.
    node.restart_kubelet()?;
    wait::until("the kubelet has deleted the slices", || {
        let slices = node.kubectl(&["get", "resourceslices", "--output=name"])?;
        ensure!(slices.is_empty(), "there is still {slices}");
        Ok(())
    })?;
    end_the_wait(node)?;
    slow.started("main")?.memory_on("1")?.pinned_to("4-5")?;
    Workload::create(node, &user("later"))?.started("main")?.memory_on("1")?.pinned_to("6-7").map(drop)
}

pub(super) fn required_alignment_waits_for_room(node: &Node) -> Result<()> {
    let _drivers = set_up(node, &values("preferred"), &[on_node_1("gpu")])?;
    drivers::claim(node, "gpu", &["gpu"])?;
    let big = Workload::create(node, &Pod::guaranteed("big", "4"))?;
    big.started("main")?.pinned_to("4-7")?;
    let user = |name| Workload::create(node, &Pod::guaranteed(name, "1").claiming("gpu").using("gpu", None));

    let easy = user("easy")?;
    easy.started("main")?.pinned_to("2")?;
    await_event(&easy, "Misaligned", &format!("away from {NVIDIA} gpu/gpu on 1"))?;

    super::deploy(node, &values("required"))?;
    let exacting = user("exacting")?;
    exacting.expect_refusal("main", &["TopologyAffinityError", NVIDIA])?;
    big.delete()?;
    exacting.started_on_retry("main")?.memory_on("1")?.pinned_to("4").map(drop)
}

pub(super) fn pods_start_without_the_right_to_read_claims(node: &Node) -> Result<()> {
    let _drivers = set_up(node, &values("required"), &[on_node_1("gpu")])?;
    drivers::claim(node, "gpu", &["gpu"])?;
    let mut role = node.get(&["clusterrole", "berth"])?;
    let rules = role["rules"].take();
    let patch = |rules: Value| {
        node.kubectl(&["patch", "clusterrole", "berth", "--patch", &json!({"rules": rules}).to_string()])
    };
    let older =
        rules.as_array().into_iter().flatten().filter(|rule| rule["apiGroups"][0] != "resource.k8s.io");
    patch(older.cloned().collect())?;
    let outcome = Workload::create(node, &Pod::guaranteed("blind", "1").claiming("gpu").using("gpu", None))
        .and_then(|pod| {
            pod.started("main")?.pinned_to("2")?;
            await_event(&pod, "Misaligned", "berth may not get resourceclaims")
        });
    patch(rules)?;
    outcome?;
    ensure!(Berth(node).log()?.contains("do not follow DRA devices"), "berth's log does not tell");
    // The kubelet needs the drivers to end the pod.
    Workload::delete_all(node)
}

/// Containers may have a single CPU here.
fn values(alignment: &str) -> Value {
    let mut values = super::values();
    values["settings"]["cpuManagerPolicyOptions"]["full-pcpus-only"] = "false".into();
    values["settings"]["dra"] = json!({"alignment": alignment});
    values
}

fn device(driver: &'static str, name: &'static str, attributes: Value) -> Device {
    Device { driver, name, attributes }
}

fn on_node_1(name: &'static str) -> Device {
    device(NVIDIA, name, json!({ADDRESS: Hardware::drive_address(1)}))
}

/// Ends the case's pods before the drivers, since the kubelet cannot end one without them.
struct Drivers<'a>(&'a Node, #[expect(dead_code, reason = "it runs until it is dropped")] ThirdParty<'a>);

impl Drop for Drivers<'_> {
    fn drop(&mut self) {
        // The next case tries again, and reports any failure.
        let _ = Workload::delete_all(self.0);
    }
}

fn set_up<'a>(node: &'a Node, values: &Value, devices: &[Device]) -> Result<Drivers<'a>> {
    let drivers = ThirdParty::dra_drivers(node, &[NVIDIA, AMD, DRANET, SRIOV, CPU])?;
    install(node, UNALIGNED, values)?;
    drivers::withdraw_all(node)?;
    drivers::publish(node, devices)?;
    Ok(Drivers(node, drivers))
}

fn await_event(pod: &Workload, reason: &str, phrase: &str) -> Result<()> {
    wait::until(&format!("{} has an event {reason} that says {phrase:?}", pod.name()), || {
        let messages: Vec<Value> = pod.events(reason)?.iter().map(|event| event["message"].clone()).collect();
        let says = |message: &Value| message.as_str().is_some_and(|message| message.contains(phrase));
        ensure!(messages.iter().any(says), "its events say {messages:?}");
        Ok(())
    })
}
