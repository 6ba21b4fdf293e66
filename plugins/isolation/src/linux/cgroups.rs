//! Finding one's way among the cgroups of v2.

use std::path::PathBuf;

use berth_cgroup::{Hierarchy, Version};
use berth_model::{CgroupPath, Occupancy};
use berth_topology::CpuSet;
use tracing::debug;

use super::Access;
use super::files::{self, FileError};
use crate::kernel::Fault;

pub(super) const EXCLUSIVE: &str = "cpuset.cpus.exclusive";

const CAP_SYS_ADMIN: u64 = 1 << 21;

pub(super) fn directory(cgroups: &Hierarchy, cgroup: &CgroupPath) -> PathBuf {
    cgroups.root().join(cgroup.as_str().trim_start_matches('/'))
}

/// The siblings of `kubepods` and of each cgroup above it. An empty slice counts, since a login may fill it.
pub(super) fn beside(cgroups: &Hierarchy, kubepods: &CgroupPath) -> Result<Vec<CgroupPath>, FileError> {
    let (mut all, mut level) = (Vec::new(), kubepods.as_str());
    while let Some((parent, _)) = level.rsplit_once('/') {
        all.extend(siblings(cgroups, &level.into())?);
        level = parent;
    }
    all.retain(|cgroup| {
        cgroup.as_str().ends_with(".slice") || occupancy(cgroups, cgroup) == Some(Occupancy::Populated)
    });
    Ok(all)
}

pub(super) fn check_partitions(Access { cgroups, proc, .. }: &Access, pod: &CgroupPath) -> Result<(), Fault> {
    let top = pod.as_str().split('/').find(|name| !name.is_empty()).unwrap_or_default();
    let capabilities = |status: &str| {
        u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("CapEff:"))?.trim(), 16).ok()
    };
    let reason = if cgroups.version() == Version::V1 {
        "cgroup v1 has no partitions; boot the node with cgroup v2"
    } else if !cgroups.root().join(top).join(EXCLUSIVE).exists() {
        "this kernel has no cpuset.cpus.exclusive; a partition needs Linux 6.7 or later"
    } else if files::read(&proc.join("self/status"), capabilities).is_ok_and(|all| all & CAP_SYS_ADMIN == 0) {
        "berth lacks CAP_SYS_ADMIN; set the chart's value isolation.partition to grant it"
    } else {
        return Ok(());
    };
    Err(Fault::Failed(reason.into()))
}

pub(super) fn clear_siblings(
    cgroups: &Hierarchy,
    cgroup: &CgroupPath,
    is_in_the_way: &dyn Fn(&CpuSet) -> bool,
) {
    for sibling in siblings(cgroups, cgroup).unwrap_or_default() {
        let file = directory(cgroups, &sibling).join("cpuset.cpus");
        if files::read_cpus(&file).is_ok_and(|own| !own.is_empty() && is_in_the_way(&own))
            && occupancy(cgroups, &sibling) == Some(Occupancy::Empty)
        {
            // The partition that this is for reports the outcome.
            files::write(&file, "").unwrap_or_else(|error| debug!("{error}"));
        }
    }
}

fn siblings(cgroups: &Hierarchy, cgroup: &CgroupPath) -> Result<Vec<CgroupPath>, FileError> {
    let (parent, own) = cgroup.as_str().rsplit_once('/').unwrap_or_default();
    let others = files::folders(&directory(cgroups, &parent.into()))?.into_iter().filter(|name| name != own);
    Ok(others.map(|name| format!("{parent}/{name}").as_str().into()).collect())
}

fn occupancy(cgroups: &Hierarchy, cgroup: &CgroupPath) -> Option<Occupancy> {
    cgroups.occupancy(cgroup).ok()
}
