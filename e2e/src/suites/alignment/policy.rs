//! The chart's admission policy, as the real API server runs it.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{ALIGNED, NVME, TOKENS, install, steered_values};
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;

pub(super) fn only_pinned_pods_with_devices_ask_for_tokens(node: &Node) -> Result<()> {
    install(node, ALIGNED, &steered_values())?;
    await_policy(node)?;
    let pod = |cpu| Pod::guaranteed("pod", cpu).holding(NVME, 1);
    let crowded =
        pod("4").and("helper", "500m").and("other", "1").init("setup", "2").sidecar("proxy", "2000m");
    for (what, pod, expected) in [
        ("a pod of many containers", crowded, "proxy=2 main=4 other=1"),
        (
            "an init container with a device",
            pod("4").init("setup", "100m").holding(NVME, 1),
            "setup=4 main=4",
        ),
        ("a pod whose count is out of date", pod("4").holding(TOKENS, 2), "main=4"),
        ("a pod without devices", Pod::guaranteed("pod", "2"), ""),
        ("a pod that asks for none of a resource", Pod::guaranteed("pod", "2").holding(NVME, 0), ""),
        ("a fractional pod", pod("1500m"), ""),
        ("a Burstable pod", pod("2").requesting_each("1"), ""),
        ("a BestEffort pod", Pod::best_effort("pod").holding(NVME, 1), ""),
        ("a pod with pod-level resources", pod("2").overall("2", "64Mi"), ""),
    ] {
        let found = tokens(node, &pod, "default")?;
        ensure!(found == expected, "{what} has the tokens [{found}], not [{expected}]");
    }
    let found = tokens(node, &pod("2"), "kube-public")?;
    ensure!(found.is_empty(), "a pod of another namespace has the tokens [{found}]");
    Ok(())
}

/// The API server takes a moment to load a new policy.
pub(super) fn await_policy(node: &Node) -> Result<()> {
    wait::until("the admission policy is in force", || {
        let found = tokens(node, &Pod::guaranteed("pod", "2").holding(NVME, 1), "default")?;
        ensure!(found == "main=2", "a pod gets the tokens [{found}]");
        Ok(())
    })
}

/// What each of the pod's containers would ask for, if it were created.
fn tokens(node: &Node, pod: &Pod, namespace: &str) -> Result<String> {
    let spec = &node.dry_run(&pod.manifest(), namespace)?["spec"];
    let containers =
        ["initContainers", "containers"].into_iter().filter_map(|list| spec[list].as_array()).flatten();
    let asked = |container: &Value| {
        Some(format!(
            "{}={}",
            container["name"].as_str()?,
            container["resources"]["limits"][TOKENS].as_str()?
        ))
    };
    Ok(containers.filter_map(asked).collect::<Vec<_>>().join(" "))
}
