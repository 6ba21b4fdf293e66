//! The cpuset controller, whose rules differ between the versions.

mod nesting;
pub(crate) mod v1;
pub(crate) mod v2;

use berth_model::CgroupSettings;
use berth_topology::{CpuId, CpuSet, Id, IdSet, NodeId};

/// What a cpuset holds a set of: CPUs or memory nodes.
pub(crate) trait Resource: Id + Eq {
    /// The file with the cgroup's own set.
    const OWN: &str;
    /// The files with the set that its tasks get.
    const V1_EFFECTIVE: &str;
    const V2_EFFECTIVE: &str;

    fn stated_in(desired: &CgroupSettings) -> Option<&IdSet<Self>>;

    fn as_cpus(_: &IdSet<Self>) -> Option<&CpuSet> {
        None
    }
}

impl Resource for CpuId {
    const OWN: &str = "cpuset.cpus";
    const V1_EFFECTIVE: &str = "cpuset.effective_cpus";
    const V2_EFFECTIVE: &str = "cpuset.cpus.effective";

    fn stated_in(desired: &CgroupSettings) -> Option<&IdSet<Self>> {
        desired.cpus.as_ref()
    }

    fn as_cpus(set: &CpuSet) -> Option<&CpuSet> {
        Some(set)
    }
}

impl Resource for NodeId {
    const OWN: &str = "cpuset.mems";
    const V1_EFFECTIVE: &str = "cpuset.effective_mems";
    const V2_EFFECTIVE: &str = "cpuset.mems.effective";

    fn stated_in(desired: &CgroupSettings) -> Option<&IdSet<Self>> {
        desired.mems.as_ref()
    }
}
