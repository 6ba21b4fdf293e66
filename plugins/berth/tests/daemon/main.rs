//! `berth run` as the runtime and the kubelet see it, over their sockets.

#![cfg(test)]

mod changes;
mod classes;
mod cri_o;
mod crowds;
mod isolation;
mod logging;
mod node;
mod stalls;
mod state_folder;
mod status;
mod strict;

use std::fs;

use berth_device::Managed;
use berth_managers::{Device, PodName};
use berth_nri::Adjustment;
use berth_nri::testing::{Error, EventForm, Options};

use crate::node::Node;

fn pinned(cpus: &str) -> Adjustment {
    Adjustment { cpus: Some(cpus.into()), mems: None, cpu_quota: Some(-1) }
}

async fn started() -> Node {
    let mut node = Node::new(Options::default());
    node.start_daemon().await;
    node
}

#[tokio::test]
async fn whole_cpus_are_pinned_and_stored_before_the_answer_in_either_event_form() {
    for form in [EventForm::StateChange, EventForm::Dedicated] {
        let mut node = Node::new(Options { form, ..Options::default() });
        node.start_daemon().await;
        assert_eq!(node.run("half", 500).await.unwrap(), Adjustment::default());
        assert_eq!(node.run("one", 1000).await.unwrap(), pinned("1"));
        assert_eq!(node.run("two", 2000).await.unwrap(), pinned("2-3"));
        assert!(node.state().contains(r#""cpus":"2-3""#), "{}", node.state());
    }
}

#[tokio::test]
async fn a_gpus_memory_node_is_in_the_answer_and_not_in_the_state() {
    let mut node = Node::new(Options::default());
    fs::write(node.path("config.yaml"), "cpi: {counters: off}\nmemoryManagerPolicy: Static").unwrap();
    let machine = concat!(env!("CARGO_MANIFEST_DIR"), "/../../topology/tests/data/irregular.xml");
    node.start_with(node.command_on(["--topology", machine])).await;
    assert_eq!(node.run("train", 1000).await.unwrap().mems.as_deref(), Some("8,255"));
    assert!(
        node.state().contains(r#""mems":"8""#) && !node.state().contains(r#""node":255"#),
        "{}",
        node.state()
    );
}

#[tokio::test]
async fn a_refusal_gives_the_shortfall_and_ends_when_room_appears() {
    let mut node = started().await;
    node.run("big", 14_000).await.unwrap();
    let Err(Error::Refused { message, .. }) = node.run("late", 2000).await else {
        panic!("it was not refused")
    };
    assert!(message.starts_with("berth: UnexpectedAdmissionError"), "{message}");
    assert!(message.contains("requested=2, available=1"), "{message}");

    node.delete("big").await;
    assert_eq!(node.run("late", 2000).await.unwrap(), pinned("2-3"));
}

#[tokio::test]
async fn a_kill_moves_nothing_and_what_happened_meanwhile_is_caught_up() {
    let mut node = Node::new(Options { chunk_size: 1, ..Options::default() });
    node.start_daemon().await;
    node.run("gone", 2000).await.unwrap();
    node.run("kept", 2000).await.unwrap();
    node.kill_daemon();
    node.delete("gone").await;
    assert_eq!(node.run("missed", 1000).await.unwrap(), Adjustment::default());

    let updates = node.start_daemon().await;
    let updates: Vec<_> =
        updates.iter().map(|update| (update.container_id.as_str(), &update.adjust)).collect();
    assert_eq!(updates, [("missed", &pinned("1"))]);
    assert!(node.state().contains("kept") && !node.state().contains("gone"), "{}", node.state());
}

#[tokio::test]
async fn a_container_that_restarted_while_berth_was_away_is_told_and_counted() {
    let mut node = started().await;
    node.run("db", 2000).await.unwrap();
    node.kill_daemon();
    node.runtime.remove("db").await.unwrap();
    assert_eq!(node.run("db", 2000).await.unwrap(), Adjustment::default());

    assert_eq!(node.start_daemon().await[0].adjust, pinned("2-3"));
    node.until(|node| node.log().contains("started without its place; moving container db on CPUs 2-3"))
        .await;
    assert!(node.get("/metrics").contains("\nberth_missed_containers_total 1\n"));
}

#[tokio::test]
async fn hundreds_of_containers_left_on_a_narrow_pool_are_widened_in_one_reply() {
    let mut node = Node::new(Options::default());
    for index in 0..300 {
        node.run_on(&format!("shared{index}"), 100, "0-1").await.unwrap();
    }
    let updates = node.start_daemon().await;
    assert_eq!(updates.len(), 300);
    assert!(updates.iter().all(|update| update.adjust.cpus.as_deref() == Some("0-15")));
}

#[tokio::test]
async fn a_damaged_state_file_is_kept_and_the_state_rebuilt_from_running_containers() {
    let mut node = started().await;
    node.run("gone", 2000).await.unwrap();
    node.run("kept", 2000).await.unwrap();
    node.delete("gone").await;
    node.kill_daemon();
    fs::write(node.path("state/state.json"), &node.state()[..60]).unwrap();

    assert_eq!(node.start_daemon().await, []);
    assert!(node.state().contains(r#""cpus":"4-5""#), "{}", node.state());
    node.until(|node| node.log().contains("kept it as state/state.json.damaged")).await;
}

#[tokio::test]
async fn the_daemon_will_not_start_beside_another_or_on_a_newer_state_file() {
    let failure = |node: &Node| {
        let output = node.command().output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap().lines().last().unwrap().to_owned()
    };
    let mut node = started().await;
    assert!(failure(&node).contains("lock"), "{}", failure(&node));

    node.kill_daemon();
    let newer = r#"{"format": "berth-checkpoint", "version": 99, "anything": []}"#;
    fs::write(node.path("state/state.json"), newer).unwrap();
    assert!(failure(&node).contains("99"), "{}", failure(&node));
    assert_eq!(node.state(), newer);
}

#[tokio::test]
async fn readiness_follows_the_connection_to_the_runtime() {
    let mut node = started().await;
    node.until(Node::is_ready).await;
    node.runtime.restart().unwrap();
    node.until(|node| !node.is_ready()).await;
    node.accept().await;
    node.until(Node::is_ready).await;
    assert_eq!(node.run("one", 1000).await.unwrap(), pinned("1"));
}

#[tokio::test]
async fn beside_a_static_kubelet_it_observes_and_afterwards_adopts_the_kubelets_placements() {
    let mut node = Node::new(Options::default());
    node.kubelet.set(Managed { cpus: true, memory: false });
    node.start_daemon().await;
    assert_eq!(node.run_on("theirs", 2000, "2-3").await.unwrap(), Adjustment::default());
    node.until(|node| node.log().contains("only observing")).await;

    node.kubelet.set(Managed::default());
    node.run("probe", 100).await.unwrap();
    node.until(|node| node.log().contains("adopted container theirs on CPUs 2-3")).await;
    assert_eq!(node.run("ours", 2000).await.unwrap(), pinned("4-5"));
}

#[tokio::test]
async fn cpus_follow_the_device_that_the_kubelet_lists_even_for_a_container_that_was_missed() {
    let mut node = Node::new(Options::default());
    fs::write(node.path("config.yaml"), "{topologyManagerPolicy: single-numa-node, cpi: {counters: off}}")
        .unwrap();
    for name in ["missed", "train"] {
        let devices = [("a.io/gpu".into(), vec![Device { id: name.into(), nodes: "1".parse().unwrap() }])];
        let pod = PodName { namespace: "default".into(), name: name.into() };
        node.kubelet.admit(pod, [(name.into(), devices.into())].into());
    }
    node.run("missed", 2000).await.unwrap();
    assert_eq!(node.start_daemon().await[0].adjust, pinned("8-9"));
    assert_eq!(node.run("train", 2000).await.unwrap(), pinned("10-11"));
}

/// The fixture must never change: every later version has to open it.
#[tokio::test]
async fn a_state_file_of_format_1_opens_whole_and_its_throttle_is_undone() {
    let fixture = include_str!("../data/state-v1.json");
    let mut node = Node::new(Options::default());
    for (file, contents) in [("state/state.json", fixture), ("cgroup/noisy/cpu.max", "10000 100000\n")] {
        fs::create_dir(node.path(file).parent().unwrap()).unwrap();
        fs::write(node.path(file), contents).unwrap();
    }
    node.start_daemon().await;
    node.until(|node| !node.state().contains("/noisy")).await;
    assert!(fs::read_to_string(node.path("cgroup/noisy/cpu.max")).unwrap().starts_with("max 100000"));

    let pods =
        |state: &str| serde_json::from_str::<serde_json::Value>(state).unwrap()["state"]["pods"].take();
    assert_eq!(pods(&node.state()), pods(fixture));
}
