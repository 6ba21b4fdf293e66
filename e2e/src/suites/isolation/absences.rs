//! berth killed, rebooted, turned off and removed.

use anyhow::Result;
use serde_json::json;

use super::machine::{Cleared, Machine};
use super::{ALL, Scene, deploy, recorded, values};
use crate::berth::Berth;
use crate::cgroups::Version;
use crate::chart::Chart;
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::Workload;

pub(super) fn killed_berth_leaves_it_quiet_and_its_successor_undoes_it(node: &Node) -> Result<()> {
    let (scene, berth) = (Scene::set(node, &values(node))?, Berth(node));
    scene.start("2-3")?;
    berth.crash(|| {
        let stray = Workload::create(node, &Pod::guaranteed("stray", "500m"))?.started("main")?;
        stray.expect_cpus(if node.cgroups().version == Version::V2 { "0-1,4-7" } else { ALL })
    })?;
    Machine::read(node)?.expect_cleared(&Cleared::fully(node, "2-3")?, &scene.unmovable)?;
    berth.crash(|| Workload::find(node, "quiet").delete())?;
    scene.end()
}

pub(super) fn reboot_makes_it_quiet_again(node: &Node) -> Result<()> {
    let mut scene = Scene::set(node, &values(node))?;
    let old = scene.start("2-3")?;
    node.reboot("")?;
    scene.unmovable = super::machine::unmovable_irqs(node)?;
    Workload::find(node, "quiet").started_after(&old)?.container.await_on("2-3")?;
    scene.await_cleared("2-3")?;
    // IRQs get their numbers in the order in which drivers load.
    Workload::delete_all(node)?;
    scene.await_cleared("")
}

pub(super) fn turning_off_release_and_uninstall_undo_it_under_a_running_pod(node: &Node) -> Result<()> {
    let (scene, berth) = (Scene::set(node, &values(node))?, Berth(node));
    let pod = Workload::create(node, &recorded("mixed", "2").and("log", "500m"))?;
    let (main, log) = (pod.started("main")?.pinned_to("2-3")?, pod.started("log")?.container);
    let mut off = values(node);
    off["settings"]["isolation"] = json!({});
    deploy(node, &off)?;
    scene.before.await_again(node)?;

    deploy(node, &values(node))?;
    scene.await_cleared("2-3")?;
    berth.exec(&["release"])?;
    Machine::read(node)?.expect_cleared(&Cleared::default(), &scene.unmovable)?;
    log.expect_on(ALL)?;

    berth.crash(|| Ok(()))?;
    scene.await_cleared("2-3")?;
    Chart(node).uninstall()?;
    main.expect_on("2-3")?;
    scene.before.await_again(node)
}

pub(super) fn handback_undoes_it(node: &Node) -> Result<()> {
    let scene = Scene::set(node, &values(node))?;
    let container = scene.start("2-3")?;
    node.without_kubelet(|| {
        Berth(node).exec_without_kubelet("handback")?;
        Machine::read(node)?.expect_cleared(&Cleared::default(), &scene.unmovable)?;
        Berth(node).exec_without_kubelet("takeover").map(drop)
    })?;
    scene.await_cleared("2-3")?;
    container.expect_on("2-3")?;
    scene.end()
}
