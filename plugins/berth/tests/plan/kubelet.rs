//! Replays what a real kubelet v1.34.3 decided, on cases that cover every option, policy, scope and refusal.
//!
//! A case has a `topology`, the kubelet's `config`, and `steps` that `add` or `delete` a pod. Each addition has
//! the kubelet's answer in `expect`.

use std::fs;

use serde_json::{Map, Value, json};

use crate::report;

const CASES: &str = include_str!("../data/kubelet-1.34.jsonl");

#[test]
fn every_recorded_pod_gets_the_kubelets_answer() {
    for line in CASES.lines() {
        let mut case: Value = serde_json::from_str(line).unwrap();
        let config = tempfile::NamedTempFile::new().unwrap();
        case["config"]["kind"] = json!("KubeletConfiguration");
        fs::write(&config, case["config"].to_string()).unwrap();
        let steps = case["steps"].as_array().unwrap();
        let manifests: String = steps.iter().map(|step| manifest(step).to_string()).collect();

        let args = ["--topology", machine(&case), "--config", config.path().to_str().unwrap()];
        let report = report(&args, &manifests);
        let answers: Vec<_> = report["pods"].as_array().unwrap().iter().map(answer).collect();
        let expected: Vec<_> = steps.iter().filter_map(|step| step.get("expect").cloned()).collect();
        assert_eq!(answers, expected, "case {}", case["name"]);
    }
}

fn machine(case: &Value) -> &'static str {
    match case["topology"].as_str().unwrap() {
        "synthetic-2s-2numa-adjacent.xml" => "examples/machine.xml",
        "synthetic-2s-4numa-8l3.xml" => "topology/tests/data/synthetic-2s-4numa-8l3.xml",
        other => panic!("the repository has no copy of {other}"),
    }
}

fn manifest(step: &Value) -> Value {
    if let Some(name) = step.get("delete") {
        return json!({"kind": "Pod", "metadata": {"name": name, "deletionTimestamp": "2026-01-01T00:00:00Z"}});
    }
    let container = |spec: &Value| {
        json!({
            "name": spec["name"],
            "resources": {"limits": spec["limits"], "requests": spec["requests"]},
            "restartPolicy": (spec["role"] == "sidecar").then_some("Always"),
        })
    };
    let containers = |is_app: bool| -> Value {
        let specs = step["containers"].as_array().unwrap().iter();
        specs.filter(|spec| spec["role"].is_null() == is_app).map(container).collect()
    };
    let spec = json!({"initContainers": containers(false), "containers": containers(true)});
    json!({"kind": "Pod", "metadata": {"name": step["add"]}, "spec": spec})
}

/// One of the report's pods in the form of an `expect`.
fn answer(pod: &Value) -> Value {
    let Some(containers) = pod["containers"].as_array() else { return json!({"refused": pod["reason"]}) };
    let by_name = |key: &str, is_pinned: fn(&&Value) -> bool| -> Map<_, _> {
        let pinned = containers.iter().filter(is_pinned);
        pinned.map(|one| (one["name"].as_str().unwrap().to_owned(), one[key].clone())).collect()
    };
    let mut answer =
        json!({"cpus": by_name("cpus", |one| one["exclusive"] == true), "shared": pod["sharedCpus"]});
    let mems = by_name("mems", |one| !one["mems"].is_null());
    if !mems.is_empty() {
        answer["mems"] = mems.into();
    }
    answer
}
