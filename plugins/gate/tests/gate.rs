//! The gate's binary against a mock runtime.
#![cfg(test)]

mod common;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use berth_model::GateRules;
use berth_nri::testing::{Error, Options};
use berth_nri::{Container, Pod};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::common::{MARK, Node, Process, workload};

const BINARY: &str = env!("CARGO_BIN_EXE_berth-gate");

#[tokio::test]
async fn a_pinned_container_passes_only_with_its_own_mark() {
    let mut node = node();
    let _gate = node.launch(BINARY.as_ref()).await.unwrap();
    for (id, mark, expected) in
        [("a", None, true), ("b", Some("true"), true), ("c", Some("b"), true), ("d", Some("d"), false)]
    {
        node.runtime.annotations(id).extend(mark.map(|mark| (MARK.into(), mark.into())));
        assert_eq!(is_held(&mut node, pinned(id)).await, expected, "{mark:?}");
    }
}

#[tokio::test]
async fn ordinary_static_and_kubelet_pinned_containers_pass() {
    let mut node = node();
    let _gate = node.launch(BINARY.as_ref()).await.unwrap();
    let (mut fixed, mut by_kubelet) = (pinned("static"), pinned("kubelet"));
    fixed.0.annotations.insert("kubernetes.io/config.source".into(), "file".into());
    by_kubelet.1.resources.cpus = "2-3".into();
    let others = [("a", "/kubepods/burstable", 2000), ("b", "/kubepods", 1500), ("c", "/elsewhere", 2000)];
    for passing in
        others.map(|(id, parent, milli)| workload(id, parent, milli)).into_iter().chain([fixed, by_kubelet])
    {
        assert!(!is_held(&mut node, passing.clone()).await, "{passing:?}");
    }
}

#[tokio::test]
async fn a_running_gate_holds_nothing_once_a_file_is_gone_or_makes_no_sense() {
    let sabotages: [fn(&Path, &Path) -> std::io::Result<()>; 4] = [
        |plugin, _| fs::remove_file(plugin),
        |_, rules| fs::remove_file(rules),
        |_, rules| fs::write(rules, r#"{"pinsCpus": tr"#),
        |_, rules| fs::write(rules, " ".repeat(5 << 20) + r#"{"pinsCpus": true}"#),
    ];
    for sabotage in sabotages {
        let mut node = node();
        let _gate = node.launch(BINARY.as_ref()).await.unwrap();
        assert!(is_held(&mut node, pinned("before")).await);
        sabotage(&node.plugin(), &node.dir.path().join(GateRules::FILE)).unwrap();
        assert!(!is_held(&mut node, pinned("after")).await);
    }
}

#[tokio::test]
async fn the_pod_installs_the_gate_only_after_a_trial_and_then_serves() {
    let mut node = node();
    node.runtime.run_pod(&pinned("a").0).await.unwrap();
    node.runtime.run_pod(&pinned("b").0).await.unwrap();
    let mut pod = start_pod(&node, "false");
    assert!(!node.plugin().exists() && !check(&node));

    install(&mut node).await;
    assert!(is_held(&mut node, pinned("c")).await && check(&node));
    let files: Vec<_> =
        fs::read_dir(node.dir.path().join("plugins")).unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!(files, [node.plugin()]);
    assert!(stop(&mut pod) && node.plugin().exists());
}

#[tokio::test]
async fn a_gate_that_the_runtime_rejects_is_not_installed() {
    let mut node = Node::new(Options { known_events: 0, ..options() }).unwrap();
    let mut pod = start_pod(&node, "false");
    node.runtime.accept().await.unwrap_err();
    let mut lines = BufReader::new(pod.0.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("failed its trial")));
    assert!(!node.plugin().exists());
}

#[tokio::test]
async fn the_pod_stands_by_while_a_launched_gate_serves_and_takes_over_when_that_dies() {
    let mut node = node();
    let mut pod = start_pod(&node, "false");
    install(&mut node).await;
    let launched = node.launch(BINARY.as_ref()).await.unwrap();
    let mut lines = BufReader::new(pod.0.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("closed the connection")));
    assert!(is_held(&mut node, pinned("a")).await && check(&node));

    drop(launched);
    node.runtime.accept().await.unwrap();
    assert!(is_held(&mut node, pinned("b")).await);
}

#[tokio::test]
async fn an_uninstall_removes_the_gate_unless_a_later_pod_has_installed_its_own() {
    for is_replaced in [false, true] {
        let mut node = node();
        let mut pod = start_pod(&node, "true");
        install(&mut node).await;
        if is_replaced {
            fs::remove_file(node.plugin()).unwrap();
            fs::write(node.plugin(), "").unwrap();
        }
        assert!(stop(&mut pod));
        assert_eq!(node.plugin().exists(), is_replaced);
    }
}

#[tokio::test]
async fn an_uninstall_removes_an_earlier_pods_gate_too() {
    let mut node = Node::new(Options { known_events: 0, ..options() }).unwrap();
    fs::write(node.plugin(), "").unwrap();
    let mut pod = start_pod(&node, "true");
    node.runtime.accept().await.unwrap_err();
    assert!(stop(&mut pod) && !node.plugin().exists());
}

fn options() -> Options {
    Options { chunk_size: 1, request_timeout: Duration::from_secs(60), ..Options::default() }
}

fn node() -> Node {
    Node::new(options()).unwrap()
}

fn pinned(id: &str) -> (Pod, Container) {
    workload(id, "/kubepods", 2000)
}

async fn is_held(node: &mut Node, (pod, container): (Pod, Container)) -> bool {
    node.runtime.run_pod(&pod).await.unwrap();
    match node.runtime.create(&container).await {
        Ok(_) => false,
        Err(Error::Refused { message, .. }) if message.contains("It starts when berth is back") => true,
        Err(error) => panic!("{error}"),
    }
}

fn start_pod(node: &Node, is_uninstalled: &str) -> Process {
    let mut command = Command::new(BINARY);
    command.current_dir(node.dir.path()).args(["run", "--state-dir=.", "--nri-plugin-dir=plugins"]);
    Process(
        command.args(["--nri-socket=nri.sock", "--", is_uninstalled]).stderr(Stdio::piped()).spawn().unwrap(),
    )
}

/// Takes the pod's gate through its trial, and then lets it serve.
async fn install(node: &mut Node) {
    node.runtime.accept().await.unwrap();
    node.runtime.accept().await.unwrap();
}

fn check(node: &Node) -> bool {
    let mut command = Command::new(BINARY);
    command
        .current_dir(node.dir.path())
        .args(["check", "--nri-plugin-dir=plugins"])
        .output()
        .unwrap()
        .status
        .success()
}

fn stop(pod: &mut Process) -> bool {
    kill(Pid::from_raw(pod.0.id().try_into().unwrap()), Signal::SIGTERM).unwrap();
    pod.0.wait().unwrap().success()
}
