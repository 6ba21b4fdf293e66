//! Pinned pods while berth is away, with and without strict mode, and pods that wait for room.
//!
//! Each case installs the chart itself. A start is judged by what the container's first command saw.

mod gate;
mod open;
mod waiting;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Suite, case};
use crate::berth::Berth;
use crate::chart::Chart;
use crate::cluster::Hardware;
use crate::node::Node;
use crate::pod::{Pod, STARTS};
use crate::wait;
use crate::workload::{Container, Workload};

pub(super) const SUITE: Suite = Suite {
    name: "strict",
    hardware: Hardware::TWO_SOCKETS,
    feature_gates: &[],
    cases: &[
        case!(open::restart_without_berth_is_contained_and_told),
        case!(open::reboot_without_berth_is_counted_and_told),
        case!(open::deleted_settings_stay_in_force),
        case!(waiting::stuck_rollout_gets_the_freed_cpus),
        case!(waiting::critical_pod_that_can_never_fit_starts_shared),
        case!(waiting::stranded_pods_are_rescued),
        case!(gate::failed_upgrade_holds_restarted_and_refused_pods),
        case!(gate::ordinary_static_and_critical_pods_pass),
        case!(gate::containerd_restart_launches_the_gate),
        case!(gate::reboot_starts_nothing_unpinned),
        case!(gate::released_node_holds_nothing),
        case!(gate::disarming_lets_pinned_pods_start),
        case!(gate::uninstall_removes_the_gate),
    ],
};

/// The scheduler does not know of this reservation, so it sends pods for which berth has no room.
const RESERVED: &str = "0-3";
const ALL: &str = "0-7";

/// A pod of two exclusive CPUs, whose every start is recorded.
struct Resident<'a> {
    node: &'a Node,
    name: &'static str,
    cpus: &'static str,
    pod: Workload<'a>,
    container: Container<'a>,
}

fn values(is_strict: bool) -> Value {
    json!({"strict": is_strict, "settings": {"reservedSystemCPUs": RESERVED}})
}

/// Leaves berth ready on these values, and alone on the node.
fn install(node: &Node, values: &Value) -> Result<()> {
    Workload::delete_all(node)?;
    node.ssh(&format!("rm -f {STARTS}/*"))?;
    node.kubectl(&["delete", "events", "--all"])?;
    Chart(node).deploy(values)?;
    await_berth(node)?;
    await_status(node, "berth has the values, and nothing is pinned", |status| {
        let strict = &status["strict"];
        [&strict["rebootCovered"], &strict["gateRunning"]] == [&values["strict"]; 2]
            && status["reservedCpus"] == RESERVED
            && status["sharedPool"] == ALL
    })
}

fn await_berth(node: &Node) -> Result<()> {
    Berth(node).kubectl(&["rollout", "status", "daemonset/berth", "--timeout=2m"])?;
    Berth(node).container().map(drop)
}

fn await_status(node: &Node, goal: &str, is_met: impl Fn(&Value) -> bool) -> Result<()> {
    wait::until(goal, || {
        Berth(node).prod_kubelet()?;
        let mut status = Berth(node).json("status")?;
        status["machine"].take();
        ensure!(is_met(&status), "its status is {status}");
        Ok(())
    })
}

/// Upgrades to an image that does not exist, and waits until the old berth has gone.
fn break_berth(node: &Node, is_strict: bool) -> Result<()> {
    let mut values = values(is_strict);
    values["image"] = json!({"tag": "missing", "pullPolicy": "Never"});
    Chart(node).deploy(&values)?;
    wait::until("berth's new pod lacks its image", || {
        let state = &Berth(node).pod()?["status"]["containerStatuses"][0]["state"];
        ensure!(state["waiting"]["reason"] == "ErrImageNeverPull", "its state is {state}");
        Ok(())
    })
}

fn mend_berth(node: &Node) -> Result<()> {
    Chart(node).roll_back()?;
    await_berth(node)
}

/// Waits for an event with this reason on any object, whose message has `phrase`, and returns the object's name.
fn await_event(node: &Node, reason: &str, phrase: &str) -> Result<String> {
    wait::until(&format!("an event {reason} says {phrase:?}"), || {
        let events = &node.get(&["events", &format!("--field-selector=reason={reason}")])?["items"];
        let says = |event: &&Value| event["message"].as_str().is_some_and(|message| message.contains(phrase));
        let found = events.as_array().into_iter().flatten().find(says);
        let name = found.and_then(|event| event["involvedObject"]["name"].as_str());
        name.map(str::to_owned).with_context(|| format!("the events with that reason are {events}"))
    })
}

fn expect_finding(node: &Node, name: &str, result: &str, phrase: &str) -> Result<()> {
    let report = Berth(node).json("doctor")?;
    let check = report["checks"].as_array().into_iter().flatten().find(|check| check["name"] == name);
    let says = |check: &Value| check["detail"].as_str().is_some_and(|detail| detail.contains(phrase));
    ensure!(check.is_some_and(|check| check["result"] == result && says(check)), "the doctor says {check:?}");
    Ok(())
}

/// The CPUs of each start of a recorded pod, oldest first.
fn starts(node: &Node, pod: &str) -> Result<Vec<String>> {
    let lines = node.ssh(&format!("! test -e {STARTS}/{pod} || cut -f2 {STARTS}/{pod}"))?;
    Ok(lines.lines().map(str::to_owned).collect())
}

impl<'a> Resident<'a> {
    /// Two, which take all that berth has to give.
    fn pair(node: &'a Node) -> Result<[Self; 2]> {
        Ok([Self::start(node, "db", "4-5")?, Self::start(node, "dpdk", "6-7")?])
    }

    fn start(node: &'a Node, name: &'static str, cpus: &'static str) -> Result<Self> {
        let pod = Workload::create(node, &Pod::guaranteed(name, "2").recorded())?;
        let container = pod.started("main")?.pinned_to(cpus)?;
        Ok(Self { node, name, cpus, pod, container })
    }

    /// Waits for the next start, which must be in place from the first command.
    fn expect_pinned_again(&mut self) -> Result<()> {
        self.container = self.pod.started_after(&self.container)?.pinned_to(self.cpus)?;
        Ok(())
    }

    /// It has started this often, and each time on its own CPUs.
    fn expect_starts(&self, count: usize) -> Result<()> {
        let starts = starts(self.node, self.name)?;
        ensure!(
            starts == vec![self.cpus; count],
            "{} has started on {starts:?}, not {count} times on {}",
            self.name,
            self.cpus
        );
        Ok(())
    }
}
