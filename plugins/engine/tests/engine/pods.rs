//! Pods and machines for the tests.

use berth_engine::Sandbox;
use berth_managers::{
    CgroupSettings, ContainerName, ContainerSpec, MemoryKind, MilliCpu, PodName, PodSpec, PodUid, Qos,
    Requests, Role,
};
use berth_topology::{CpuSet, Machine, Shape};

/// A Guaranteed pod. Containers are named `init…`, `side…` or otherwise for their role, and ask for 1 GiB.
pub(crate) fn pod(name: &str, containers: &[(&str, u64)]) -> PodSpec {
    let container = |&(name, milli): &(&str, u64)| ContainerSpec {
        name: name.into(),
        role: match name.get(..4) {
            Some("init") => Role::Init,
            Some("side") => Role::Sidecar,
            _ => Role::App,
        },
        cpu: MilliCpu(milli),
        memory: [(MemoryKind::Ordinary, 1 << 30)].into(),
        devices: [].into(),
    };
    PodSpec {
        uid: name.into(),
        name: PodName { namespace: "default".into(), name: name.into() },
        qos: Qos::Guaranteed,
        containers: containers.iter().map(container).collect(),
        pod_level_resources: false,
        node_critical: false,
    }
}

pub(crate) fn burstable(name: &str) -> PodSpec {
    PodSpec { qos: Qos::Burstable, ..pod(name, &[("app", 1000)]) }
}

/// The sandbox of a pod, which is a static one if its name says so.
pub(crate) fn sandbox(pod: &PodSpec) -> Sandbox {
    let peak = |amount: &dyn Fn(&ContainerSpec) -> u64| {
        let (mut lasting, mut peak) = (0, 0);
        for container in &pod.containers {
            peak = peak.max(lasting + amount(container));
            lasting += if container.role == Role::Init { 0 } else { amount(container) };
        }
        peak
    };
    let tier = if pod.qos == Qos::Guaranteed { "/pods" } else { "/pods/burstable" };
    Sandbox {
        id: pod.uid.as_str().into(),
        uid: pod.uid.clone(),
        name: pod.name.clone(),
        qos: pod.qos,
        is_static: pod.name.name.starts_with("static"),
        cgroup: format!("{tier}/{}", pod.uid).as_str().into(),
        tiers: ["/pods/burstable".into(), "/pods/besteffort".into()],
        totals: Requests {
            cpu: MilliCpu(peak(&|container| container.cpu.0)),
            memory: [(MemoryKind::Ordinary, peak(&|container| container.memory[&MemoryKind::Ordinary]))]
                .into(),
        },
    }
}

pub(crate) fn machine(sockets: u16, threads_per_core: u16) -> Machine {
    let shape = Shape {
        sockets,
        nodes_per_socket: 1,
        caches_per_node: 1,
        cores_per_cache: 4,
        threads_per_core,
        node_memory: 8 << 30,
        node_hugepages: [(1 << 30, 2)].into(),
    };
    Machine::uniform(shape).unwrap()
}

/// An entry of the kubelet's state files.
pub(crate) fn placement(
    uid: &PodUid,
    name: &str,
    cpus: CpuSet,
) -> ((PodUid, ContainerName), (Requests, CgroupSettings)) {
    let requests = Requests { cpu: MilliCpu(cpus.len() as u64 * 1000), ..Requests::default() };
    ((uid.clone(), name.into()), (requests, CgroupSettings::on(cpus)))
}
