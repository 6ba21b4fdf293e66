//! Classes, from a settings file and manifests to the plan.

use std::io::Write;

use serde_json::{Value, json};

use crate::plan;

const SETTINGS: &str = "keepIsolatedCPUs: true
classes:
  - {name: idle, siblingThreads: idle, selector: {matchLabels: {tier: '1'}}}
  - {name: quiet, isolatedCPUs: true, namespaces: [telco]}";

/// The pods of the plan, and its notes. CPUs 6-7 are isolated.
fn planned(objects: Value) -> (Value, String) {
    let mut settings = tempfile::NamedTempFile::new().unwrap();
    settings.write_all(SETTINGS.as_bytes()).unwrap();
    let args = [
        "--synthetic=core:4 pu:2",
        "--isolcpus=6-7",
        "-ojson",
        "--config",
        settings.path().to_str().unwrap(),
    ];
    let output = plan(&args, &objects.to_string());
    (
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["pods"].take(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn spec() -> Value {
    json!({"containers": [{"name": "main", "resources": {"limits": {"cpu": 2, "memory": "1Gi"}}}]})
}

#[test]
fn a_templates_labels_select_and_isolated_cpus_are_left_for_their_namespace() {
    let template = json!({"metadata": {"labels": {"tier": "1"}}, "spec": spec()});
    let quiet = |namespace| {
        let metadata =
            json!({"name": "q", "namespace": namespace, "annotations": {"berth.dev/class": "quiet"}});
        json!({"kind": "Pod", "metadata": metadata, "spec": spec()})
    };
    let db = json!({"kind": "Deployment", "metadata": {"name": "db"}, "spec": {"replicas": 3, "template": template}});
    let (pods, notes) = planned(json!([db, quiet("default"), quiet("telco")]));
    let first = &pods[0]["containers"][0];
    assert_eq!([&first["class"], &first["cpus"], &first["idleCpus"]], ["idle", "2", "3"]);
    assert_eq!([&pods[1]["admitted"], &pods[2]["admitted"]], [true, false]);
    assert!(pods[3]["message"].as_str().unwrap().contains(r#"namespace "default", names class "quiet""#));
    assert_eq!((&pods[4]["containers"][0]["cpus"], notes.as_str()), (&json!("6-7"), ""));
}

#[test]
fn an_annotation_that_has_no_effect_is_noted() {
    let named = |key: &str| json!({"name": "a", "annotations": {key: "idle"}});
    for (object, note) in [
        (
            json!({"kind": "Job", "metadata": named("berth.dev/class"), "spec": {"template": {"spec": spec()}}}),
            "move it to the pod template",
        ),
        (
            json!({"kind": "Pod", "metadata": named("berth.dev/class"), "spec": {"containers": [{"name": "main"}]}}),
            "the pod is not Guaranteed",
        ),
        (
            json!({"kind": "Pod", "metadata": named("berth.dev/class.mian"), "spec": spec()}),
            "a container that the pod lacks",
        ),
    ] {
        let (pods, notes) = planned(object);
        assert!(notes.contains(note) && pods[0]["containers"][0]["class"].is_null(), "{notes}");
    }
}
