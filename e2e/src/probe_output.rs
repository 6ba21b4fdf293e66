//! What a container's first command saw, as `workload/probe` prints it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use berth_topology::{CpuSet, NodeSet};

/// One look at the node from inside a container.
pub(crate) struct ProbeOutput {
    /// The command's own `Cpus_allowed_list`.
    pub(crate) cpus: CpuSet,
    /// Its `Mems_allowed_list`.
    pub(crate) mems: NodeSet,
    /// By path within a hierarchy.
    cgroups: BTreeMap<String, Cgroup>,
}

#[derive(Debug, Default)]
pub(crate) struct Cgroup {
    /// Its effective cpuset.
    pub(crate) cpus: Option<CpuSet>,
    pub(crate) quota: Option<Quota>,
    pub(crate) populated: bool,
}

/// A CFS quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quota {
    Unlimited,
    Micros(u32),
}

impl Quota {
    /// Reads `cpu.max`, or v1's `cpu.cfs_quota_us`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.split_whitespace().next()? {
            "max" | "-1" => Some(Self::Unlimited),
            micros => micros.parse().ok().map(Self::Micros),
        }
    }
}

impl ProbeOutput {
    /// Fails on output that the probe has not finished.
    pub(crate) fn parse(output: &str) -> Result<Self> {
        let lines = output.strip_suffix("end\n").with_context(|| format!("unfinished probe: {output:?}"))?;
        let (mut cpus, mut mems) = (None, None);
        let mut cgroups = BTreeMap::<String, Cgroup>::new();
        for line in lines.lines() {
            let unknown = || format!("the probe printed {line:?}");
            let (path, value) = line.split_once(':').with_context(unknown)?;
            let (folder, file) = path.rsplit_once('/').with_context(unknown)?;
            if let Some(list) = value.strip_prefix("Cpus_allowed_list:") {
                cpus = Some(list.trim().parse().with_context(unknown)?);
                continue;
            }
            if let Some(list) = value.strip_prefix("Mems_allowed_list:") {
                mems = Some(list.trim().parse().with_context(unknown)?);
                continue;
            }
            // On v1 the probe reaches the other hierarchies from the cpuset one.
            let folder = folder.trim_start_matches("../cpu/").trim_start_matches("../pids/");
            let cgroup = cgroups.entry(folder.to_owned()).or_default();
            match file {
                "cpuset.cpus.effective" | "cpuset.effective_cpus" => {
                    cgroup.cpus = Some(value.parse().with_context(unknown)?)
                }
                "cpu.max" | "cpu.cfs_quota_us" => {
                    cgroup.quota = Some(Quota::parse(value).with_context(unknown)?)
                }
                "cgroup.events" => cgroup.populated = value == "populated 1",
                "pids.current" => cgroup.populated = value != "0",
                _ => bail!(unknown()),
            }
        }
        Ok(Self {
            cpus: cpus.context("the probe printed no Cpus_allowed_list")?,
            mems: mems.context("the probe printed no Mems_allowed_list")?,
            cgroups,
        })
    }

    /// The cgroup of the container with this runtime id, if it had one then.
    pub(crate) fn container(&self, id: &str) -> Option<&Cgroup> {
        self.cgroups.get(self.path_of(id)?)
    }

    /// The cgroup of that container's pod.
    pub(crate) fn pod_of(&self, id: &str) -> Option<&Cgroup> {
        self.cgroups.get(self.path_of(id)?.rsplit_once('/')?.0)
    }

    fn path_of(&self, id: &str) -> Option<&str> {
        self.cgroups.keys().map(String::as_str).find(|path| path.contains(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "/proc/self/status:Cpus_allowed_list:\t2-3
/proc/self/status:Mems_allowed_list:\t1
kubepods-pod1.slice/cpuset.cpus.effective:0-7
kubepods-pod1.slice/cpu.max:200000 100000
kubepods-pod1.slice/cri-containerd-abc123.scope/cpuset.cpus.effective:2-3
kubepods-pod1.slice/cri-containerd-abc123.scope/cpu.max:max 100000
kubepods-pod1.slice/cri-containerd-abc123.scope/cgroup.events:populated 1
end
";

    #[test]
    fn tells_a_container_from_its_pod() {
        let probe = ProbeOutput::parse(OUTPUT).unwrap();
        let container = probe.container("abc123").unwrap();

        assert_eq!(probe.cpus.to_string(), "2-3");
        assert_eq!(probe.mems.to_string(), "1");
        assert_eq!(container.cpus.as_ref(), Some(&probe.cpus));
        assert_eq!(container.quota, Some(Quota::Unlimited));
        assert!(container.populated);
        assert_eq!(probe.pod_of("abc123").unwrap().quota, Some(Quota::Micros(200_000)));
        assert!(probe.container("def456").is_none());
    }

    #[test]
    fn joins_the_hierarchies_of_cgroup_v1() {
        let output = "/proc/self/status:Cpus_allowed_list:\t2-3
/proc/self/status:Mems_allowed_list:\t0-1
../cpu/kubepods/pod1/cpu.cfs_quota_us:200000
kubepods/pod1/abc123/cpuset.effective_cpus:2-3
../cpu/kubepods/pod1/abc123/cpu.cfs_quota_us:-1
../pids/kubepods/pod1/abc123/pids.current:1
kubepods/pod1/def456/cpuset.effective_cpus:0-7
../pids/kubepods/pod1/def456/pids.current:0
end
";
        let probe = ProbeOutput::parse(output).unwrap();
        let container = probe.container("abc123").unwrap();

        assert_eq!(container.cpus.as_ref(), Some(&probe.cpus));
        assert_eq!(container.quota, Some(Quota::Unlimited));
        assert!(container.populated);
        assert_eq!(probe.pod_of("abc123").unwrap().quota, Some(Quota::Micros(200_000)));
        assert!(!probe.container("def456").unwrap().populated);
    }

    #[test]
    fn half_written_output_is_not_taken_for_a_node_without_neighbours() {
        assert!(ProbeOutput::parse(OUTPUT.trim_end_matches("end\n")).is_err());
    }
}
