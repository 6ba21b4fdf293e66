//! Checks on the moment at which a container ran its first command.

use anyhow::{Context, Result, ensure};
use berth_topology::CpuSet;

use super::Container;
use crate::sight::{Cgroup, Sight};

/// A container, and what its first command saw. The checks return the container for later ones.
pub(crate) struct Started<'a> {
    pub(crate) container: Container<'a>,
    sight: Sight,
}

impl<'a> Started<'a> {
    pub(super) fn new(container: Container<'a>, probe_output: &str) -> Result<Self> {
        Ok(Self { container, sight: Sight::parse(probe_output)? })
    }

    pub(crate) fn cpus(&self) -> &CpuSet {
        &self.sight.allowed
    }

    /// It started on exactly these CPUs, with other pods' containers already off them, and with no
    /// quota on it or its pod.
    pub(crate) fn pinned_to(self, cpus: &str) -> Result<Container<'a>> {
        self.expect_cpus(cpus)?;
        self.expect_alone()?;
        expect_quota(self.own_cgroup()?, "max")
            .with_context(|| format!("{} at its start", self.container))?;
        let pod = self.sight.pod_of(&self.container.id).context("the probe saw no pod cgroup")?;
        expect_quota(pod, "max").with_context(|| format!("the pod of {} at its start", self.container))?;
        Ok(self.container)
    }

    /// It started on exactly these CPUs, and kept the quota that the kubelet gave it.
    pub(crate) fn sharing(self, cpus: &str, quota_us: u32) -> Result<Container<'a>> {
        self.expect_cpus(cpus)?;
        expect_quota(self.own_cgroup()?, &quota_us.to_string())
            .with_context(|| format!("{} at its start", self.container))?;
        Ok(self.container)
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
        self.sight.container(&container.id).filter(|cgroup| cgroup.populated)?.cpus.as_ref()
    }

    fn own_cgroup(&self) -> Result<&Cgroup> {
        self.sight.container(&self.container.id).context("the probe did not see its own cgroup")
    }
}

fn expect_quota(cgroup: &Cgroup, expected: &str) -> Result<()> {
    let quota = cgroup.quota.as_deref().context("the probe saw no cpu.max")?;
    ensure!(quota == expected, "the quota was {quota}, not {expected}");
    Ok(())
}
