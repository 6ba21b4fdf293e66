//! What the runtime says about pods and containers, and what a plugin may change.

use std::collections::BTreeMap;

/// The container runtime at the other end of the socket.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeInfo {
    /// `containerd` or `cri-o`. Early containerd 2.0 says `v2`.
    pub name: String,
    /// The runtime's own version, not NRI's.
    pub version: String,
}

/// A pod sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    /// The sandbox's id, which changes when the sandbox is recreated.
    pub id: String,
    /// The Kubernetes UID, which does not.
    pub uid: String,
    /// The Kubernetes namespace.
    pub namespace: String,
    /// The Kubernetes name.
    pub name: String,
    /// Only `kubernetes.io/config.source`, which tells a static pod, and a few short ones that begin with
    /// `berth.dev/class`. The others are dropped, since a pod's author could fill the plugin's memory with them.
    pub annotations: BTreeMap<String, String>,
    /// The pod's cgroup, as a path or a systemd slice name.
    pub cgroup_parent: String,
    /// The totals over the pod's containers, without overhead.
    pub resources: Resources,
}

impl Pod {
    /// The kubelet sets this annotation itself, over anything that the pod's author wrote.
    pub(crate) const SOURCE: &str = "kubernetes.io/config.source";

    /// Whether the pod comes from the kubelet's own files, and not from the API server.
    pub fn is_static(&self) -> bool {
        self.annotations.get(Self::SOURCE).is_some_and(|source| source != "api")
    }
}

/// One run of a container. A restart is a new container with the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    /// The runtime's id.
    pub id: String,
    /// The [`Pod::id`] of its sandbox.
    pub pod_id: String,
    /// Its name in the pod's spec.
    pub name: String,
    /// How far it has come.
    pub state: ContainerState,
    /// Its cgroup, as a path or as systemd's `slice:prefix:id`.
    pub cgroups_path: String,
    /// What the runtime has stored, which the cgroup may not match.
    pub resources: Resources,
}

/// Where a container is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ContainerState {
    /// Still being created, or in a state this crate does not know.
    #[default]
    Unknown,
    /// Created and not yet started.
    Created,
    /// Frozen.
    Paused,
    /// Started.
    Running,
    /// Exited.
    Stopped,
}

/// Requests and limits. Runtimes send zero for "not set", which is `None` here.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// The CPU request, at 1024 a CPU, on cgroup v2 as well.
    pub cpu_shares: Option<u64>,
    /// Microseconds of CPU time in each period, or -1 for no limit.
    pub cpu_quota: Option<i64>,
    /// The quota's period in microseconds.
    pub cpu_period: Option<u64>,
    /// The allowed CPUs in the kernel's list syntax. Empty when not set.
    pub cpus: String,
    /// The allowed memory nodes, likewise.
    pub mems: String,
    /// The memory limit in bytes.
    pub memory_limit: Option<i64>,
    /// The limit in bytes for each page size in use, such as `2MB`.
    pub hugepages: Vec<(String, u64)>,
}

/// Changes to one container. `None` leaves a value as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Adjustment {
    /// The allowed CPUs. NRI cannot clear a set: an empty one changes nothing.
    pub cpus: Option<String>,
    /// The allowed memory nodes, likewise.
    pub mems: Option<String>,
    /// The CFS quota; -1 lifts it.
    pub cpu_quota: Option<i64>,
}

/// Changes to a container that already exists.
///
/// A reply may set each field of a container once, or the runtime fails the request.
/// An update that cannot be applied fails nothing and is not reported.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Update {
    /// The [`Container::id`] to change.
    pub container_id: String,
    /// What to change.
    pub adjust: Adjustment,
}

/// The answer to [`Event::Create`](crate::Event::Create).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Created {
    /// Changes to the new container.
    pub adjust: Adjustment,
    /// Changes to others, applied first. Naming the new container here fails its creation.
    pub updates: Vec<Update>,
}

/// A pod's labels. There are none if they take over 16 KiB.
pub type Labels = BTreeMap<String, String>;

/// What a container can be given only at its creation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Additions {
    /// The container's id, to mark it so that a [`Gatekeeper`](crate::Gatekeeper) lets it pass.
    pub mark: Option<String>,
    /// Environment variables, which replace the container's own of the same names.
    pub env: Vec<(String, String)>,
    /// Folders of the host to mount read-only, by their paths in the container.
    pub mounts: BTreeMap<String, String>,
}
