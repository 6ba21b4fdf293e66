//! What a pod asks of the node, reduced to the fields that placement needs.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{MemoryKind, MilliCpu};

/// A pod as its manifest describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodSpec {
    /// The key of the pod's allocation.
    pub uid: PodUid,
    /// For people; a name can come back with a new UID.
    pub name: PodName,
    /// Only Guaranteed pods are pinned.
    pub qos: Qos,
    /// Init containers and sidecars in their declared order, then app containers.
    pub containers: Vec<ContainerSpec>,
    /// The pod sets `spec.resources`. The kubelet admits such a pod and does not pin it.
    pub pod_level_resources: bool,
    /// The pod has the `system-node-critical` priority.
    pub node_critical: bool,
}

impl PodSpec {
    /// Whether the managers place this pod's containers at all.
    pub fn is_pinnable(&self) -> bool {
        self.qos == Qos::Guaranteed && !self.pod_level_resources
    }

    /// Whether it can take CPUs, memory or devices from a particular NUMA node.
    pub fn needs_room(&self) -> bool {
        self.is_pinnable() || self.containers.iter().any(|container| !container.devices.is_empty())
    }
}

/// What a pod's manifest says beyond its requests, for measuring it and for deciding what may be done to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodTraits {
    /// The controller that would replace it.
    pub owner: Option<Owner>,
    /// It has the priority of `system-cluster-critical` or above.
    pub is_critical: bool,
    /// It has asked not to have counters opened on it.
    pub declines_counters: bool,
}

/// A pod's controller, in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    /// Such as `ReplicaSet`.
    pub kind: String,
    /// Its name.
    pub name: String,
}

/// One container's requests, after defaulting from its limits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerSpec {
    /// Unique within the pod.
    pub name: ContainerName,
    /// When the container runs, relative to the others.
    pub role: Role,
    /// The CPU request.
    pub cpu: MilliCpu,
    /// Bytes of memory and of each hugepage size. No entry is zero.
    pub memory: BTreeMap<MemoryKind, u64>,
    /// How many it asks for of each extended resource. No entry is zero.
    pub devices: BTreeMap<ResourceName, usize>,
}

/// Requests without a name: a container's as far as its cgroup values reveal them, or a pod's totals.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    /// The CPU request.
    pub cpu: MilliCpu,
    /// Bytes of memory and of each hugepage size. No entry is zero.
    pub memory: BTreeMap<MemoryKind, u64>,
}

/// A container's part in its pod's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Runs to its end before later containers start, so they can reuse what it held.
    Init,
    /// An init container with `restartPolicy: Always`, which runs for the pod's life.
    Sidecar,
    /// An ordinary container.
    App,
}

/// A pod's quality-of-service class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qos {
    /// Every container has CPU and memory limits, and requests equal to them.
    Guaranteed,
    /// Some CPU or memory is asked for, but the pod is not Guaranteed.
    Burstable,
    /// No CPU or memory is asked for.
    BestEffort,
}

/// A pod's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PodName {
    /// The namespace.
    pub namespace: String,
    /// The name within it.
    pub name: String,
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace.escape_debug(), self.name.escape_debug())
    }
}

/// Declares a cheaply cloned string type. It displays with control characters escaped, because the text
/// comes from pods and goes to logs and terminals.
macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The text as it was given.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.escape_debug().fmt(f)
            }
        }
    };
}

text_type! {
    /// A pod's UID, which outlives its sandboxes and containers.
    PodUid
}

text_type! {
    /// A container's name in its pod, which outlives its restarts.
    ContainerName
}

text_type! {
    /// The runtime's id for one run of a container.
    ContainerId
}

text_type! {
    /// The runtime's id for one sandbox of a pod.
    SandboxId
}

text_type! {
    /// The name of an extended resource, such as `example.com/gpu`.
    ResourceName
}

text_type! {
    /// A device plugin's name for one unit of its resource.
    DeviceId
}

text_type! {
    /// A cgroup's directory below the root of the hierarchy, such as `/kubepods.slice/kubepods-burstable.slice`.
    /// A parent sorts before its children.
    CgroupPath
}
