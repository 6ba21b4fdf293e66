//! Pods that hold devices, while everything around them restarts.

use anyhow::{Context, Result};

use super::access::{Access, Held, expect_drive};
use super::{ALL, Drive, FUSE, NVME, await_resources};
use crate::berth::Berth;
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::{Container, Workload};

const POOL: &str = "0-3,6-7";

pub(super) fn assignments_and_access_outlast_restarts_and_pool_changes(node: &Node) -> Result<()> {
    await_resources(node)?;
    let shared = Pod::burstable("shared", "900m").holding(NVME, 1).holding(FUSE, 1);
    let shared = Workload::create(node, &shared)?.started("main")?.sharing(ALL, 90_000)?;
    let expect_shared = |pool| {
        shared.await_on(pool)?;
        Access::of(node, &shared)?.opens_only(&[Held::Drive(Drive::ON_0), Held::Fuse]).map(drop)
    };

    // Node 0's CPUs stay free, so anything that forgot this pod's drive would move it there.
    let pod = Workload::create(node, &Pod::guaranteed("pinned", "2").holding(NVME, 1))?;
    let pinned = pod.started("main")?.memory_on("1")?.pinned_to("4-5")?;
    let expect_both = |pinned: &Container| {
        pinned.expect_on("4-5")?;
        pinned.expect_memory_on("1")?;
        expect_drive(node, pinned, Drive::ON_1)?;
        expect_shared(POOL)
    };
    expect_both(&pinned).context("after the pool shrank")?;

    Berth(node).crash(|| Ok(()))?;
    await_resources(node).and_then(|()| expect_both(&pinned)).context("after berth was killed")?;

    node.restart_kubelet()?;
    await_resources(node).and_then(|()| expect_both(&pinned)).context("after the kubelet restarted")?;

    // This comes last. A starting kubelet 1.34 can take a dead run of a container for the current
    // one, and then fails its pod because no plugin has registered yet.
    let restarted = pod.restart("main")?.memory_on("1")?.pinned_to("4-5")?;
    expect_drive(node, &restarted, Drive::ON_1).context("after the container restarted")?;

    pod.delete()?;
    expect_shared(ALL).context("after the pool grew")
}
