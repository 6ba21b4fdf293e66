//! The stored form of the state: JSON with one line for each pod.
//!
//! These types are the format. Changing what they write, other than by adding a field that older readers can do
//! without, needs a new [`FORMAT_VERSION`] and a reader for the old one.

use std::collections::BTreeMap;

use berth_managers::{
    Allocation, Bandwidth, CgroupPath, Charge, ContainerName, Grant, MemoryKind, PodName, PodUid, Role,
};
use berth_topology::{CpuSet, NodeId, NodeSet};
use serde::{Deserialize, Serialize};

use crate::books::Entry;
use crate::{Mode, Throttle};

/// The version of the format that is written, and the newest that can be read.
pub const FORMAT_VERSION: u32 = 1;

/// The state that an earlier run left. The default is that of a first start.
#[derive(Debug, Default)]
pub struct Saved {
    pub(crate) mode: Mode,
    pub(crate) fenced: bool,
    pub(crate) throttles: Vec<Throttle>,
    pub(crate) pods: BTreeMap<PodUid, Entry>,
}

/// Stored state that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// It is not in the format.
    #[error("the state is not in format version {FORMAT_VERSION}")]
    Malformed(#[source] serde_json::Error),
    /// It contradicts itself.
    #[error("the state gives CPUs {0} to more than one pod")]
    HeldTwice(CpuSet),
}

impl Saved {
    /// The throttles that the earlier run did not undo.
    pub fn throttles(&self) -> &[Throttle] {
        &self.throttles
    }

    /// Reads what a [`Storage`](crate::Storage) was given.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let stored: StoredState = serde_json::from_slice(bytes).map_err(DecodeError::Malformed)?;
        let pods: BTreeMap<PodUid, Entry> = stored.pods.into_iter().map(StoredPod::into_entry).collect();
        let mut held = CpuSet::new();
        for cpus in pods.values().map(|entry| entry.allocation.cpus()) {
            if cpus.intersects(&held) {
                return Err(DecodeError::HeldTwice(&cpus & &held));
            }
            held |= &cpus;
        }
        let mode = if stored.enforcing { Mode::Enforce } else { Mode::Observe };
        let throttle =
            |StoredThrottle { cgroup, former, imposed }| Throttle { cgroup, former, imposed, until: None };
        Ok(Self {
            mode,
            fenced: stored.fenced,
            throttles: stored.throttles.into_iter().map(throttle).collect(),
            pods,
        })
    }
}

/// Joins pods from [`encode_pod`] into a whole state.
pub(crate) fn encode<'a>(
    mode: Mode,
    fenced: bool,
    throttles: &[Throttle],
    pods: impl Iterator<Item = &'a str> + Clone,
) -> Vec<u8> {
    let stored = |Throttle { cgroup, former, imposed, .. }| StoredThrottle { cgroup, former, imposed };
    let throttles = json(&throttles.iter().cloned().map(stored).collect::<Vec<_>>());
    let mut text = format!(
        r#"{{"enforcing":{},"fenced":{fenced},"throttles":{throttles},"pods":["#,
        mode == Mode::Enforce
    );
    text.reserve(pods.clone().map(|pod| pod.len() + 2).sum::<usize>() + 3);
    for (index, pod) in pods.enumerate() {
        text.push_str(if index == 0 { "\n" } else { ",\n" });
        text.push_str(pod);
    }
    text.push_str("\n]}");
    text.into_bytes()
}

pub(crate) fn encode_pod(uid: &PodUid, entry: &Entry) -> String {
    let pod = StoredPod {
        namespace: entry.name.namespace.clone(),
        name: entry.name.name.clone(),
        uid: uid.clone(),
        containers: entry.allocation.grants.iter().map(StoredGrant::from).collect(),
        whole: entry.whole,
        lasting: entry.lasting.clone(),
        is_static: entry.is_static,
        cgroup: entry.cgroup.clone(),
    };
    json(&pod)
}

#[expect(clippy::expect_used, reason = "serde_json fails only on map keys that are not strings or numbers")]
fn json(stored: &impl Serialize) -> String {
    serde_json::to_string(stored).expect("what is stored is plain data")
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredState {
    enforcing: bool,
    fenced: bool,
    #[serde(default)]
    throttles: Vec<StoredThrottle>,
    pods: Vec<StoredPod>,
}

#[derive(Serialize, Deserialize)]
struct StoredThrottle {
    cgroup: CgroupPath,
    former: Bandwidth,
    imposed: Bandwidth,
}

#[derive(Serialize, Deserialize)]
struct StoredPod {
    namespace: String,
    name: String,
    uid: PodUid,
    containers: Vec<StoredGrant>,
    whole: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lasting: Vec<ContainerName>,
    #[serde(rename = "static")]
    is_static: bool,
    cgroup: CgroupPath,
}

#[derive(Serialize, Deserialize)]
struct StoredGrant {
    name: ContainerName,
    role: Role,
    #[serde(default, skip_serializing_if = "CpuSet::is_empty")]
    cpus: CpuSet,
    #[serde(default, skip_serializing_if = "NodeSet::is_empty")]
    mems: NodeSet,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    bytes: BTreeMap<MemoryKind, BTreeMap<NodeId, u64>>,
}

impl StoredPod {
    fn into_entry(self) -> (PodUid, Entry) {
        let entry = Entry {
            name: PodName { namespace: self.namespace, name: self.name },
            cgroup: self.cgroup,
            is_static: self.is_static,
            whole: self.whole,
            lasting: self.lasting,
            allocation: Allocation { grants: self.containers.into_iter().map(Grant::from).collect() },
        };
        (self.uid, entry)
    }
}

impl From<&Grant> for StoredGrant {
    fn from(grant: &Grant) -> Self {
        let mut bytes: BTreeMap<MemoryKind, BTreeMap<NodeId, u64>> = BTreeMap::new();
        for charge in &grant.charges {
            bytes.entry(charge.kind).or_default().insert(charge.node, charge.bytes);
        }
        Self {
            name: grant.container.clone(),
            role: grant.role,
            cpus: grant.cpus.clone(),
            mems: grant.mems.clone(),
            bytes,
        }
    }
}

impl From<StoredGrant> for Grant {
    fn from(stored: StoredGrant) -> Self {
        let charges = stored.bytes.into_iter().flat_map(|(kind, nodes)| {
            nodes.into_iter().map(move |(node, bytes)| Charge { node, kind, bytes })
        });
        Self {
            container: stored.name,
            role: stored.role,
            cpus: stored.cpus,
            mems: stored.mems,
            charges: charges.collect(),
        }
    }
}
