//! Setting a node up so that its pods survive a restart of containerd.
//!
//! containerd gives a pod's shim 100 ms to accept a connection, and an emulated CPU can wait that long for its
//! turn. It then starts a second shim on the same socket. After a restart it asks that one for the sandbox, hears of
//! none, and kills the pod, with or without berth.

use anyhow::{Result, bail};

use crate::berth::Berth;
use crate::node::Node;

const ATTEMPTS: usize = 5;

/// Prints the IDs of the shims that were not started for a sandbox.
const SECOND_SHIMS: &str = r#"for id in $(pgrep --list-full containerd-shim | grep -oP -- '-id \K\w+'); do
    grep -qs 'container-type":"sandbox"' /run/containerd/io.containerd.runtime.v2.task/k8s.io/$id/config.json || echo $id
done"#;

/// Runs `set_up`, and again with new pods for as long as one of them has two shims.
pub(super) fn with_one_each<T>(node: &Node, set_up: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 0..ATTEMPTS {
        let scene = set_up()?;
        let second_shims = node.ssh(SECOND_SHIMS)?;
        if second_shims.is_empty() {
            return Ok(scene);
        }
        println!(
            "starting the pods afresh, since containerd has a second shim for {}",
            second_shims.trim_end()
        );
        node.kubectl(&["delete", "pods", "--all", "--timeout=2m"])?;
        Berth(node).upgrade()?;
    }
    bail!("containerd has started a second shim for a pod {ATTEMPTS} times; the host is too busy")
}
