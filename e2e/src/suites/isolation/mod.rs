//! Isolation. Each case installs the chart itself, since the settings decide what berth's pod is granted.

mod absences;
mod containers;
mod disturbances;
mod machine;
mod trace;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use self::machine::{Cleared, Machine};
use super::{Suite, case};
use crate::berth::Berth;
use crate::cgroups::Version;
use crate::chart::Chart;
use crate::cluster::Hardware;
use crate::node::Node;
use crate::pod::{Pod, STARTS};
use crate::wait;
use crate::workload::{Container, Workload};

pub(super) const SUITE: Suite = Suite {
    name: "isolation",
    hardware: Hardware { has_drives: true, ..Hardware::TWO_SOCKETS },
    feature_gates: &[],
    cases: &[
        case!(trace::no_program_and_no_movable_irq_is_left),
        case!(containers::successor_restart_and_resize_are_quiet),
        case!(disturbances::irqbalance_obeys_through_a_restart),
        case!(disturbances::reload_new_irq_and_drift_leave_it_quiet),
        case!(disturbances::cpus_that_go_offline_return_as_they_were),
        case!(absences::killed_berth_leaves_it_quiet_and_its_successor_undoes_it),
        case!(absences::handback_undoes_it),
        case!(absences::reboot_makes_it_quiet_again),
        case!(absences::turning_off_release_and_uninstall_undo_it_under_a_running_pod),
        case!(containers::each_part_works_alone_from_the_first_command),
        case!(containers::missing_part_is_named_and_stops_only_who_requires_it),
    ],
};

const ALL: &str = "0-7";

/// The node as a case has found it.
struct Scene<'a> {
    node: &'a Node,
    before: Machine,
    unmovable: BTreeSet<u32>,
}

impl<'a> Scene<'a> {
    /// Leaves berth ready on these values, alone on the node, and with nothing isolated.
    fn set(node: &'a Node, values: &Value) -> Result<Self> {
        Workload::delete_all(node)?;
        node.ssh(&format!("rm -f {STARTS}/*"))?;
        deploy(node, values)?;
        wait::until("nothing is isolated", || node.ssh("! ls /var/lib/berth | grep isolation- >&2"))?;
        Berth(node).await_pool(ALL)?;
        Ok(Self { node, before: Machine::read(node)?, unmovable: machine::unmovable_irqs(node)? })
    }

    /// Starts a pod of two CPUs, which must be these, and quiet at its first command.
    fn start(&self, cpus: &str) -> Result<Container<'a>> {
        let container =
            Workload::create(self.node, &recorded("quiet", "2"))?.started("main")?.pinned_to(cpus)?;
        self.expect_starts(&[cpus]).map(|()| container)
    }

    fn expect_starts(&self, cpus: &[&str]) -> Result<()> {
        let starts = Machine::at_starts(self.node)?;
        ensure!(starts.len() == cpus.len(), "{} containers have started", starts.len());
        let expect = |(machine, cpus): (&Machine, &&str)| {
            machine.expect_cleared(&Cleared::fully(self.node, cpus)?, &self.unmovable)
        };
        starts.iter().zip(cpus).try_for_each(expect)
    }

    fn await_cleared(&self, cpus: &str) -> Result<()> {
        wait::until(&format!("CPUs [{cpus}] are quiet, and no others"), || {
            Machine::read(self.node)?.expect_cleared(&Cleared::fully(self.node, cpus)?, &self.unmovable)
        })
    }

    fn end(self) -> Result<()> {
        Workload::delete_all(self.node)?;
        self.before.await_again(self.node)
    }
}

/// Every part is on for the node.
fn values(node: &Node) -> Value {
    let isolation =
        json!({"hostProcesses": true, "interrupts": true, "partition": "isolated", "maxWakeLatency": "10us"});
    json!({
        "settings": {"reservedSystemCPUs": "0-1", "isolation": isolation},
        "isolation": {"hostPID": node.cgroups().version == Version::V1},
    })
}

/// Returns once a berth is ready that was started on these values.
fn deploy(node: &Node, values: &Value) -> Result<()> {
    let (chart, berth) = (Chart(node), Berth(node));
    let deployed = chart.values()?;
    if deployed.as_ref() != Some(values) {
        chart.deploy(values)?;
        if deployed.is_some() {
            berth.kubectl(&["delete", "pods", "--all", "--timeout=2m"])?;
        }
        berth.kubectl(&["rollout", "status", "daemonset/berth", "--timeout=2m"])?;
    }
    await_status(node, "berth enforces", |status| {
        status["mode"] == "enforce" && status["synchronized"] == true
    })
}

fn await_status(node: &Node, goal: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
    wait::until(goal, || {
        let mut status = Berth(node).json("status")?;
        status["machine"].take();
        ensure!(holds(&status), "the status is {status}");
        Ok(())
    })
}

fn recorded(name: &'static str, cpus: &'static str) -> Pod {
    Pod::guaranteed(name, cpus).recorded().prologue_each(machine::RECORD)
}
