//! After its restart, CRI-O shows each container as it was created.

use std::fs;

use berth_nri::Resources;
use berth_nri::testing::Options;

use crate::node::Node;

/// Has berth allow a resize of `db`, which was created on 2-3, and puts it in the cgroup and not in the runtime's store.
async fn resize(node: &mut Node, milli: u64, cpus: &str, quota: &str) {
    let resources = Resources {
        cpu_shares: Some(milli * 1024 / 1000),
        cpu_quota: Some(i64::try_from(milli * 100).unwrap()),
        cpu_period: Some(100_000),
        ..Resources::default()
    };
    node.runtime.propose_update("db", &resources).await.unwrap();
    let scope =
        node.path("cgroup/kubepods.slice/kubepods-poddb.slice").join(format!("{}-db.scope", node.prefix));
    fs::create_dir_all(&scope).unwrap();
    for (file, text) in [("cpuset.cpus.effective", cpus), ("cpu.max", quota), ("memory.max", "67108864")] {
        fs::write(scope.join(file), text).unwrap();
    }
}

async fn place_after_a_restart(prefix: &'static str, milli: u64, cpus: &str, quota: &str) -> String {
    let mut node = Node::new(Options::default());
    node.prefix = prefix;
    node.start_daemon().await;
    assert_eq!(node.run("db", 2000).await.unwrap().cpus.unwrap(), "2-3");
    resize(&mut node, milli, cpus, quota).await;
    node.start_daemon().await;
    let status = node.ask("status").await.unwrap();
    status.lines().find_map(|line| line.strip_prefix("Shared pool: ")?.split(' ').next()).unwrap().into()
}

#[tokio::test]
async fn the_cgroup_tells_what_a_container_has_become() {
    assert_eq!(place_after_a_restart("crio", 4000, "2-5", "max 100000").await, "0-1,6-15");
    assert_eq!(place_after_a_restart("crio", 1500, "0-15", "150000 100000").await, "0-15");
}

#[tokio::test]
async fn a_resize_that_never_reached_the_cgroup_is_undone_and_containerd_is_believed() {
    assert_eq!(place_after_a_restart("crio", 4000, "2-3", "max 100000").await, "0-1,4-15");
    assert_eq!(place_after_a_restart("cri-containerd", 4000, "2-5", "max 100000").await, "0-1,4-15");
}

#[tokio::test]
async fn a_later_resize_starts_from_the_size_that_berth_knows() {
    let mut node = Node::new(Options::default());
    node.prefix = "crio";
    node.start_daemon().await;
    node.run("db", 2000).await.unwrap();
    resize(&mut node, 4000, "2-5", "max 100000").await;
    node.start_daemon().await;
    // A change of memory alone states no CPUs.
    node.runtime
        .update("db", &Resources { memory_limit: Some(128 << 20), ..Resources::default() })
        .await
        .unwrap();
    let status = node.ask("status").await.unwrap();
    assert!(status.contains("Shared pool: 0-1,6-15 "), "{status}");
}
