//! `berth status`, over the daemon's own socket.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use berth_device::Managed;
use berth_managers::{Device, PodName};
use berth_nri::testing::Options;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::node::Node;
use crate::started;

fn json_command(node: &Node) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.args(["status", "-o", "json", "--state-dir"]).arg(node.path("state"));
    command
}

async fn report(node: &Node) -> Value {
    let mut command = json_command(node);
    serde_json::from_slice(&spawn_blocking(move || command.output()).await.unwrap().unwrap().stdout).unwrap()
}

#[tokio::test]
async fn status_shows_who_holds_what_and_who_waits() {
    let mut node = started().await;
    node.run("db", 2000).await.unwrap();
    node.run("big", 14_000).await.unwrap_err();
    let devices = [("a.io/gpu".into(), vec![Device { id: "gpu0".into(), nodes: "1".parse().unwrap() }])];
    let pod = PodName { namespace: "default".into(), name: "db".into() };
    node.kubelet.admit(pod, [("db".into(), devices.into())].into());

    let report = report(&node).await;
    let containers = json!([{"name": "db", "cpus": "2-3", "mems": null}]);
    for (pointer, expected) in [
        ("/mode", json!("enforce")),
        ("/reservedCpus", json!("0")),
        ("/sharedPool", json!("0-1,4-15")),
        ("/pods", json!([{"namespace": "default", "name": "db", "containers": containers}])),
        ("/numaNodes/0", json!({"id": 0, "cpus": "0-7", "freeCpus": "1,4-7", "memory": null})),
        ("/waiting/0/container", json!("big")),
        ("/devices/0/heldBy/0/name", json!("db")),
        ("/cpi", Value::Null),
    ] {
        assert_eq!(report.pointer(pointer), Some(&expected), "{pointer} in {report}");
    }
    let text = node.ask("status").await.unwrap();
    for part in ["[2-3 aa]", "a  default/db", "held by default/db (db), on node 1: gpu0", "requested=14"] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
    assert_eq!(fs::metadata(node.path("state/control.sock")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn an_observer_does_not_claim_to_know_what_is_free() {
    let mut node = Node::new(Options::default());
    node.kubelet.set(Managed { cpus: true, memory: false });
    node.start_daemon().await;
    let report = report(&node).await;
    assert_eq!(report["mode"], "observe");
    assert!(report["sharedPool"].is_null() && report["numaNodes"].is_null(), "{report}");
    assert!(node.ask("status").await.unwrap().contains("only observing"));
}

#[tokio::test]
async fn a_watch_prints_a_line_for_each_change_and_ends_with_its_reader() {
    let mut node = started().await;
    let mut watch = json_command(&node).arg("--watch").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    let (mut lines, first) =
        spawn_blocking(|| lines.next().map(|first| (lines, first))).await.unwrap().unwrap();
    assert_eq!(serde_json::from_str::<Value>(&first).unwrap()["pods"], json!([]));

    node.run("db", 2000).await.unwrap();
    assert!(spawn_blocking(move || lines.any(|line| line.contains(r#""name":"db""#))).await.unwrap());
    assert!(spawn_blocking(move || watch.wait()).await.unwrap().unwrap().success());
}
