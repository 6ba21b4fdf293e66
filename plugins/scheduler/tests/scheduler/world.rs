//! A cluster, and the API server's and the nodes' parts in it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_cluster::{ClusterPod, RawReport, Update};
use berth_managers::{
    Allocator, ContainerSpec, Ledger, Manifest, MemoryKind, MemoryPolicy, MilliCpu, PodDevices, PodName,
    PodSpec, Policy, Qos, Report, ReportedPod, Role, Standing, TopologyPolicy,
};
use berth_scheduler::{Cluster, Outcome, Scoring, encode};
use berth_topology::{Machine, Shape};
use serde_json::Value;
use serde_json::value::to_raw_value;

pub(crate) const SILENCE: Duration = Duration::from_secs(120);

pub(crate) struct World {
    pub(crate) cluster: Cluster,
    pub(crate) now: Instant,
    versions: u64,
}

/// Two NUMA nodes of 8 CPUs and 8 GiB, of which 2 are hugepages.
pub(crate) fn machine() -> Machine {
    let node_hugepages = [(1 << 30, 2)].into();
    Machine::uniform(Shape {
        sockets: 2,
        cores_per_cache: 4,
        threads_per_core: 2,
        node_memory: 8 << 30,
        node_hugepages,
        ..Shape::default()
    })
    .unwrap()
}

/// A node that has admitted these pods. One CPU of its first NUMA node is reserved.
pub(crate) fn report(pods: &[&ClusterPod]) -> Report {
    let memory = MemoryPolicy::Static { reserved: BTreeMap::new() };
    let mut report =
        Report::new(machine(), Policy { memory, topology: TopologyPolicy::SingleNode, ..Policy::default() });
    let (allocator, mut ledger) = (Allocator::new(machine(), &report.policy).unwrap(), Ledger::default());
    for spec in pods.iter().map(|pod| &pod.manifest.spec) {
        let allocation = allocator.admit(&ledger, spec, &PodDevices::new()).unwrap();
        ledger.insert(spec.uid.clone(), allocation.clone());
        report.pods.push(ReportedPod::new(spec.uid.clone(), Standing::Bound, allocation));
    }
    report
}

pub(crate) fn container(name: &str, cpus: u64) -> ContainerSpec {
    let memory = [(MemoryKind::Ordinary, 1 << 30)].into();
    ContainerSpec {
        name: name.into(),
        role: Role::App,
        cpu: MilliCpu(cpus * 1000),
        memory,
        devices: [].into(),
    }
}

pub(crate) fn pod(name: &str, cpus: u64) -> ClusterPod {
    ClusterPod::new(Manifest::new(PodSpec {
        uid: name.into(),
        name: PodName { namespace: "default".into(), name: name.into() },
        qos: Qos::Guaranteed,
        containers: vec![container("main", cpus)],
        pod_level_resources: false,
        node_critical: false,
    }))
}

pub(crate) fn with(pod: &ClusterPod, change: impl FnOnce(&mut ClusterPod)) -> ClusterPod {
    let mut pod = pod.clone();
    change(&mut pod);
    pod
}

pub(crate) fn on(node: &str, pod: &ClusterPod) -> ClusterPod {
    with(pod, |pod| pod.node = Some(node.into()))
}

impl World {
    pub(crate) fn new(scoring: Scoring) -> Self {
        let mut world = Self::unlisted(scoring);
        world.list(&[]);
        world
    }

    /// The pods have yet to be listed.
    pub(crate) fn unlisted(scoring: Scoring) -> Self {
        let mut world = Self { cluster: Cluster::new(scoring, SILENCE), now: Instant::now(), versions: 0 };
        [Update::ListAsked, Update::ListEnded]
            .into_iter()
            .for_each(|update| drop(world.cluster.on_report(update, world.now)));
        world
    }

    /// The node `a` runs these pods, and has said so.
    pub(crate) fn running(pods: &[&ClusterPod]) -> Self {
        let mut world = Self::new(Scoring::Pack);
        world.run("a", pods);
        world
    }

    pub(crate) fn run(&mut self, node: &str, pods: &[&ClusterPod]) {
        pods.iter().for_each(|pod| self.put(on(node, pod)));
        self.publish(node, &report(pods));
    }

    pub(crate) fn publish(&mut self, node: &str, report: &Report) {
        assert_eq!(self.publish_json(node, &encode(report)), None);
    }

    /// Returns the complaint.
    pub(crate) fn publish_json(&mut self, node: &str, spec: &Value) -> Option<String> {
        self.versions += 1;
        let report = RawReport::new(node.into(), self.versions.to_string(), to_raw_value(spec).ok());
        self.cluster.on_report(Update::Put(report), self.now)
    }

    pub(crate) fn put(&mut self, pod: ClusterPod) {
        self.cluster.on_pod(Update::Put(pod), self.now);
    }

    pub(crate) fn delete(&mut self, pod: ClusterPod) {
        self.cluster.on_pod(Update::Deleted(pod), self.now);
    }

    pub(crate) fn list(&mut self, pods: &[ClusterPod]) {
        self.cluster.on_pod(Update::ListAsked, self.now);
        pods.iter().for_each(|pod| self.put(pod.clone()));
        self.cluster.on_pod(Update::ListEnded, self.now);
    }

    pub(crate) fn pass(&mut self, time: Duration) {
        self.now += time;
        self.cluster.tick(self.now);
    }

    pub(crate) fn passes(&mut self, pod: &ClusterPod, node: &str) -> bool {
        self.cluster.filter(pod.clone(), &[node], self.now).passed == [node]
    }

    /// Whether a pod of this size passes `a`.
    pub(crate) fn has_room_for(&mut self, cpus: u64) -> bool {
        self.passes(&pod("probe", cpus), "a")
    }

    /// Returns the prediction.
    pub(crate) fn bind(&mut self, pod: &ClusterPod, node: &str, outcome: Option<Outcome>) -> String {
        assert!(self.passes(pod, node), "{}", pod.manifest.spec.name);
        let prediction = self.cluster.reserve(&pod.manifest.spec.uid, node, self.now).unwrap();
        outcome
            .into_iter()
            .for_each(|outcome| self.cluster.conclude(&pod.manifest.spec.uid, node, outcome, self.now));
        prediction.to_string()
    }
}
