//! Every running container's place by the kernel's account, and an audit of berth's books against it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, ensure};
use berth_topology::{CpuSet, NodeSet};
use serde_json::Value;

use crate::berth::Berth;
use crate::node::Node;
use crate::wait;
use crate::workload::Container;

pub(super) const CPUS: &str = "cpuset.cpus.effective";
pub(super) const MEMS: &str = "cpuset.mems.effective";
const QUOTA: &str = "cpu.max";
/// Where crun keeps a container's processes. Its files come before its scope's in the order of the paths.
const SUBGROUP: &str = "/container";
const ROOT: &str = "/sys/fs/cgroup/kubepods.slice";

/// One look at the node.
pub(crate) struct Census {
    /// By `POD/CONTAINER`.
    seats: BTreeMap<String, Seat>,
    /// The three files above, of every cgroup under [`ROOT`], by path.
    files: BTreeMap<String, String>,
    state: Value,
}

/// A running container.
pub(crate) struct Seat {
    pod: String,
    is_test_pod: bool,
    status: Value,
    pub(super) cgroup: String,
    /// How many CPUs its pod's spec entitles it to have to itself.
    due: Option<usize>,
    pub(crate) cpus: CpuSet,
    pub(crate) mems: NodeSet,
}

impl Census {
    /// Fails while the API server lists a container as running that has no cgroup.
    pub(crate) fn take(node: &Node) -> Result<Self> {
        let pods = node.get(&["pods", "--all-namespaces", "--field-selector=status.phase=Running"])?;
        let files = node.ssh(&format!("grep -r . {ROOT} --include={{{CPUS},{MEMS},{QUOTA}}}"))?;
        Self::parse(&pods, &files, &Berth(node).state()?)
    }

    /// Waits for a look that passes the audit and `check`.
    pub(crate) fn await_sound(node: &Node, check: impl Fn(&Self) -> Result<()>) -> Result<Self> {
        wait::until("every container is in its place and on berth's books", || {
            let census = Self::take(node)?;
            check(&census).and_then(|()| census.audit()).with_context(|| format!("found:\n{census}"))?;
            Ok(census)
        })
    }

    /// No CPU is owned twice and none is leaked.
    pub(crate) fn audit(&self) -> Result<()> {
        let mut pool: CpuSet = self.file(ROOT, CPUS)?.parse()?;
        for (name, seat) in self.pinned() {
            ensure!(seat.due == Some(seat.cpus.len()), "{name} has the wrong number of CPUs");
            ensure!(seat.cpus.is_subset(&pool), "{name} has a CPU that another container owns");
            pool -= &seat.cpus;
            let pod_cgroup = seat.cgroup.rsplit_once('/').unwrap_or_default().0;
            let subgroup = format!("{}{SUBGROUP}", seat.cgroup);
            let subgroup = self.file(&subgroup, QUOTA).ok().map(|_| subgroup.as_str());
            for cgroup in [&seat.cgroup, pod_cgroup].into_iter().chain(subgroup) {
                let quota = self.file(cgroup, QUOTA)?;
                ensure!(quota.starts_with("max "), "{name} is under the quota {quota} of {cgroup}");
            }
        }
        for (name, seat) in self.seats.iter().filter(|(_, seat)| seat.due.is_none()) {
            ensure!(seat.cpus == pool, "{name} is not on the shared pool, {pool}");
        }
        self.audit_books()
    }

    /// The containers of the test pods, which leaves out berth's own.
    pub(crate) fn seats(&self) -> impl Iterator<Item = (&String, &Seat)> {
        self.seats.iter().filter(|(_, seat)| seat.is_test_pod)
    }

    pub(crate) fn seat(&self, name: &str) -> Result<&Seat> {
        self.seats.get(name).with_context(|| format!("{name} is not running"))
    }

    pub(crate) fn expect_running(&self, names: &[&str]) -> Result<()> {
        let running: BTreeSet<_> = self.seats().map(|(name, _)| name.as_str()).collect();
        ensure!(running == names.iter().copied().collect(), "exactly {names:?} should be running");
        Ok(())
    }

    /// These are the same containers as `earlier`, on the same memory nodes and exclusive CPUs.
    pub(crate) fn expect_unchanged(&self, earlier: &Self, names: &[&str]) -> Result<()> {
        for name in names {
            let (then, now) = (earlier.seat(name)?, self.seat(name)?);
            let has_moved = then.mems != now.mems || (then.is_pinned() && then.cpus != now.cpus);
            ensure!(now.is_run_of(then) && !has_moved, "{name} was {then}, and now is {now}");
        }
        Ok(())
    }

    pub(crate) fn expect_enforcing(&self, expected: bool) -> Result<()> {
        ensure!(self.state["enforcing"] == expected, "the state file should have enforcing: {expected}");
        Ok(())
    }

    /// No pod's or QoS class's cgroup keeps its containers from any of these CPUs.
    pub(crate) fn expect_parents_on(&self, cpus: &str) -> Result<()> {
        let suffix = format!(".slice/{CPUS}");
        let others: Vec<_> =
            self.files.iter().filter(|&(path, value)| path.ends_with(&suffix) && value != cpus).collect();
        ensure!(others.is_empty(), "these parent cgroups are not on CPUs {cpus}: {others:#?}");
        Ok(())
    }

