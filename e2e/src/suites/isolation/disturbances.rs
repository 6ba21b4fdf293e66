//! Others who change the same settings, and a machine that changes under them.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_topology::CpuSet;

use super::machine::{Cleared, Machine, mask, unmovable_irqs};
use super::{Scene, values};
use crate::berth::Berth;
use crate::cgroups::Version;
use crate::cluster::Hardware;
use crate::node::Node;
use crate::wait;
use crate::workload::Workload;

/// irqbalance moves IRQs at the look after the one at which it takes in a ban.
const NEXT_LOOK: Duration = Duration::from_secs(13);

pub(super) fn reload_new_irq_and_drift_leave_it_quiet(node: &Node) -> Result<()> {
    let mut scene = Scene::set(node, &values(node))?;
    let drive =
        |verb| node.ssh(&format!("echo {} >/sys/bus/pci/drivers/nvme/{verb}", Hardware::drive_address(0)));
    drive("unbind")?;
    scene.start("2-3")?;
    // Frozen, berth cannot hide the damage by repairing it.
    Berth(node).frozen(|| {
        node.ssh("systemctl daemon-reload")?;
        drive("bind")?;
        node.until("the drive is back", || node.ssh("test $(ls /sys/block | grep -c nvme) = 2").map(drop))?;
        scene.unmovable = unmovable_irqs(node)?;
        Machine::read(node)?.expect_cleared(&Cleared::fully(node, "2-3")?, &scene.unmovable)
    })?;

    // The admin sets a mask of their own, and a tuning daemon sets the rest back.
    let (irq, former) =
        scene.before.irqs().find(|(irq, _)| !scene.unmovable.contains(irq)).context("no IRQ can be moved")?;
    let file = format!("/proc/irq/{irq}/smp_affinity_list");
    node.ssh(&format!("echo 3,6 >{file}; echo ff | tee /proc/irq/default_smp_affinity /sys/devices/virtual/workqueue/cpumask"))?;
    node.ssh("echo 0 >/sys/devices/system/cpu/cpu2/power/pm_qos_resume_latency_us")?;
    if node.cgroups().version == Version::V2 {
        node.ssh("systemctl set-property --runtime system.slice AllowedCPUs=0-7; echo >/sys/fs/cgroup/kubepods*/cpuset.cpus.exclusive")?;
    }
    scene.await_cleared("2-3")?;
    let has = |cpus| node.ssh(&format!("grep -x {cpus} {file}")).map(drop);
    has("6").context("the admin's mask is lost")?;
    Workload::delete_all(node)?;
    wait::until("the admin's mask is back", || has("3,6"))?;
    node.ssh(&format!("echo {former} >{file}"))?;
    scene.end()
}

pub(super) fn irqbalance_obeys_through_a_restart(node: &Node) -> Result<()> {
    let scene = Scene::set(node, &values(node))?;
    node.ssh("echo IRQBALANCE_BANNED_CPULIST=7 >/etc/default/irqbalance && systemctl start irqbalance")?;
    let outcome = beside_irqbalance(node, &scene);
    node.ssh("systemctl stop irqbalance")?;
    // It leaves the IRQs where it has put them.
    let movable = scene.before.irqs().filter(|(irq, _)| !scene.unmovable.contains(irq));
    node.ssh(&String::from_iter(
        movable.map(|(irq, cpus)| format!("echo {cpus} >/proc/irq/{irq}/smp_affinity_list;")),
    ))?;
    outcome?;
    scene.end()
}

fn beside_irqbalance(node: &Node, scene: &Scene<'_>) -> Result<()> {
    wait::until("irqbalance has moved IRQs", || {
        ensure!(!Machine::read(node)?.irqs().eq(scene.before.irqs()));
        Ok(())
    })?;
    scene.start("2-3")?;
    let expected = Cleared::fully(node, "2-3")?;
    let check = || Machine::read(node)?.expect_cleared(&expected, &scene.unmovable);
    let mut socket = String::new();
    for is_restarted in [false, true] {
        if is_restarted {
            node.ssh("systemctl restart irqbalance")?;
        }
        let path = wait::until("irqbalance listens", || node.ssh("ls /run/irqbalance/*.sock"))?;
        socket = path.trim().rsplit('/').next().unwrap_or_default().to_owned();
        node.forward_socket(&socket, path.trim())?;
        wait::until("irqbalance has the ban", || {
            check().context(wait::Hopeless)?;
            expect_ban(node, &socket, "2-3,7")
        })?;
        let taken_in = Instant::now();
        while taken_in.elapsed() < NEXT_LOOK {
            check()?;
        }
    }
    Workload::delete_all(node)?;
    wait::until("irqbalance has the admin's ban", || expect_ban(node, &socket, "7"))
}

fn expect_ban(node: &Node, socket: &str, cpus: &str) -> Result<()> {
    let (mut stream, mut answer) = (UnixStream::connect(node.folder().join(socket))?, String::new());
    stream.write_all(b"setup")?;
    stream.read_to_string(&mut answer)?;
    let ban = mask(answer.rsplit(' ').next().unwrap_or_default())?;
    ensure!(ban == cpus.parse::<CpuSet>()?, "it bans CPUs {ban}");
    Ok(())
}

pub(super) fn cpus_that_go_offline_return_as_they_were(node: &Node) -> Result<()> {
    let scene = Scene::set(node, &values(node))?;
    let container = scene.start("2-3")?;
    let switch = |online: u8| {
        node.ssh(&format!("cd /sys/devices/system/cpu && echo {online} | tee cpu3/online cpu7/online"))
    };
    let gone = Berth(node).logs_after("are offline", || switch(0).map(drop)).and_then(|_| {
        container.await_on("2")?;
        super::await_status(node, "the rest is quiet", |status| {
            let parts = status["exclusiveContainers"][0]["isolation"].as_array().cloned().unwrap_or_default();
            let most = if node.cgroups().version == Version::V2 { 4 } else { 3 };
            parts.iter().filter(|part| part["inForce"] == true).count() == most
        })
    });
    switch(1)?;
    gone?;
    container.await_on("2-3")?;
    Berth(node).await_pool("0-1,4-7")?;
    scene.await_cleared("2-3")?;
    scene.end()
}
