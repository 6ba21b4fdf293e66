//! Pods and containers as the runtime shows them.

use std::collections::BTreeMap;

use berth_managers::{
    CgroupPath, CgroupSettings, ContainerId, ContainerName, ContainerSpec, PodName, PodUid, Qos, Requests,
    Role, SandboxId,
};

/// A pod as the runtime shows it.
#[derive(Clone, Debug)]
pub struct Sandbox {
    /// Changes when the sandbox is recreated.
    pub id: SandboxId,
    /// The pod's UID.
    pub uid: PodUid,
    /// The pod's name.
    pub name: PodName,
    /// The pod's class.
    pub qos: Qos,
    /// The pod comes from the kubelet's own files, so the pod watch never shows it.
    pub is_static: bool,
    /// The pod's cgroup.
    pub cgroup: CgroupPath,
    /// The QoS cgroups: the parents of all Burstable and of all BestEffort pods.
    pub tiers: [CgroupPath; 2],
    /// The most that the pod's containers use at one time.
    pub totals: Requests,
}

/// One run of a container, as the runtime shows it.
#[derive(Clone, Debug)]
pub struct Container {
    /// New for each run.
    pub id: ContainerId,
    /// The same for each run.
    pub name: ContainerName,
    /// The cgroup, which exists from just before its start.
    pub cgroup: Option<CgroupPath>,
    /// The requests. The runtime has only limits for memory, which are the requests in a Guaranteed pod.
    pub figures: Requests,
    /// What the runtime has stored for it, and applies again at every update.
    pub settings: CgroupSettings,
}

/// A sandbox with its containers, from the runtime's list of all that exist.
#[derive(Clone, Debug)]
pub struct Listed {
    /// The sandbox may have stopped; the list does not say.
    pub sandbox: Sandbox,
    /// Containers that are running or paused.
    pub running: Vec<Container>,
    /// Containers that were created and have not started.
    pub created: Vec<Container>,
}

/// What the kubelet asks to change about a container. What is zero or absent stays as it is.
#[derive(Clone, Debug, Default)]
pub struct Change {
    /// The new requests.
    pub figures: Requests,
    /// The new settings.
    pub settings: CgroupSettings,
}

impl Container {
    /// The container as far as it is known without its pod's manifest. The runtime does not tell roles apart,
    /// and an app container's grant is the one that nothing else may overlap.
    pub(crate) fn guessed_spec(&self) -> ContainerSpec {
        ContainerSpec {
            name: self.name.clone(),
            role: Role::App,
            cpu: self.figures.cpu,
            memory: self.figures.memory.clone(),
            devices: BTreeMap::new(),
        }
    }
}
