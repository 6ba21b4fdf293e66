//! The stored form of the state: JSON with one line for each pod.
//!
//! These types are the format. Changing what they write, other than by adding a field that older readers can do
//! without, needs a new [`FORMAT_VERSION`] and a reader for the old one.

use std::collections::BTreeMap;

use berth_managers::{
    Allocation, Bandwidth, CgroupPath, Charge, ContainerName, Grant, MemoryKind, PodClasses, PodName, PodUid,
    Role,
};
use berth_topology::{CpuSet, NodeId, NodeSet};
use serde::{Deserialize, Serialize};

use super::{Mode, PodState, Throttle};

/// The version of the format that is written, and the newest that can be read.
pub const FORMAT_VERSION: u32 = 1;

/// The state that an earlier run left. The default is that of a first start.
#[derive(Debug, Default)]
pub struct Saved {
    pub(super) mode: Mode,
    pub(super) is_restricted: bool,
    pub(super) throttles: Vec<Throttle>,
    pub(super) pods: BTreeMap<PodUid, PodState>,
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

    /// Reads the bytes of a [`Job::Save`](crate::Job::Save).
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let stored: StoredState = serde_json::from_slice(bytes).map_err(DecodeError::Malformed)?;
        let pods: BTreeMap<PodUid, PodState> = stored.pods.into_iter().map(StoredPod::into_state).collect();
        let mut held = CpuSet::new();
        for cpus in pods.values().map(|state| state.allocation.cpus()) {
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
            is_restricted: stored.fenced,
            throttles: stored.throttles.into_iter().map(throttle).collect(),
            pods,
        })
    }
}

/// Joins pods from [`encode_pod`] into a whole state.
pub(super) fn encode<'a>(
    mode: Mode,
    is_restricted: bool,
    throttles: &[Throttle],
    pods: impl Iterator<Item = &'a str> + Clone,
) -> Vec<u8> {
    let stored = |Throttle { cgroup, former, imposed, .. }| StoredThrottle { cgroup, former, imposed };
    let throttles = json(&throttles.iter().cloned().map(stored).collect::<Vec<_>>());
    let mut text = format!(
        r#"{{"enforcing":{},"fenced":{is_restricted},"throttles":{throttles},"pods":["#,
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

pub(super) fn encode_pod(uid: &PodUid, state: &PodState) -> String {
    let pod = StoredPod {
        namespace: state.name.namespace.clone(),
        name: state.name.name.clone(),
        uid: uid.clone(),
        containers: state.allocation.grants.iter().map(StoredGrant::from).collect(),
        whole: state.fully_admitted,
        lasting: state.long_running.clone(),
        is_static: state.is_static,
        cgroup: state.cgroup.clone(),
        classes: state.classes.clone(),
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
    #[serde(default, skip_serializing_if = "PodClasses::is_empty")]
    classes: PodClasses,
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
    fn into_state(self) -> (PodUid, PodState) {
        let state = PodState {
            name: PodName { namespace: self.namespace, name: self.name },
            cgroup: self.cgroup,
            is_static: self.is_static,
            fully_admitted: self.whole,
            long_running: self.lasting,
            classes: self.classes,
            allocation: Allocation { grants: self.containers.into_iter().map(Grant::from).collect() },
        };
        (self.uid, state)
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
