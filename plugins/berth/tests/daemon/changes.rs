//! Changes under a running daemon: settings, sizes, and who has the node.

use std::fs;

use berth_checkpoint::kubelet::{CpuState, StateFile};
use berth_device::Managed;
use berth_nri::Resources;
use berth_nri::testing::Options;

use crate::node::Node;
use crate::{pinned, started};

#[tokio::test]
async fn good_settings_apply_at_once_and_bad_ones_not_even_after_a_restart() {
    let mut node = started().await;
    fs::write(node.path("config.yaml"), "reservedSystemCPUs: 0-3\ncpi: {counters: off}").unwrap();
    node.until(|node| node.log().contains("applied new settings")).await;
    assert_eq!(node.run("one", 2000).await.unwrap(), pinned("4-5"));

    node.until(|node| fs::read_to_string(node.path("state/settings.yaml")).unwrap().contains("0-3")).await;
    fs::write(node.path("config.yaml"), "reservedSystemCPU: 0").unwrap();
    node.start_daemon().await;
    node.until(|node| node.log().contains("refused new settings")).await;
    assert_eq!(node.run("two", 2000).await.unwrap(), pinned("6-7"));
}

#[tokio::test]
async fn a_resize_is_answered_with_the_new_cpus_and_no_quota() {
    let mut node = started().await;
    node.run("db", 2000).await.unwrap();
    let asked = |cpus: u32| Resources {
        cpu_shares: Some(u64::from(cpus) * 1024),
        cpu_quota: Some(i64::from(cpus) * 100_000),
        ..Resources::default()
    };
    assert_eq!(node.runtime.update("db", &asked(4)).await.unwrap()[0].adjust, pinned("2-5"));
    assert!(node.runtime.update("db", &asked(16)).await.is_err());
    assert_eq!(node.runtime.update("db", &asked(2)).await.unwrap()[0].adjust, pinned("2-3"));
    node.until(|node| node.state().contains(r#""cpus":"2-3""#)).await;
}

#[tokio::test]
async fn a_takeover_needs_a_stopped_kubelet_and_sets_its_file_aside() {
    let mut node = Node::new(Options::default());
    node.kubelet.set(Managed { cpus: true, memory: false });
    node.start_daemon().await;
    node.run_on("db", 2000, "6-7").await.unwrap();
    let entries = [("db".to_owned(), [("db".to_owned(), "6-7".parse().unwrap())].into())].into();
    let file = CpuState::new("0-5,8-15".parse().unwrap(), entries).write(&node.path("")).unwrap();

    assert!(node.ask("takeover").await.unwrap_err().contains("stop it first"));
    assert!(file.exists());
    fs::remove_file(node.path("kubelet.sock")).unwrap();
    assert!(node.ask("takeover").await.unwrap().contains("pod default/db: container db on CPUs 6-7"));
    assert!(!file.exists());
    assert!(node.state().contains(r#""enforcing":true"#));

    // Without the API server it cannot know of finished init containers.
    assert!(node.ask("handback").await.unwrap_err().contains("API server"));
    assert!(!file.exists());
}

#[tokio::test]
async fn a_released_node_is_left_alone_although_the_kubelets_policies_are_off() {
    let mut node = started().await;
    node.ask("release").await.unwrap();
    assert_eq!(node.run("db", 2000).await.unwrap(), berth_nri::Adjustment::default());
}

#[tokio::test]
async fn the_metrics_follow_placements_and_a_repeated_refusal_is_logged_once() {
    let mut node = started().await;
    node.run("db", 4000).await.unwrap();
    for _ in 0..3 {
        node.run("huge", 14_000).await.unwrap_err();
    }
    node.until(|node| node.get("/metrics").contains("\nberth_waiting_containers 1\n")).await;
    let metrics = node.get("/metrics");
    for line in [
        r#"berth_exclusive_cpus{numa_node="0"} 4"#,
        r#"berth_free_cpus{numa_node="0"} 3"#,
        r#"berth_free_cpus{numa_node="1"} 8"#,
        "berth_shared_pool_cpus 12",
        r#"berth_placements_total{resource="cpu"} 1"#,
        r#"berth_aligned_placements_total{boundary="physical_cpu"} 1"#,
        r#"berth_refusals_total{reason="UnexpectedAdmissionError"} 3"#,
        r#"berth_reply_duration_seconds_count{event="create"} 4"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in {metrics}");
    }
    node.until(|node| node.log().contains("WARN pod default/huge")).await;
    assert_eq!(node.log().lines().filter(|line| line.contains("WARN pod default/huge")).count(), 1);
}
