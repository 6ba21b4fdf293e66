//! Where berth opens counters and that it closes them, as the guest's kernel sees it.

use anyhow::{Context, Result, ensure};

use super::ALL;
use super::open_log::{OpenLog, Opened};
use crate::berth::Berth;
use crate::metrics::{CPU_USAGE, Metrics, labels_of};
use crate::node::Node;
use crate::pod::Pod;
use crate::wait;
use crate::workload::{Container, Workload};

const CORE: &str = "2-3";
const POOL: &str = "0-1,4-7";

/// One for cycles and one for instructions, or for the software events in their place.
const DESCRIPTORS_PER_CPU: u32 = 2;

pub(super) fn counters_open_on_each_containers_cpus_and_close_with_its_pod(node: &Node) -> Result<()> {
    let berth = Berth(node).container()?;
    let private = Workload::create(node, &Pod::best_effort("private").annotated("berth.dev/cpi", "false"))?;
    let counted = Workload::create(node, &Pod::guaranteed("counted", "2").and("shared", "900m"))?;
    let pinned = counted.started("main")?.container;
    let shared = counted.started("shared")?.container;
    pinned.expect_on(CORE)?;
    shared.await_on(POOL)?;
    private.started("main")?.container.await_on(POOL)?;

    // berth is a container like any other. It began on every CPU, so it shows a cpuset being followed.
    await_descriptors(node, &berth, 2 + 6 + 6).context("while the pods run")?;
    await_opened(node, &[(&pinned, CORE), (&shared, POOL), (&berth, POOL)])?;

    // Several turns have ended by now. Opting out declines the counters and nothing else.
    let metrics = Metrics::scrape(node)?;
    metrics.expect_no_cpi("software_events")?;
    metrics.value(CPU_USAGE, &labels_of("private", "main"))?;

    Workload::delete_all(node)?;
    await_opened(node, &[(&berth, ALL)])?;
    await_descriptors(node, &berth, 8).context("after the pods went")
}

/// Waits until berth holds the descriptors for this many pairs of a container and a CPU, and says so.
fn await_descriptors(node: &Node, berth: &Container, pairs: u32) -> Result<()> {
    let expected = pairs * DESCRIPTORS_PER_CPU;
    Metrics::until(node, &format!("berth holds {expected} perf descriptors"), |metrics| {
        let files =
            berth.in_cgroup(r"read pid <cgroup.procs && find /proc/$pid/fd -type l -printf '%l\n'")?;
        let held = files.lines().filter(|&file| file == "anon_inode:[perf_event]").count();
        ensure!(held == expected as usize, "the kernel lists {held}");
        metrics.expect("berth_cpi_open_descriptors", &[], expected)
    })
    .map(drop)
}

/// Waits until, from now on, events have been opened on all these containers and CPUs, and nowhere else.
fn await_opened(node: &Node, places: &[(&Container, &str)]) -> Result<()> {
    let log = OpenLog::start(node)?;
    let mut expected = Opened::new();
    for (container, cpus) in places {
        let inode = container.in_cgroup("stat --format %i .")?;
        let id = inode.trim_end().parse().with_context(|| format!("{container} has the inode {inode:?}"))?;
        expected.insert(id, cpus.parse()?);
    }
    wait::until("each container has had a turn", || {
        let opened = log.read()?;
        ensure!(
            opened == expected,
            "events were opened on the cgroups and CPUs {opened:?}, not {expected:?}"
        );
        Ok(())
    })
}
