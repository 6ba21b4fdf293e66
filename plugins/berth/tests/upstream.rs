//! The kubelet's node tests that need more machine than the test node has, run through `berth plan`.
//! `docs/upstream-tests.md` maps them to these tests.
//!
//! The machine has 32 cores, and core `n` is the CPUs `n` and `n + 32`. Each 4 cores share an L3 cache,
//! each 8 are a NUMA node, and nodes 0-1 and 2-3 share a socket. CPU 0 is reserved.
#![cfg(test)]

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};

const MACHINE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../topology/tests/data/synthetic-2s-4numa-8l3.xml");

const BY_CACHE: &str = "prefer-align-cpus-by-uncorecache";
const FULL_CORES: &str = "full-pcpus-only";
const STRICT: &str = "strict-cpu-reservation";

#[test]
fn odd_requests_stay_within_one_cache() {
    let pods = [pod("first", 5), pod("second", 5)];
    assert_eq!(cpus(&plan(cpu_options(&[BY_CACHE]), &pods)), ["1-2,32-34", "4-6,36-37"]);
    // Without the option the second pod takes core 3, the last of the first cache.
    assert_eq!(cpus(&plan(cpu_options(&[]), &pods)), ["1-2,32-34", "3-5,35-36"]);
}

#[test]
fn a_caches_worth_of_full_cores_avoids_the_reserved_cpus_cache() {
    let pods = [pod("cache", 8)];
    assert_eq!(cpus(&plan(cpu_options(&[FULL_CORES, BY_CACHE]), &pods)), ["4-7,36-39"]);
    assert_eq!(cpus(&plan(cpu_options(&[FULL_CORES]), &pods)), ["1-4,33-36"]);
}

#[test]
fn a_caches_worth_under_strict_reservation_avoids_the_reserved_cpus_cache() {
    let admissions = plan(cpu_options(&[STRICT, BY_CACHE]), &[pod("cache", 8)]);
    assert_eq!(cpus(&admissions), ["4-7,36-39"]);
    assert_eq!(admissions[0]["sharedCpus"], "1-3,8-35,40-63");
}

#[test]
fn two_node_pods_get_the_closest_pairs() {
    let pods = [pod("first", 24), pod("second", 32)];
    assert_eq!(cpus(&plan(prefer_closest(true), &pods)), ["1-4,8-15,33-36,40-47", "16-31,48-63"]);
}

#[test]
fn a_close_pair_beats_a_lower_numbered_one() {
    let pods = [pod("node-0", 15), pod("wide", 32)];
    assert_eq!(cpus(&plan(prefer_closest(true), &pods)), ["1-7,32-39", "16-31,48-63"]);
    assert_eq!(cpus(&plan(prefer_closest(false), &pods)), ["1-7,32-39", "8-23,40-55"]);
}

#[test]
fn a_distant_pair_serves_when_no_other_is_left() {
    let pods = [pod("node-0", 15), pod("node-1", 16), pod("node-2", 16), deleted("node-1"), pod("wide", 32)];
    assert_eq!(
        cpus(&plan(prefer_closest(true), &pods)),
        ["1-7,32-39", "8-15,40-47", "16-23,48-55", "8-15,24-31,40-47,56-63"]
    );
}

fn cpu_options(names: &[&str]) -> Value {
    json!({"cpuManagerPolicyOptions": names.iter().map(|&name| (name, "true")).collect::<Value>()})
}

fn prefer_closest(on: bool) -> Value {
    json!({
        "topologyManagerPolicy": "restricted",
        "topologyManagerPolicyOptions": {"prefer-closest-numa-nodes": on.to_string()},
    })
}

/// A Guaranteed pod with one container.
fn pod(name: &str, cpus: u32) -> Value {
    let limits = json!({"cpu": cpus.to_string(), "memory": "100Mi"});
    let spec = json!({"containers": [{"name": "app", "resources": {"limits": limits}}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

fn deleted(name: &str) -> Value {
    let mut pod = pod(name, 1);
    pod["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z".into();
    pod
}

/// Each admission under the static CPU policy and these further kubelet settings.
fn plan(mut settings: Value, pods: &[Value]) -> Vec<Value> {
    settings["apiVersion"] = "kubelet.config.k8s.io/v1beta1".into();
    settings["kind"] = "KubeletConfiguration".into();
    settings["cpuManagerPolicy"] = "static".into();
    settings["reservedSystemCPUs"] = "0".into();
    let documents: Vec<_> = pods.iter().map(Value::to_string).collect();

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kubelet.yaml"), settings.to_string()).unwrap();
    fs::write(folder.path().join("pods.yaml"), documents.join("\n---\n")).unwrap();
    let Output { status, stdout, stderr } = Command::new(env!("CARGO_BIN_EXE_berth"))
        .current_dir(&folder)
        .args(["plan", "--topology", MACHINE, "--config", "kubelet.yaml", "-o", "json", "pods.yaml"])
        .output()
        .unwrap();
    assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    let report: Value = serde_json::from_slice(&stdout).unwrap();
    report["pods"].as_array().unwrap().clone()
}

/// The exclusive CPUs of each pod, all of which must have been admitted.
fn cpus(admissions: &[Value]) -> Vec<&str> {
    let mut cpus = Vec::new();
    for admission in admissions {
        let container = &admission["containers"][0];
        assert!(admission["admitted"] == true && container["exclusive"] == true, "{admission}");
        cpus.push(container["cpus"].as_str().unwrap());
    }
    cpus
}
