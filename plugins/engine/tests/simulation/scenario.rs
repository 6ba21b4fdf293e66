//! Machines, policies and pods, drawn at random. They are small, so that pods compete for room.

use berth_managers::{
    Allocator, ContainerSpec, CpuOption, CpuPolicy, MemoryKind, MemoryPolicy, MilliCpu, PodName, PodSpec,
    Policy, Qos, Reservation, Role, Scope, TopologyPolicy,
};
use berth_topology::{CpuSet, Machine, Parts, Shape};
use fastrand::Rng;

const GIB: u64 = 1 << 30;

pub(crate) fn machine(rng: &mut Rng) -> Machine {
    let shape = Shape {
        sockets: rng.u16(1..=2),
        nodes_per_socket: rng.u16(1..=2),
        caches_per_node: rng.u16(1..=2),
        cores_per_cache: rng.u16(3..=4),
        threads_per_core: rng.u16(1..=2),
        node_memory: rng.u64(6..=16) * GIB,
        node_hugepages: [(GIB, 2)].into(),
    };
    Machine::uniform(shape).unwrap()
}

/// What is left of `hardware` with only these CPUs online.
pub(crate) fn narrowed(hardware: &Machine, online: &CpuSet) -> Machine {
    let pairs = hardware.nodes().iter().flat_map(|a| hardware.nodes().iter().map(move |b| (a.id, b.id)));
    let mut parts = Parts {
        sockets: hardware.sockets().to_vec(),
        nodes: hardware.nodes().to_vec(),
        caches: hardware.caches().to_vec(),
        cores: hardware.cores().to_vec(),
        distances: pairs.map(|(a, b)| ((a, b), hardware.distance(a, b))).collect(),
    };
    let narrow = |cpus: &mut CpuSet| {
        *cpus = &*cpus & online;
        !cpus.is_empty()
    };
    parts.sockets.retain_mut(|socket| narrow(&mut socket.cpus));
    parts.nodes.retain_mut(|node| narrow(&mut node.cpus));
    parts.caches.retain_mut(|cache| narrow(&mut cache.cpus));
    parts.cores.retain_mut(|core| narrow(&mut core.cpus));
    Machine::new(parts).unwrap()
}

/// A policy that works on `machine`.
pub(crate) fn policy(rng: &mut Rng, machine: &Machine) -> Policy {
    let draw = || {
        let reserved = if rng.bool() {
            Reservation::Count(rng.usize(1..=2))
        } else {
            Reservation::List(machine.cpus().iter().skip(rng.usize(..3)).take(1).collect())
        };
        let options = CpuOption::ALL.into_iter().filter(|_| rng.u8(..6) == 0).collect();
        Policy {
            cpu: if rng.u8(..12) == 0 { CpuPolicy::None } else { CpuPolicy::Static { reserved, options } },
            memory: if rng.bool() {
                MemoryPolicy::Static { reserved: [].into() }
            } else {
                MemoryPolicy::None
            },
            topology: rng.choice(TopologyPolicy::ALL).unwrap(),
            scope: if rng.bool() { Scope::Pod } else { Scope::Container },
            prefer_closest: rng.bool(),
        }
    };
    std::iter::repeat_with(draw).find(|policy| Allocator::new(machine.clone(), policy).is_ok()).unwrap()
}

pub(crate) fn pod(rng: &mut Rng, uid: &str) -> PodSpec {
    // With the chance of each, in sixths.
    const CONTAINERS: [(&str, Role, u8); 7] = [
        ("side1", Role::Sidecar, 1),
        ("init1", Role::Init, 2),
        ("init2", Role::Init, 1),
        ("side2", Role::Sidecar, 1),
        ("a", Role::App, 6),
        ("b", Role::App, 2),
        ("c", Role::App, 1),
    ];
    let mut containers = Vec::new();
    for (name, role, chance) in CONTAINERS {
        if rng.u8(..6) < chance {
            let mut memory = vec![(MemoryKind::Ordinary, memory(rng))];
            memory.extend((rng.u8(..12) == 0).then_some((MemoryKind::Hugepages(GIB), GIB)));
            let (name, cpu, memory) = (name.into(), cpu(rng), memory.into_iter().collect());
            containers.push(ContainerSpec { name, role, cpu, memory, devices: [].into() });
        }
    }
    let node_critical = rng.u8(..8) == 0;
    PodSpec {
        uid: uid.into(),
        name: PodName {
            namespace: if node_critical { "kube-system" } else { "default" }.into(),
            name: uid.into(),
        },
        qos: if rng.u8(..5) == 0 { Qos::Burstable } else { Qos::Guaranteed },
        containers,
        pod_level_resources: false,
        node_critical,
    }
}

pub(crate) fn cpu(rng: &mut Rng) -> MilliCpu {
    MilliCpu(rng.choice([500, 1500, 1000, 1000, 2000, 2000, 2000, 3000, 4000]).unwrap())
}

pub(crate) fn memory(rng: &mut Rng) -> u64 {
    rng.choice([GIB / 4, GIB / 2, GIB, GIB, 2 * GIB, 5 * GIB]).unwrap()
}
