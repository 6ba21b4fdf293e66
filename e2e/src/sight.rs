//! What a container's first command saw, as `workload/probe` prints it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use berth_topology::CpuSet;

/// One look at the node from inside a container.
pub(crate) struct Sight {
    /// The command's own `Cpus_allowed_list`.
    pub(crate) allowed: CpuSet,
    /// By path below `kubepods.slice`.
    cgroups: BTreeMap<String, Cgroup>,
}

#[derive(Debug, Default)]
pub(crate) struct Cgroup {
    /// `cpuset.cpus.effective`.
    pub(crate) cpus: Option<CpuSet>,
    /// The first word of `cpu.max`: microseconds, or `max`.
    pub(crate) quota: Option<String>,
    pub(crate) populated: bool,
}

impl Sight {
    /// Fails on output that the probe has not finished.
    pub(crate) fn parse(output: &str) -> Result<Self> {
        let lines = output.strip_suffix("end\n").with_context(|| format!("unfinished probe: {output:?}"))?;
        let mut allowed = None;
        let mut cgroups = BTreeMap::<String, Cgroup>::new();
        for line in lines.lines() {
            let unknown = || format!("the probe printed {line:?}");
            let (path, value) = line.split_once(':').with_context(unknown)?;
            let (folder, file) = path.rsplit_once('/').with_context(unknown)?;
            if let Some(list) = value.strip_prefix("Cpus_allowed_list:") {
                allowed = Some(list.trim().parse().with_context(unknown)?);
                continue;
            }
            let cgroup = cgroups.entry(folder.to_owned()).or_default();
            match file {
                "cpuset.cpus.effective" => cgroup.cpus = Some(value.parse().with_context(unknown)?),
                "cpu.max" => cgroup.quota = value.split(' ').next().map(str::to_owned),
                _ => {
                    ensure!(file == "cgroup.events", unknown());
                    cgroup.populated = value == "populated 1";
                }
            }
        }
        Ok(Self { allowed: allowed.context("the probe printed no Cpus_allowed_list")?, cgroups })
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
kubepods-pod1.slice/cpuset.cpus.effective:0-7
kubepods-pod1.slice/cpu.max:200000 100000
kubepods-pod1.slice/cri-containerd-abc123.scope/cpuset.cpus.effective:2-3
kubepods-pod1.slice/cri-containerd-abc123.scope/cpu.max:max 100000
kubepods-pod1.slice/cri-containerd-abc123.scope/cgroup.events:populated 1
end
";

    #[test]
    fn tells_a_container_from_its_pod() {
        let sight = Sight::parse(OUTPUT).unwrap();
        let container = sight.container("abc123").unwrap();

        assert_eq!(sight.allowed.to_string(), "2-3");
        assert_eq!(container.cpus.as_ref(), Some(&sight.allowed));
        assert_eq!(container.quota.as_deref(), Some("max"));
        assert!(container.populated);
        assert_eq!(sight.pod_of("abc123").unwrap().quota.as_deref(), Some("200000"));
        assert!(sight.container("def456").is_none());
    }

    #[test]
    fn half_written_output_is_not_taken_for_a_node_without_neighbours() {
        assert!(Sight::parse(OUTPUT.trim_end_matches("end\n")).is_err());
    }
}
