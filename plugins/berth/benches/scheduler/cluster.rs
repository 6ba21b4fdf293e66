//! A cluster of 128-CPU nodes that pinned pods have mostly filled.

use anyhow::Result;
use berth_managers::{
    Allocator, ContainerSpec, CpuOption, CpuPolicy, Ledger, MemoryKind, MemoryPolicy, MilliCpu, Policy,
    Report, ReportedPod, Request, Reservation, Role, Standing, TopologyPolicy,
};
use berth_topology::{Machine, Shape};
use serde_json::{Value, json};

pub(crate) const SIZES: [u64; 10] = [2, 2, 2, 4, 4, 8, 8, 12, 16, 24];

/// The API server's objects, as JSON.
#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) names: Vec<String>,
    pub(crate) reports: Vec<String>,
    pub(crate) pods: Vec<String>,
}

impl Cluster {
    pub(crate) fn new(nodes: usize) -> Result<Self> {
        let (mut cluster, mut random) = (Self::default(), fastrand::Rng::with_seed(1));
        (0..nodes).try_for_each(|number| cluster.add_node(number, &mut random)).map(|()| cluster)
    }

    /// Pods are added until between 60% and 100% of its CPUs have been asked for.
    fn add_node(&mut self, number: usize, random: &mut fastrand::Rng) -> Result<()> {
        // As on real machines, no two have quite the same memory.
        let node_memory = (128 << 30) + number as u64 * 4096;
        let shape = Shape {
            sockets: 2,
            nodes_per_socket: 2,
            caches_per_node: 2,
            cores_per_cache: 8,
            threads_per_core: 2,
            node_memory,
            ..Shape::default()
        };
        let policy = Policy {
            cpu: CpuPolicy::Static {
                reserved: Reservation::Count(2),
                options: [CpuOption::FullCores].into(),
            },
            memory: MemoryPolicy::Static { reserved: [].into() },
            topology: TopologyPolicy::SingleNode,
            ..Policy::default()
        };
        let mut report = Report::new(Machine::uniform(shape)?, policy);
        let (allocator, mut ledger) =
            (Allocator::new(report.machine.clone(), &report.policy)?, Ledger::default());
        let name = format!("ip-10-0-{}-{}.eu-central-1.compute.internal", number / 256, number % 256);
        let (mut asked, limit) = (0, random.u64(76..=126));
        while asked < limit {
            let cpus = SIZES[random.usize(..SIZES.len())];
            asked += cpus;
            let mut pod = pod(&format!("{number}-{asked}"), cpus, cpus << 11);
            let uid = pod["metadata"]["uid"].as_str().unwrap_or_default().into();
            let (cpu, memory) = (MilliCpu(cpus * 1000), [(MemoryKind::Ordinary, cpus << 31)].into());
            let containers =
                [ContainerSpec { name: "main".into(), role: Role::App, cpu, memory, devices: [].into() }];
            let Ok(allocation) = allocator.extend(&ledger, &Request::new(&uid, &containers)) else {
                continue;
            };
            ledger.insert(uid.clone(), allocation.clone());
            report.pods.push(ReportedPod::new(uid, Standing::Bound, allocation));
            pod["spec"]["nodeName"] = name.as_str().into();
            self.pods.push(pod.to_string());
        }
        let metadata = json!({"name": name, "resourceVersion": "1"});
        self.reports
            .push(json!({"metadata": metadata, "spec": berth_scheduler::encode(&report)}).to_string());
        self.names.push(name);
        Ok(())
    }
}

/// Its UID is as long as a real one.
pub(crate) fn pod(name: &str, cpus: u64, mib: u64) -> Value {
    let limits = json!({"cpu": cpus.to_string(), "memory": format!("{mib}Mi")});
    let containers = json!([{"name": "main", "resources": {"limits": limits, "requests": limits}}]);
    json!({"metadata": {"namespace": "default", "name": name, "uid": format!("{name:0>36}")}, "spec": {"containers": containers}})
}
