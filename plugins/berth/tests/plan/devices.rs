//! Pods that ask for devices, on a machine with two GPUs on each node and two NICs on node 1.

use std::fs;

use serde_json::{Value, json};

use crate::plan;

const GPU: &str = "example.com/gpu";
const NIC: &str = "example.com/nic";
const DISK: &str = "example.com/disk";

fn container(name: &str, cpus: u32, devices: &[(&str, u32)]) -> Value {
    let mut limits = json!({"cpu": cpus, "memory": "1Gi"});
    devices.iter().for_each(|&(resource, count)| limits[resource] = count.into());
    json!({"name": name, "resources": {"limits": limits}})
}

fn pod(name: &str, cpus: u32, devices: &[(&str, u32)]) -> Value {
    json!({"kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container("app", cpus, devices)]}})
}

/// Standard output and standard error.
fn run(policy: &str, more: &[Value], format: &str, pods: &[Value]) -> [String; 2] {
    let resources = [
        json!({"name": GPU, "pci": {"class": "0302"}}),
        json!({"name": NIC, "pci": {"class": "0200"}}),
        json!({"name": DISK, "pci": {"class": "0108"}}),
    ];
    let resources = [&resources, more].concat();
    let settings = tempfile::NamedTempFile::new().unwrap();
    fs::write(&settings, json!({"topologyManagerPolicy": policy, "devices": resources}).to_string()).unwrap();
    let config = settings.path().to_str().unwrap();
    let args = ["--topology", "examples/devices/machine.xml", "--config", config, "-o", format];
    let output = plan(&args, &json!(pods).to_string());
    assert!(output.status.success(), "{output:?}");
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
}

fn report(policy: &str, pods: &[Value]) -> Value {
    serde_json::from_str(&run(policy, &[], "json", pods)[0]).unwrap()
}

fn free_gpus(report: &Value) -> usize {
    report["freeDevices"].as_array().unwrap().iter().filter(|device| device["resource"] == GPU).count()
}

#[test]
fn a_gpu_and_cpus_come_from_the_node_that_has_the_nic() {
    let report = report("single-numa-node", &[pod("a", 2, &[(GPU, 1), (NIC, 1)])]);
    let app = &report["pods"][0]["containers"][0];
    assert_eq!((&app["cpus"], &app["misalignments"]), (&json!("8-9"), &json!([])));
    assert_eq!(
        app["devices"],
        json!([
            {"resource": GPU, "id": "0000:86:00.0", "nodes": "1"},
            {"resource": NIC, "id": "0000:af:00.0", "nodes": "1"},
        ])
    );
}

#[test]
fn too_few_devices_refuse_a_pod_and_say_what_each_node_has() {
    let report = report("best-effort", &[pod("a", 1, &[(GPU, 1)]), pod("b", 1, &[(GPU, 4)])]);
    assert_eq!(report["pods"][1]["reason"], "UnexpectedAdmissionError");
    let message = report["pods"][1]["message"].as_str().unwrap();
    assert!(message.contains("example.com/gpu: requested 4, available 3. "), "{message}");
    assert!(message.ends_with("Free now: 1 on node 0, 2 on node 1"), "{message}");
}

#[test]
fn refused_and_deleted_pods_hold_no_devices() {
    let report =
        report("single-numa-node", &[pod("a", 1, &[(GPU, 2)]), pod("a", 1, &[]), pod("b", 1, &[(GPU, 3)])]);
    assert_eq!(report["pods"][2]["reason"], "TopologyAffinityError");
    assert_eq!(free_gpus(&report), 4);
}

#[test]
fn an_init_container_shares_its_pods_devices_and_the_pod_keeps_any_more() {
    let mut pod = pod("a", 1, &[(GPU, 1)]);
    pod["spec"]["initContainers"] = json!([container("init", 1, &[(GPU, 2)])]);
    let report = report("single-numa-node", &[pod]);
    let containers = &report["pods"][0]["containers"];
    assert_eq!(containers[0]["devices"][0], containers[1]["devices"][0]);
    assert_eq!(free_gpus(&report), 2);
}

#[test]
fn a_device_that_is_far_or_of_unknown_locality_is_reported() {
    let pods = [pod("fills-node-1", 8, &[(NIC, 1)]), pod("b", 2, &[(NIC, 1), (DISK, 1)])];
    let report = report("best-effort", &pods);
    let found = report["pods"][1]["containers"][0]["misalignments"].as_array().unwrap();
    assert_eq!(found.iter().map(|one| &one["nodes"]).collect::<Vec<_>>(), [&Value::Null, &json!("1")]);
    let [text, _] = run("best-effort", &[], "text", &pods);
    assert_eq!(text.matches("NOT ALIGNED: ").count(), 2, "{text}");
}

#[test]
fn resources_that_cannot_be_counted_are_noted_once_and_refuse_nothing() {
    let more = [
        json!({"name": "example.com/fuse", "paths": ["/dev/fuse"]}),
        json!({"name": "example.com/fpga", "pci": {"vendor": "10ee"}}),
        json!({"name": "example.com/sata", "pci": {"class": "0106", "driver": "vfio-pci"}}),
    ];
    let asks = [("example.com/fuse", 99), ("other.io/key", 1)];
    let [text, notes] = run("single-numa-node", &more, "text", &[pod("a", 1, &asks), pod("b", 1, &asks)]);
    assert!(text.contains("Pods: 2 admitted"), "{text}");
    let named: Vec<_> = notes.lines().map(|note| note.rsplit_once(": ").unwrap().1).collect();
    assert_eq!(named, ["other.io/key", "example.com/fuse", "example.com/fpga", "example.com/sata"]);
}
