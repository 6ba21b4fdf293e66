//! The JSON form of the status, which the daemon makes and the text is drawn from. Scripts depend on it.

use berth_topology::{CpuSet, NodeSet};
use serde::{Deserialize, Serialize};

use super::{InClass, Layout, Policies, Room};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    pub(crate) version: String,
    pub(crate) mode: Mode,
    /// It observes because `berth release` told it to.
    pub(crate) released: bool,
    pub(crate) synchronized: bool,
    pub(crate) settings_valid: bool,
    /// They are not valid because the file has gone.
    #[serde(default)]
    pub(crate) settings_missing: bool,
    #[serde(default)]
    pub(crate) strict: Strict,
    pub(crate) conflicts: Vec<String>,
    pub(crate) policies: Policies,
    pub(crate) reserved_cpus: CpuSet,
    /// The isolated CPUs that are only for the classes which ask for them.
    #[serde(default)]
    pub(crate) kept_cpus: CpuSet,
    /// This and `numa_nodes` are unknown while berth only observes, since the kubelet may be giving out CPUs.
    pub(crate) shared_pool: Option<CpuSet>,
    pub(crate) numa_nodes: Option<Vec<Room>>,
    pub(crate) pods: Vec<Pod>,
    pub(crate) waiting: Vec<Waiter>,
    pub(crate) devices: Option<Vec<Device>>,
    pub(crate) devices_unavailable: Option<String>,
    #[serde(default)]
    pub(crate) claimed_devices: Vec<ClaimedDevice>,
    /// It serves tokens.
    #[serde(default)]
    pub(crate) steering: bool,
    pub(crate) cpi: Option<Vec<Cpi>>,
    pub(crate) cpi_unavailable: Option<String>,
    /// Those that are running.
    #[serde(default)]
    pub(crate) exclusive_containers: Vec<ExclusiveContainer>,
    /// What cannot be undone, or made to last.
    #[serde(default)]
    pub(crate) isolation_problems: Vec<String>,
    pub(crate) machine: Layout,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Mode {
    Enforce,
    Observe,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Strict {
    pub(crate) enabled: bool,
    /// The gate is installed and has its rules.
    pub(crate) reboot_covered: bool,
    pub(crate) gate_running: bool,
    /// Why either of those is false, although strict mode is on.
    pub(crate) problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pod {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) containers: Vec<Container>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Container {
    pub(crate) name: String,
    /// Null on the shared pool.
    pub(crate) cpus: Option<CpuSet>,
    /// Null if its memory comes from anywhere.
    pub(crate) mems: Option<NodeSet>,
    #[serde(flatten)]
    pub(crate) in_class: InClass,
}

/// Names a container of a pod.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Who {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) container: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Waiter {
    #[serde(flatten)]
    pub(crate) who: Who,
    pub(crate) reason: String,
    /// It was refused a start or a resize. Otherwise it runs, unpinned.
    pub(crate) refused: bool,
    /// Of its pod in the queue, from 1. Null if the pod is not waiting for room that can come.
    pub(crate) position: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Device {
    pub(crate) resource: String,
    pub(crate) id: String,
    /// Null if its locality is unknown.
    pub(crate) nodes: Option<NodeSet>,
    pub(crate) held_by: Vec<Who>,
}

/// A DRA device, once for each pod that uses it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClaimedDevice {
    pub(crate) driver: String,
    pub(crate) pool: String,
    pub(crate) device: String,
    /// In its pod's namespace.
    pub(crate) claim: String,
    /// Null if its locality is unknown.
    pub(crate) nodes: Option<NodeSet>,
    pub(crate) held_by: Vec<Who>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Cpi {
    #[serde(flatten)]
    pub(crate) who: Who,
    pub(crate) cpi: f64,
}

/// How quiet a container's exclusive CPUs are.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ExclusiveContainer {
    #[serde(flatten)]
    pub(crate) who: Who,
    /// With any idle siblings.
    pub(crate) cpus: CpuSet,
    /// The parts that are on for it.
    pub(crate) isolation: Vec<IsolationPart>,
    /// Those that are routed to its CPUs although `interrupts` is on, each with its handlers.
    pub(crate) unmovable_irqs: Vec<String>,
    /// Null until it has been measured.
    pub(crate) noise: Option<Noise>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct IsolationPart {
    pub(crate) part: String,
    pub(crate) in_force: bool,
    /// Why it is not.
    pub(crate) reason: Option<String>,
}

/// Totals over the `seconds` for which a container has been measured. What is unavailable is null.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Noise {
    pub(crate) seconds: f64,
    pub(crate) interrupts: Option<u64>,
    pub(crate) others_seconds: Option<f64>,
}
