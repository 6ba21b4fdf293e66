//! A machine, and containers to put on it.

use std::time::Duration;

use berth_cpi::{Counts, Round, Sample, Target};
use berth_model::{Owner, PodName, PodTraits, Qos};
use berth_topology::{Cache, Core, CpuSet, Machine, NodeId, NumaNode, Parts, Socket};

/// Two nodes of two caches of two cores of two threads, numbered in that order.
pub(crate) fn machine() -> Machine {
    let blocks = |size: u16| {
        (0..16 / size).map(move |id| (id, format!("{}-{}", id * size, (id + 1) * size - 1).parse().unwrap()))
    };
    let node = |(id, cpus): (u16, CpuSet)| NumaNode {
        id: NodeId(id),
        cpus,
        memory: 1 << 30,
        hugepages: [].into(),
        gpu_memory: false,
    };
    Machine::new(Parts {
        sockets: blocks(8).map(|(id, cpus)| Socket { id: id.into(), cpus }).collect(),
        nodes: blocks(8).map(node).collect(),
        caches: blocks(4).map(|(id, cpus)| Cache { id: id.into(), cpus }).collect(),
        cores: blocks(2).map(|(_, cpus)| Core { cpus, kind: 0 }).collect(),
        ..Parts::default()
    })
    .unwrap()
}

/// The one container of a Burstable pod that has a ReplicaSet to itself.
pub(crate) fn target(pod: &str) -> Target {
    let owner = Owner { kind: "ReplicaSet".into(), name: pod.into() };
    Target {
        id: pod.into(),
        name: "main".into(),
        pod: PodName { namespace: "default".into(), name: pod.into() },
        uid: pod.into(),
        cgroup: pod.into(),
        qos: Qos::Burstable,
        traits: Some(PodTraits { owner: Some(owner), ..PodTraits::default() }),
    }
}

/// A sample from CPU 0 and node 0.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a CPI is small and positive")]
pub(crate) fn sample(pod: &str, cpu_use: f64, cpi: Option<f64>) -> Sample {
    let counts =
        cpi.map(|cpi| Counts { core_kind: 0, cycles: (cpi * 1e9) as u64, instructions: 1_000_000_000 });
    Sample {
        target: target(pod),
        cpus: "0".parse().unwrap(),
        mems: "0".parse().unwrap(),
        cpu_use,
        counts: counts.into_iter().collect(),
    }
}

pub(crate) fn round(samples: Vec<Sample>) -> Round {
    Round { at: Duration::ZERO, samples }
}
