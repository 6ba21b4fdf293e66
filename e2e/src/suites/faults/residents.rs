//! The pods that run through every fault.
//!
//! | Container | Has |
//! |---|---|
//! | `mixed/main` | CPU 1 |
//! | `pinned/main` | CPUs 4-5, although 2-3 is free, so anything that placed it afresh would move it |
//! | `mixed/helper`, `shared/main` | the pool, through a cpuset of their own and through a parent's |
//!
//! That leaves the cores 2-3 and 6-7 for a case's own pods, and the scheduler room for just over 4 CPUs.

use anyhow::{Context, Result, ensure};

use super::census::Census;
use super::cpuset_poller::CpusetPoller;
use crate::node::Node;
use crate::pod::Pod;
use crate::workload::{Container, Workload};

/// The shared pool while only the residents run.
pub(super) const POOL: &str = "0,2-3,6-7";
/// The pod whose container is on [`PINNED_CPUS`].
pub(super) const PINNED_POD: (&str, &str) = ("Pod", "pinned");
pub(super) const PINNED_CPUS: &str = "4-5";

const CONTAINERS: [&str; 4] = ["mixed/main", "mixed/helper", "pinned/main", "shared/main"];
const OTHER_PODS: &str = "--field-selector=metadata.name!=mixed,metadata.name!=pinned,metadata.name!=shared";

pub(super) struct Residents<'a> {
    node: &'a Node,
    before: Census,
    pub(super) pinned: Container<'a>,
    pub(super) shared: Container<'a>,
}

impl<'a> Residents<'a> {
    /// Finds them in their places, after starting them if an earlier case has not left them running.
    pub(super) fn settle(node: &'a Node) -> Result<Self> {
        if node.kubectl(&["get", "pod", "pinned", "--ignore-not-found"])?.is_empty() {
            move_in(node).context("cannot start the residents")?;
        }
        let before = await_alone(node).context("before the fault")?;
        let pinned = before.seat("pinned/main")?.container(node)?;
        let shared = before.seat("shared/main")?.container(node)?;
        Ok(Self { node, before, pinned, shared })
    }

    /// Runs `fault`, during which not even the shared pool may change.
    pub(super) fn hold_still(&self, fault: impl FnOnce() -> Result<()>) -> Result<()> {
        CpusetPoller::over_all_cpus(&self.before).during(self.node, fault)
    }

    /// The end of a case. The node is sound with the case's own pods and once they have been deleted,
    /// and the residents are the containers that they were, on the CPUs that they had.
    pub(super) fn expect_undisturbed(self) -> Result<()> {
        let mut after = Census::await_sound(self.node, |_| Ok(())).context("after the fault")?;
        if after.expect_running(&CONTAINERS).is_err() {
            self.node.kubectl(&["delete", "pods", OTHER_PODS, "--timeout=2m"])?;
            after = await_alone(self.node).context("after the case's pods were deleted")?;
        }
        after.expect_unchanged(&self.before, &CONTAINERS)
    }

    /// The end of a case in which every container was replaced, and must be where it was.
    pub(super) fn expect_restored(self) -> Result<()> {
        let after = await_alone(self.node)?;
        for name in CONTAINERS {
            ensure!(!after.seat(name)?.is_run_of(self.before.seat(name)?), "{name} was not replaced");
        }
        Ok(())
    }
}

fn move_in(node: &Node) -> Result<()> {
    // It holds 2-3 until `pinned` has been placed.
    let placeholder = Workload::create(node, &Pod::guaranteed("placeholder", "2"))?;
    placeholder.started("main")?.pinned_to("2-3")?;

    let pinned = Workload::create(node, &Pod::guaranteed("pinned", "2"))?;
    let mixed = Workload::create(node, &Pod::guaranteed("mixed", "1").and("helper", "500m"))?;
    Workload::create(node, &Pod::burstable("shared", "900m").requesting_each("100m"))?;
    pinned.started("main")?.container.await_on(PINNED_CPUS)?;
    mixed.started("helper")?;
    placeholder.delete()
}

fn await_alone(node: &Node) -> Result<Census> {
    let census = Census::await_sound(node, |census| census.expect_running(&CONTAINERS))?;
    for (name, cpus) in [("mixed/main", "1"), ("pinned/main", PINNED_CPUS), ("shared/main", POOL)] {
        ensure!(census.seat(name)?.cpus == cpus.parse()?, "{name} is not on CPUs {cpus}:\n{census}");
    }
    census.expect_enforcing(true)?;
    Ok(census)
}
