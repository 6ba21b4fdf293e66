//! GPU jobs that run already when berth is first installed.

use anyhow::{Result, ensure};

use super::{UNALIGNED, deploy, values};
use crate::berth::Berth;
use crate::chart::Chart;
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::{Container, Workload};

/// The guest has no GPU, so this looks for what would take one away: any change to the container's own unit.
pub(super) fn first_install_updates_no_container_with_the_legacy_hook(node: &Node) -> Result<()> {
    Workload::delete_all(node)?;
    Chart(node).uninstall()?;
    node.configure_kubelet(UNALIGNED)?;
    node.ssh("test -e /dev/nvidiactl || mknod /dev/nvidiactl c 195 255")?;
    let job = Pod::guaranteed("job", "2").variable_each("NVIDIA_VISIBLE_DEVICES", "GPU-1f0a".into());
    let (job, other) =
        (Workload::create(node, &job)?, Workload::create(node, &Pod::guaranteed("other", "2"))?);
    let (running, other) = (job.started("main")?.container, other.started("main")?.container);
    let before = [unit(node, &running)?, unit(node, &other)?];

    deploy(node, &values())?;
    wait::until("the job is told why it is not updated", || {
        let events = job.events("Unpinned")?;
        ensure!(events.iter().any(|event| event.to_string().contains("legacy hook")), "it has {events:?}");
        Ok(())
    })?;
    Berth(node).await_pool("0-1,6-7")?;
    other.expect_no_quota()?;
    ensure!(unit(node, &other)? != before[1], "an update does not show in a unit, so this check is blind");
    ensure!(unit(node, &running)? == before[0], "the job's unit has changed from {}", before[0]);
    let updates = Berth(node).metric("berth_runtime_updates_total")?;
    ensure!(updates <= 1.0, "the runtime has had {updates} updates, for one container that may get any");

    let cpus = running.cpus()?.to_string();
    ensure!(["2-3", "4-5"].contains(&cpus.as_str()), "its pod's cgroup leaves the job on CPUs {cpus}");
    job.restart("main")?.pinned_to(&cpus).map(drop)
}

/// With every property that has been set since it was made.
fn unit(node: &Node, container: &Container) -> Result<String> {
    node.ssh(&format!("systemctl cat cri-containerd-{}.scope", container.id))
}
