//! Classes from the settings file to the reply, the status and the placement file.

use std::fs;

use berth_nri::testing::Options;

use crate::node::Node;
use crate::pinned;

async fn started(class: &str) -> Node {
    let mut node = Node::new(Options::default());
    let settings = format!("cpi: {{counters: off}}\nclasses: [{{name: all, selector: {{}}, {class}}}]");
    fs::write(node.path("config.yaml"), settings).unwrap();
    node.start_daemon().await;
    node
}

fn file(node: &Node, name: &str) -> String {
    fs::read_to_string(node.path(&format!("state/placements/{name}_{name}/placement"))).unwrap_or_default()
}

#[tokio::test]
async fn the_file_is_there_before_the_answer_and_the_status_shows_the_class() {
    let mut node = started("siblingThreads: idle").await;
    assert_eq!(node.run("db", 4000).await.unwrap(), pinned("2,4"));
    assert_eq!(
        file(&node, "db"),
        "BERTH_CLASS=all\nBERTH_EXCLUSIVE_CPUS=2,4\nBERTH_NUMA_NODES=0\nBERTH_MEMORY_NODES=\nBERTH_SHARED_CPUS=\n"
    );
    let status = node.ask("status").await.unwrap();
    assert!(status.contains("class all, leaves 3,5 idle"), "{status}");
}

#[tokio::test]
async fn the_file_follows_the_pool_through_a_restart_and_goes_with_its_pod() {
    let mut node = started("sharedCPUs: true").await;
    node.run("dpdk", 2000).await.unwrap();
    assert!(file(&node, "dpdk").ends_with("BERTH_SHARED_CPUS=0-1,4-15\n"));
    node.run("other", 2000).await.unwrap();
    node.until(|node| file(node, "dpdk").ends_with("BERTH_SHARED_CPUS=0-1,6-15\n")).await;

    node.start_daemon().await;
    node.delete("other").await;
    node.until(|node| file(node, "dpdk").ends_with("BERTH_SHARED_CPUS=0-1,4-15\n")).await;
    node.until(|node| !node.path("state/placements/other_other").exists()).await;
}

#[tokio::test]
async fn the_folder_that_a_container_has_mounted_outlasts_a_release() {
    let mut node = started("sharedCPUs: true").await;
    for name in ["dpdk", "other"] {
        node.run(name, 2000).await.unwrap();
    }
    // With no cgroups here it reports a failure, and is released all the same.
    node.ask("release").await.ok();
    assert!(node.ask("status").await.unwrap().contains("release"));
    node.delete("other").await;
    node.until(|node| !node.path("state/placements/other_other").exists()).await;
    assert!(file(&node, "dpdk").contains("BERTH_EXCLUSIVE_CPUS=2-3"));
}

#[tokio::test]
async fn a_container_starts_in_its_place_even_if_its_file_cannot_be_written() {
    let mut node = started("placement: best-fit").await;
    fs::write(node.path("state/placements"), "").unwrap();
    assert_eq!(node.run("db", 2000).await.unwrap(), pinned("2-3"));
    node.until(|node| node.log().contains("starts without /.berth/placement")).await;
}
