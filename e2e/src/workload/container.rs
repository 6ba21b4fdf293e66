//! One run of one container, seen from the node.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use berth_topology::{CpuSet, NodeSet};
use serde_json::Value;

use super::{statuses, text};
use crate::node::Node;
use crate::probe_output::Quota;
use crate::wait;

/// crun keeps a container's processes one cgroup lower.
const INTO_SUBGROUP: &str = "{ cd container 2>/dev/null || true; } &&";

/// A restart makes a new container, so a check that passes also shows that there was none.
pub(crate) struct Container<'a> {
    pub(super) node: &'a Node,
    /// The runtime's id.
    pub(crate) id: String,
    pub(super) pod: String,
    pub(super) name: String,
}

impl<'a> Container<'a> {
    pub(crate) fn from_status(node: &'a Node, pod: &str, status: &Value) -> Result<Self> {
        let name = text(&status["name"])?;
        let id = runtime_id(status).with_context(|| format!("{pod}/{name} has not been created"))?;
        Ok(Self { node, id: id.to_owned(), pod: pod.to_owned(), name })
    }

    /// Every container that the API server knows an id for. Pause containers are not among them.
    pub(crate) fn all(node: &'a Node) -> Result<Vec<Self>> {
        let pods = node.get(&["pods", "--all-namespaces"])?;
        let mut all = Vec::new();
        for pod in pods["items"].as_array().into_iter().flatten() {
            let name = text(&pod["metadata"]["name"])?;
            for status in statuses(pod).filter(|status| runtime_id(status).is_some()) {
                all.push(Self::from_status(node, &name, status)?);
            }
        }
        Ok(all)
    }

    /// Whether an entry of a pod's status is about this run of the container.
    pub(crate) fn is(&self, status: &Value) -> bool {
        runtime_id(status) == Some(&self.id)
    }

    /// Where it may run now. Its cgroup and the affinity of its first process must agree.
    pub(crate) fn cpus(&self) -> Result<CpuSet> {
        let file = self.node.cgroups().effective_cpus();
        let script = format!(
            "{INTO_SUBGROUP} read pid <cgroup.procs && grep Cpus_allowed_list /proc/$pid/status && cat {file}"
        );
        let output = self.in_cgroup(&script)?;
        let [_, allowed, effective] = output.split_whitespace().collect::<Vec<_>>()[..] else {
            bail!("cannot read the CPUs of {self} from {output:?}");
        };
        ensure!(allowed == effective, "{self} is allowed CPUs {allowed} in a cgroup with {effective}");
        Ok(allowed.parse()?)
    }

    pub(crate) fn expect_on(&self, expected: &str) -> Result<()> {
        let cpus = self.cpus()?;
        ensure!(cpus == expected.parse()?, "{self} is on CPUs {cpus}, not {expected}");
        Ok(())
    }

    /// For a change that berth makes in its own time, such as the shared pool growing.
    pub(crate) fn await_on(&self, expected: &str) -> Result<()> {
        wait::until(&format!("{self} is on CPUs {expected}"), || self.expect_on(expected))
    }

    pub(crate) fn expect_memory_on(&self, expected: &str) -> Result<()> {
        let file = self.node.cgroups().effective_mems();
        let nodes: NodeSet = self.in_cgroup(&format!("cat {file}"))?.trim_end().parse()?;
        ensure!(nodes == expected.parse()?, "{self} has its memory on nodes {nodes}, not {expected}");
        Ok(())
    }

    /// Neither it nor its pod has a CFS quota now.
    pub(crate) fn expect_no_quota(&self) -> Result<()> {
        let file = self.node.cgroups().quota();
        let limits =
            self.in_hierarchy("cpu", &format!("cat {file} ../{file} && {INTO_SUBGROUP} cat {file}"))?;
        ensure!(
            limits.lines().all(|line| Quota::parse(line) == Some(Quota::Unlimited)),
            "{self} or its pod has a quota:\n{limits}"
        );
        Ok(())
    }

    /// Signals its first process, from outside, where process 1 has no protection from KILL or STOP.
    pub(crate) fn signal(&self, signal: &str) -> Result<()> {
        self.in_cgroup(&format!("{INTO_SUBGROUP} kill -{signal} $(sort -n cgroup.procs | head -n 1)"))
            .map(drop)
    }

    /// Runs a shell script in a test pod's container, again if it fails: a kubelet that has just
    /// started does not know its pods yet.
    pub(crate) fn exec(&self, script: &str) -> Result<String> {
        wait::until(&format!("{self} runs a command"), || {
            self.node.kubectl(&["exec", &self.pod, "--container", &self.name, "--", "sh", "-c", script])
        })
    }

    /// Runs a shell script as root in the guest, in the folder of its cgroup: on v1, the cpuset one.
    pub(crate) fn in_cgroup(&self, script: &str) -> Result<String> {
        self.in_hierarchy("cpuset", script)
    }

    fn in_hierarchy(&self, controller: &str, script: &str) -> Result<String> {
        let (root, id) = (self.node.cgroups().kubepods(controller), &self.id);
        let script = format!("shopt -s failglob globstar; cd {root}/**/*{id}* && {script}");
        self.node.ssh(&script).with_context(|| format!("cannot reach into the cgroup of {self}"))
    }
}

impl fmt::Display for Container<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}/{}", self.pod, self.name))
    }
}

fn runtime_id(status: &Value) -> Option<&str> {
    Some(status["containerID"].as_str()?.split_once("://")?.1)
}