    /// The CPUs that the state file gives to a pod's containers.
    pub(crate) fn booked_for(state: &str, pod: &str) -> Result<CpuSet> {
        let state = parse_state(state)?;
        let entries = list(&state["pods"]).filter(|entry| entry["name"] == pod);
        let grants = entries.flat_map(|entry| list(&entry["containers"]));
        Ok(grants.map(granted).collect::<Result<Vec<_>>>()?.iter().collect())
    }

    fn audit_books(&self) -> Result<()> {
        let mut booked = BTreeMap::new();
        for entry in list(&self.state["pods"]) {
            let pod = text(&entry["name"])?;
            let seats: Vec<_> = self.seats.values().filter(|seat| seat.pod == pod).collect();
            ensure!(!seats.is_empty(), "the state file has {pod}, which is not running");
            let in_use: CpuSet =
                seats.iter().filter(|seat| seat.is_pinned()).map(|seat| &seat.cpus).collect();
            for grant in list(&entry["containers"]) {
                let (name, cpus) = (format!("{pod}/{}", text(&grant["name"])?), granted(grant)?);
                // A finished init container may stay listed, on CPUs that its successors have taken over.
                ensure!(
                    cpus.is_subset(&in_use),
                    "the state file gives {name} CPUs that its pod does not use"
                );
                if self.seats.contains_key(&name) && !cpus.is_empty() {
                    booked.insert(name, cpus);
                }
            }
        }
        for (name, seat) in self.pinned() {
            ensure!(booked.remove(name).as_ref() == Some(&seat.cpus), "the state file is wrong about {name}");
        }
        ensure!(booked.is_empty(), "the state file gives CPUs to shared containers: {booked:?}");
        Ok(())
    }

    fn pinned(&self) -> impl Iterator<Item = (&String, &Seat)> {
        self.seats.iter().filter(|(_, seat)| seat.is_pinned())
    }

    fn file(&self, cgroup: &str, name: &str) -> Result<&str> {
        let path = format!("{cgroup}/{name}");
        self.files.get(&path).map(String::as_str).with_context(|| format!("there is no {path}"))
    }

    fn parse(pods: &Value, files: &str, state: &str) -> Result<Self> {
        let files = files.lines().filter_map(|line| line.rsplit_once(':'));
        let files = files.map(|(path, value)| (path.to_owned(), value.to_owned())).collect();
        let mut census = Self { seats: BTreeMap::new(), files, state: parse_state(state)? };
        for pod in list(&pods["items"]) {
            let statuses = &pod["status"];
            let statuses =
                list(&statuses["initContainerStatuses"]).chain(list(&statuses["containerStatuses"]));
            for status in statuses.filter(|status| status["state"]["running"].is_object()) {
                let name = format!("{}/{}", text(&pod["metadata"]["name"])?, text(&status["name"])?);
                let seat = census.find(pod, status).with_context(|| format!("cannot find {name}"))?;
                census.seats.insert(name, seat);
            }
        }
        Ok(census)
    }

    fn find(&self, pod: &Value, status: &Value) -> Result<Seat> {
        let id = text(&status["containerID"])?.rsplit('/').next().unwrap_or_default();
        let path = self.files.keys().find(|path| path.contains(id));
        let (cgroup, _) = path.and_then(|path| path.rsplit_once('/')).context("it has no cgroup")?;
        Ok(Seat {
            pod: text(&pod["metadata"]["name"])?.to_owned(),
            is_test_pod: pod["metadata"]["namespace"] == "default",
            status: status.clone(),
            cgroup: cgroup.trim_end_matches(SUBGROUP).to_owned(),
            due: cpus_due(pod, &status["name"]),
            cpus: self.file(cgroup, CPUS)?.parse()?,
            mems: self.file(cgroup, MEMS)?.parse()?,
        })
    }
}

impl Seat {
    pub(crate) fn container<'a>(&self, node: &'a Node) -> Result<Container<'a>> {
        Container::from_status(node, &self.pod, &self.status)
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.due.is_some()
    }

    pub(super) fn is_run_of(&self, other: &Self) -> bool {
        self.status["containerID"] == other.status["containerID"]
    }
}

impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.seats.iter().try_for_each(|(name, seat)| writeln!(f, "  {name}: {seat}"))?;
        writeln!(f, "  state: {}", self.state)
    }
}

impl fmt::Display for Seat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.status["containerID"].as_str().unwrap_or_default();
        let due = self.due.map_or("shared".to_owned(), |count| format!("due {count}"));
        write!(f, "{id:.25} ({due}) on CPUs {} and memory nodes {}", self.cpus, self.mems)
    }
}

fn cpus_due(pod: &Value, container: &Value) -> Option<usize> {
    let spec = &pod["spec"];
    if pod["status"]["qosClass"] != "Guaranteed" || spec["resources"].is_object() {
        return None;
    }
    let mut containers = list(&spec["initContainers"]).chain(list(&spec["containers"]));
    // The API server writes a whole number of CPUs with no suffix.
    containers.find(|own| own["name"] == *container)?["resources"]["limits"]["cpu"].as_str()?.parse().ok()
}

fn parse_state(file: &str) -> Result<Value> {
    let mut document: Value =
        serde_json::from_str(file).with_context(|| format!("cannot parse the state file: {file}"))?;
    document.get_mut("state").map(Value::take).with_context(|| format!("the state file is {file}"))
}

fn granted(grant: &Value) -> Result<CpuSet> {
    Ok(grant["cpus"].as_str().map(str::parse).transpose()?.unwrap_or_default())
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("expected a string, not {value}"))
}

#[cfg(test)]
mod tests;
