//! Checks on the moment at which a container ran its first command.

use anyhow::{Context, Result, ensure};
use berth_topology::CpuSet;

use super::Container;
use crate::probe_output::{Cgroup, ProbeOutput, Quota};

/// A container, and what its first command saw. The checks return the container for later ones.
pub(crate) struct Started<'a> {
    pub(crate) container: Container<'a>,
    probe: ProbeOutput,
}

impl<'a> Started<'a> {
    pub(super) fn new(container: Container<'a>, probe_output: &str) -> Result<Self> {
        Ok(Self { container, probe: ProbeOutput::parse(probe_output)? })
    }

    pub(crate) fn cpus(&self) -> &CpuSet {
        &self.probe.cpus
    }

    /// It started on exactly these CPUs, with other pods' containers already off them, and with no
    /// quota on it or its pod.
    pub(crate) fn pinned_to(self, cpus: &str) -> Result<Container<'a>> {
        self.expect_cpus(cpus)?;
        self.expect_alone()?;
        self.expect_quotas(Quota::Unlimited, Quota::Unlimited)?;
        Ok(self.container)
    }

    /// It started on exactly these CPUs, and kept the quota that the kubelet gave it.
    pub(crate) fn sharing(self, cpus: &str, quota_us: u32) -> Result<Container<'a>> {
        self.expect_cpus(cpus)?;
        self.expect_own_quota(Quota::Micros(quota_us))?;
        Ok(self.container)
    }

    /// It started with its memory bound to exactly these NUMA nodes.
    pub(crate) fn memory_on(self, nodes: &str) -> Result<Self> {
        let (container, allowed) = (&self.container, &self.probe.mems);
        ensure!(
            *allowed == nodes.parse()?,
            "{container} started with memory on nodes {allowed}, not {nodes}"
        );
        Ok(self)
    }

    pub(crate) fn expect_quotas(&self, own: Quota, pod: Quota) -> Result<()> {
        self.expect_own_quota(own)?;
        expect_quota(self.probe.pod_of(&self.container.id), pod)
            .with_context(|| format!("the pod of {} at its start", self.container))
    }

    pub(crate) fn expect_cpus(&self, expected: &str) -> Result<()> {
        let (container, allowed) = (&self.container, self.cpus());
        ensure!(*allowed == expected.parse()?, "{container} started on CPUs {allowed}, not {expected}");
        self.expect_neighbour(container, expected)
    }

    /// `other` was on exactly these CPUs when this container started.
    pub(crate) fn expect_neighbour(&self, other: &Container, expected: &str) -> Result<()> {
        let container = &self.container;
        let cpus =
            self.running_on(other).with_context(|| format!("{container} did not see {other} running"))?;
        ensure!(
            *cpus == expected.parse()?,
            "{other} was on CPUs {cpus}, not {expected}, as {container} started"
        );
        Ok(())
    }

    /// Its own pod is left to [`Self::expect_neighbour`]. The runtime may already be building the
    /// next container, whose cgroup is unconfined for a moment before any of its code runs.
    fn expect_alone(&self) -> Result<()> {
        let container = &self.container;
        let mut neighbours = 0;
        for other in Container::all(container.node)?.iter().filter(|other| other.pod != container.pod) {
            let Some(cpus) = self.running_on(other) else { continue };
            ensure!(!cpus.intersects(self.cpus()), "{other} was still on CPUs {cpus} as {container} started");
            neighbours += 1;
        }
        ensure!(neighbours > 0, "{container} saw no neighbour, not even berth, so the probe is blind");
        Ok(())
    }

    fn running_on(&self, container: &Container) -> Option<&CpuSet> {
        self.probe.container(&container.id).filter(|cgroup| cgroup.populated)?.cpus.as_ref()
    }

    fn expect_own_quota(&self, expected: Quota) -> Result<()> {
        expect_quota(self.probe.container(&self.container.id), expected)
            .with_context(|| format!("{} at its start", self.container))
    }
}

fn expect_quota(cgroup: Option<&Cgroup>, expected: Quota) -> Result<()> {
    let quota = cgroup.and_then(|cgroup| cgroup.quota).context("the probe saw no quota file")?;
    ensure!(quota == expected, "the quota was {quota:?}, not {expected:?}");
    Ok(())
}
