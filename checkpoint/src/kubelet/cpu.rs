//! `cpu_manager_state`.

use std::collections::BTreeMap;

use berth_topology::CpuSet;
use serde::{Deserialize, Serialize};

use super::checksum::{self, list, map};
use super::limits::Strings;
use super::{ByContainer, StateFile};
use crate::Damage;

/// What the CPU manager has given out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CpuState {
    /// `static` or `none`.
    pub policy_name: String,
    /// The shared pool.
    #[serde(alias = "defaultCPUSet")]
    pub default_cpu_set: CpuSet,
    /// Each container's exclusive CPUs.
    #[serde(default, skip_serializing_if = "CpuEntries::is_empty")]
    pub entries: CpuEntries,
    /// The CPUs of whole pods, by UID. Versions before 3 lack the field.
    #[serde(default, skip_serializing_if = "checksum::has_none")]
    pub pod_entries: Option<BTreeMap<String, PodCpus>>,
}

/// Containers' CPUs, keyed as the file's version has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "`entries` holds something other than CPU lists")]
pub enum CpuEntries {
    /// From version 2 on.
    ByName(ByContainer<CpuSet>),
    /// Version 1, by the runtime's container id.
    ById(BTreeMap<String, CpuSet>),
}

/// The CPUs that a pod's containers divide among themselves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodCpus {
    /// The CPUs.
    pub cpu_set: CpuSet,
}

impl CpuState {
    /// A state of the static policy, in version 2, which every kubelet since 1.18 reads.
    pub fn new(pool: CpuSet, entries: ByContainer<CpuSet>) -> Self {
        Self {
            policy_name: Self::STATIC.to_owned(),
            default_cpu_set: pool,
            entries: CpuEntries::ByName(entries),
            pod_entries: None,
        }
    }

    fn checksum(&self) -> u32 {
        let entries = match &self.entries {
            CpuEntries::ByName(pods) => {
                format!("(map[string]map[string]string){}", map(pods, |pod| map(pod, CpuSet::to_string)))
            }
            CpuEntries::ById(ids) => format!("(map[string]string){}", map(ids, CpuSet::to_string)),
        };
        let mut fields = format!(
            "PolicyName:(string){} DefaultCPUSet:(string){} Entries:{entries}",
            self.policy_name, self.default_cpu_set
        );
        if let Some(pods) = &self.pod_entries {
            fields += &format!(" PodEntries:(state.PodCPUAssignments){}", map(pods, PodCpus::printout));
        }
        checksum::of("CPUManagerCheckpoint", &fields)
    }
}

impl StateFile for CpuState {
    const NAME: &str = "cpu_manager_state";
    const STATIC: &str = "static";

    fn policy_name(&self) -> &str {
        &self.policy_name
    }

    fn decode(bytes: &[u8]) -> Result<Self, Damage> {
        if let Some(state) = checksum::unwrap(bytes, Strings::CpuLists)? {
            return Ok(state);
        }
        let (state, stored): (Self, _) = checksum::unseal(bytes, Strings::CpuLists)?;
        if state.pod_entries.is_some() {
            return checksum::verify(state, stored, Self::checksum, &[]);
        }
        // Files from before there were checksums have 0, which the kubelet does not check.
        if stored == 0 {
            return Ok(state);
        }
        let as_version_3 = |state: &mut Self| state.pod_entries = Some(BTreeMap::new());
        let as_version_1 = |state: &mut Self| {
            state.pod_entries = None;
            if state.entries.is_empty() {
                state.entries = CpuEntries::ById(BTreeMap::new());
            }
        };
        checksum::verify(state, stored, Self::checksum, &[as_version_3, as_version_1])
    }

    fn encode(&self) -> serde_json::Result<Vec<u8>> {
        checksum::seal(self, self.checksum())
    }
}

impl CpuEntries {
    /// Whether no container has CPUs.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::ByName(pods) => pods.is_empty(),
            Self::ById(ids) => ids.is_empty(),
        }
    }
}

impl Default for CpuEntries {
    fn default() -> Self {
        Self::ByName(ByContainer::new())
    }
}

impl PodCpus {
    fn printout(&self) -> String {
        let cpus = list(self.cpu_set.iter().map(|cpu| format!("{cpu}:{{}}")));
        format!("{{CPUSet:(cpuset.CPUSet){{elems:(map[int]struct {{}})map{cpus}}}}}")
    }
}
