//! The pods that run through the suite. They hold five of the six CPUs that berth can give out.

use anyhow::Result;

use super::helm;
use crate::node::Node;
use crate::pod::Pod;
use crate::suites::faults::census::Census;
use crate::workload::Workload;

/// Each has one container, called `main`.
pub(super) const PINNED: [&str; 3] = ["postgres-0", "kafka-0", "redis-0"];
pub(super) const CONTAINERS: [&str; 4] = ["postgres-0/main", "kafka-0/main", "redis-0/main", "frontend/main"];
pub(super) const SHARED: &str = "frontend/main";

pub(super) const WAITER: &str = "transcoder";
pub(super) const SHORTFALL: &str = "requested=2, available=1";

/// Finds berth installed and the residents in their places, after starting whichever is missing.
pub(super) fn settle(node: &Node) -> Result<Census> {
    helm::ensure_installed(node)?;
    let [postgres, kafka, redis] = PINNED;
    let pods = [
        Pod::guaranteed(postgres, "2").memory_each("256Mi"),
        Pod::guaranteed(kafka, "2").memory_each("192Mi"),
        Pod::guaranteed(redis, "1").memory_each("64Mi"),
        Pod::burstable("frontend", "900m").requesting_each("100m"),
    ];
    pods.iter().try_for_each(|pod| ensure_created(node, pod))?;
    Census::await_sound(node, |census| {
        census.expect_running(&CONTAINERS)?;
        census.expect_enforcing(true)
    })
}

/// Adds a pod that the scheduler has room for and berth has not.
pub(super) fn add_waiter(node: &Node) -> Result<()> {
    ensure_created(node, &Pod::guaranteed(WAITER, "2"))?;
    Workload::find(node, WAITER).expect_refusal("main", &[SHORTFALL])
}

/// It would start, unpinned, whenever berth was away.
pub(super) fn remove_waiter(node: &Node) -> Result<()> {
    node.kubectl(&["delete", "pod", WAITER, "--ignore-not-found", "--timeout=2m"]).map(drop)
}

fn ensure_created(node: &Node, pod: &Pod) -> Result<()> {
    if node.kubectl(&["get", "pod", pod.name(), "--ignore-not-found"])?.is_empty() {
        Workload::create(node, pod)?;
    }
    Ok(())
}
