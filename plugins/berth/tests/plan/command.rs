//! What the command reads and prints.

use serde_json::{Value, json};

use crate::{plan, report, text};

const SMALL: [&str; 2] = ["--synthetic", "core:4 pu:1"];
const EXAMPLE: [&str; 4] = ["--topology", "examples/machine.xml", "--config", "examples/settings.yaml"];

fn container(name: &str, cpus: u32) -> Value {
    json!({"name": name, "resources": {"limits": {"cpu": cpus, "memory": "1Gi"}}})
}

fn pod(name: &str, cpus: u32) -> Value {
    json!({"kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container(name, cpus)]}})
}

#[test]
fn files_folders_and_standard_input_are_read_in_the_order_given() {
    let args = [&EXAMPLE[..], &["examples/pods/20-web.yaml", "-", "examples/pods"]].concat();
    let report = report(&args, &pod("piped", 2).to_string());
    let names: Vec<_> = report["pods"].as_array().unwrap().iter().map(|pod| &pod["name"]).collect();
    assert_eq!(names, ["web-0", "piped", "db-0", "db-1", "web-0", "encoder"]);
}

#[test]
fn init_cpus_count_in_their_own_admission_and_are_free_for_the_next() {
    let mut first = pod("first", 1);
    first["spec"]["initContainers"] = json!([container("init", 3)]);
    let report = report(&SMALL, &format!("{first}{}", pod("second", 2)));
    assert_eq!(report["pods"][0]["sharedCpus"], "0");
    assert_eq!(
        report["pods"][1]["containers"],
        json!([{"name": "second", "role": "app", "exclusive": true, "cpus": "2-3", "mems": null,
            "devices": [], "misalignments": []}])
    );
}

#[test]
fn a_deleted_pod_is_listed_and_leaves_the_map() {
    let drawn = text(&SMALL, &format!("{}{}", pod("a", 3), pod("a", 1)));
    assert!(drawn.contains("   default/a  Guaranteed  (deleted before default/a comes)\n"), "{drawn}");
    assert!(drawn.contains("[0 R] [1 a] [2]   [3]\n"), "{drawn}");
}

#[test]
fn text_from_pods_cannot_drive_the_terminal() {
    let name = "a\u{1b}[2J\n";
    let other = json!({"kind": name, "metadata": {"name": name}});
    let mut broken = pod(name, 1);
    broken["spec"]["containers"][0]["resources"]["limits"][name] = json!(name);
    let repeated_key = format!("{{{0}: 1, {0}: 2}}", json!(name));
    for input in [json!([pod(name, 1), pod(name, 9), other]).to_string(), broken.to_string(), repeated_key] {
        let output = plan(&SMALL, &input);
        assert!(![output.stdout, output.stderr].concat().contains(&0x1b), "{input}");
    }
}

#[test]
fn many_pods_with_long_names_stay_within_100_columns() {
    let spec = json!({"replicas": 70, "template": {"spec": {"containers": [container(&"c".repeat(63), 1)]}}});
    let workload = json!({"kind": "Deployment", "metadata": {"name": "w".repeat(200)}, "spec": spec});
    let drawn = text(&["--synthetic", "numa:2 core:16 pu:2"], &workload.to_string());
    assert!(drawn.lines().all(|line| line.chars().count() <= 100), "{drawn}");
    assert!(drawn.contains("Pods: 63 admitted, 7 refused") && drawn.contains("* other pods"), "{drawn}");
}

#[test]
fn an_input_without_pods_is_noted() {
    let output = plan(&SMALL, "# nothing\n---\n");
    assert!(output.status.success());
    assert_eq!(output.stderr, b"note: the input has no pods\n");
}

#[test]
fn a_bad_manifest_gives_no_plan_and_is_named() {
    let pods = format!("{}\n---\nkind: Pod\nmetadata: {{name: b}}", pod("a", 1));
    for (path, start) in [
        ("-", "on standard input: document 2: Pod b: spec.containers: is missing or empty; "),
        ("absent.yaml", "in absent.yaml: No such file"),
        ("docs", "in docs: it has no .yaml, .yml or .json file; "),
    ] {
        let output = plan(&[&SMALL[..], &[path]].concat(), &pods);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.starts_with(&format!("error: cannot use the manifests {start}")), "{message}");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    }
}
