//! From the last release to what `make dist` builds, and back.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::faults::census::Census;
use super::faults::cpuset_poller::CpusetPoller;
use super::{Suite, case};
use crate::berth::Berth;
use crate::chart::Chart;
use crate::cluster::Hardware;
use crate::files;
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::Workload;

pub(super) const SUITE: Suite = Suite {
    name: "upgrade",
    hardware: Hardware::TWO_SOCKETS,
    feature_gates: &[],
    cases: &[case!(upgrade_from_the_release_and_rollback_move_nothing)],
};

fn upgrade_from_the_release_and_rollback_move_nothing(node: &Node) -> Result<()> {
    let folder =
        |name| env::var_os(name).map(PathBuf::from).with_context(|| format!("{name} is not set; use make"));
    let (released, dist, berth) = (folder("BERTH_RELEASED")?, folder("BERTH_DIST")?, Berth(node));
    let settings = json!({
        "reservedSystemCPUs": "0-1",
        "topologyManagerPolicy": "single-numa-node",
        "memoryManagerPolicy": "Static",
        "systemReserved": {"memory": "412Mi"},
        "evictionHard": {"memory.available": "100Mi"},
        "reservedMemory": ([0, 1].map(|node| json!({"numaNode": node, "limits": {"memory": "256Mi"}}))),
    });
    node.import_image(&released.join("image.tar"))?;
    Chart(node)
        .deploy_from(&released.join("chart"), &json!({"image": {"tag": "released"}, "settings": settings}))?;
    let first = berth.container()?;
    let start = |name, cpus, memory| {
        Workload::create(node, &Pod::guaranteed(name, cpus).memory_each(memory))?.started("main")
    };
    start("postgres-0", "2", "256Mi")?.memory_on("0")?.pinned_to("2-3")?;
    start("kafka-0", "2", "192Mi")?.memory_on("1")?.pinned_to("4-5")?;
    Workload::create(node, &Pod::burstable("frontend", "900m").requesting_each("100m"))?.started("main")?;

    let version = env!("CARGO_PKG_VERSION");
    node.import_image(&dist.join(format!("berth-{version}-image-amd64.tar")))?;
    hold_still(node, || {
        Chart(node)
            .deploy_from(&dist.join(format!("berth-{version}.tgz")), &json!({"settings": settings}))?;
        berth.await_successor(&first)
    })
    .context("in the upgrade")?;
    ensure!(berth.exec(&["--help"])?.contains("scheduler"), "this is still the release");
    start("redis-0", "1", "64Mi")?.memory_on("1")?.pinned_to("6")?;
    files::write(&node.folder().join("status.txt"), berth.exec(&["status"])?)?;

    let second = berth.container()?;
    hold_still(node, || Chart(node).roll_back().and_then(|()| berth.await_successor(&second)))
        .context("in the rollback")?;
    ensure!(!berth.exec(&["--help"])?.contains("scheduler"), "this is not the release");
    node.ssh("! ls /var/lib/berth | grep kept >&2")
        .context("the release has set the newer state aside")
        .map(drop)
}

/// No pinned container and not the shared pool may move during `change`, even for a moment.
fn hold_still(node: &Node, change: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = Census::await_sound(node, |_| Ok(()))?;
    CpusetPoller::over_all_cpus(&before).during(node, change)?;
    let names = Vec::from_iter(before.seats().map(|(name, _)| name.as_str()));
    Census::await_sound(node, |_| Ok(()))?.expect_unchanged(&before, &names)
}
