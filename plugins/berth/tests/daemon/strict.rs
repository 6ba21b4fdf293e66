//! The daemon's part of strict mode.

use std::fs::{self, File};

use berth_nri::testing::Options;

use crate::node::Node;

const RULES: &str = "state/gate/rules.json";

async fn strict() -> Node {
    let mut node = Node::new(Options::default());
    let mut command = node.command();
    command.args(["--strict", "--nri-plugin-dir=nri-plugins"]);
    node.start_with(command).await;
    node.until(|node| node.path(RULES).exists()).await;
    node
}

#[tokio::test]
async fn only_in_strict_mode_are_there_marks_and_rules() {
    let mut node = strict().await;
    node.run("one", 1000).await.unwrap();
    assert_eq!(node.runtime.annotations("one")["berth.dev/answered"], "one");
    assert!(
        fs::read_to_string(node.path(RULES)).unwrap().starts_with(r#"{"pinsCpus":true,"pinsMemory":false"#)
    );
    assert!(node.terminate_daemon().await.success() && node.path(RULES).exists());

    node.start_daemon().await;
    node.run("two", 1000).await.unwrap();
    assert!(node.runtime.annotations("two").is_empty());
    node.until(|node| !node.path(RULES).exists()).await;
}

#[tokio::test]
async fn the_rules_are_gone_by_the_time_that_a_release_is_answered() {
    let node = strict().await;
    node.ask("release").await.unwrap();
    assert!(!node.path(RULES).exists());
    node.until(|node| node.log().contains("released: berth places nothing more")).await;
    assert!(!node.log().contains("until the kubelet shows"), "{}", node.log());
}

#[tokio::test]
async fn a_reboot_is_covered_once_the_gate_is_installed() {
    let node = strict().await;
    node.until(|node| node.log().contains("the gate is not installed")).await;
    fs::create_dir(node.path("nri-plugins")).unwrap();
    let serving = File::open(node.path("nri-plugins")).unwrap();
    serving.lock_shared().unwrap();
    fs::write(node.path("nri-plugins/90-berth-gate"), "").unwrap();
    fs::remove_file(node.path(RULES)).unwrap();

    node.until(|node| node.log().contains("the gate is in place") && node.path(RULES).exists()).await;
    assert!(node.ask("status").await.unwrap().contains("Reboot: covered by strict mode"));
}
