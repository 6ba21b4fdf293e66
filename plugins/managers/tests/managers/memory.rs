//! Memory nodes and their groups.

use berth_managers::{
    Allocator, ContainerSpec, MemoryKind, MemoryPolicy, Policy, PolicyError, Role, Scope, TopologyPolicy,
};
use berth_topology::{Machine, NodeId, NumaNode, Parts, Shape};

use crate::node::{GIB, Node, app, irregular, memory_policy, uniform};

#[test]
fn nodes_that_serve_together_serve_others_only_together() {
    let mut node = Node::new(uniform(3, 1, 1, 2), &memory_policy(TopologyPolicy::None));
    assert_eq!(
        [40, 20, 20, 20].map(|gib| node.mems(0, gib)),
        ["0-1", "2", "0-1", "UnexpectedAdmissionError"]
    );
    node.ledger.remove(&"0".into());
    node.ledger.remove(&"2".into());
    assert_eq!(node.mems(0, 20), "0");
}

#[test]
fn a_node_is_never_taken_out_of_its_group() {
    let mut node = Node::new(
        uniform(2, 1, 1, 4),
        &Policy { scope: Scope::Pod, ..memory_policy(TopologyPolicy::BestEffort) },
    );
    assert_eq!(node.mems(0, 40), "0-1");
    // The pod's memory fits nowhere as a whole, so its CPUs alone choose node 1, where the first container's fits.
    let first = ContainerSpec { name: "first".into(), ..app(8, 1) };
    assert!(node.admit(&[first, app(0, 30)]).is_err());
    assert_eq!(node.mems(8, 1), "0-1");
}

#[test]
fn pod_scope_counts_hugepages_that_only_a_sidecar_asks_for() {
    let shape =
        Shape { sockets: 2, cores_per_cache: 4, node_hugepages: [(GIB, 2)].into(), ..Shape::default() };
    let mut node = Node::new(
        Machine::uniform(shape).unwrap(),
        &Policy { scope: Scope::Pod, ..memory_policy(TopologyPolicy::SingleNode) },
    );
    let mut sidecar = ContainerSpec { name: "sidecar".into(), role: Role::Sidecar, ..app(0, 1) };
    sidecar.memory.insert(MemoryKind::Hugepages(GIB), 2 * GIB);
    for expected in ["0", "1"] {
        let pod = node.admit(&[sidecar.clone(), app(1, 1)]).unwrap();
        assert!(pod.grants.iter().all(|grant| grant.mems.to_string() == expected), "{pod:?}");
    }
}

#[test]
fn gpu_memory_is_not_pod_memory_and_other_memory_without_cpus_is() {
    let machine = irregular(&[(0, "0 1", 8), (8, "2 3", 8), (9, "", 16), (250, "", 64)]);
    let mems = |gib| Node::new(machine.clone(), &memory_policy(TopologyPolicy::BestEffort)).mems(0, gib);
    assert_eq!([12, 30, 40].map(mems), ["9", "0,8-9", "UnexpectedAdmissionError"]);
}

#[test]
fn cpus_without_memory_get_it_from_nodes_that_have_some() {
    let machine = irregular(&[(0, "0 1 2", 0), (1, "3 4", 0), (5, "", 8), (6, "", 8)]);
    let mut node = Node::new(machine, &memory_policy(TopologyPolicy::BestEffort));
    assert_eq!([1, 1, 1].map(|cpus| node.mems(cpus, 6)), ["5", "6", "UnexpectedAdmissionError"]);
}

#[test]
fn a_reservation_must_fit_a_node_that_has_memory() {
    let error = |node, gib| {
        let memory =
            MemoryPolicy::Static { reserved: [((NodeId(node), MemoryKind::Ordinary), gib * GIB)].into() };
        Allocator::new(uniform(2, 1, 1, 2), &Policy { memory, ..Policy::default() }).unwrap_err()
    };
    assert_eq!(error(2, 1), PolicyError::ReservedOnUnknownNode(NodeId(2)));
    assert_eq!(
        error(1, 33).to_string(),
        "reservedMemory keeps 33Gi of memory on NUMA node 1, which has 32Gi; reserve less"
    );
}

#[test]
fn a_node_without_memory_is_aligned_with_the_nearest_that_has_some() {
    let full = uniform(2, 2, 1, 2);
    let ids = || full.nodes().iter().map(|node| node.id);
    let parts = Parts {
        sockets: full.sockets().into(),
        nodes: full
            .nodes()
            .iter()
            .map(|node| NumaNode { memory: node.memory * u64::from(node.id.0 % 2 == 0), ..node.clone() })
            .collect(),
        cores: full.cores().into(),
        distances: ids()
            .flat_map(|from| ids().map(move |to| (from, to)))
            .map(|pair| (pair, full.distance(pair.0, pair.1)))
            .collect(),
        ..Parts::default()
    };
    for topology in [TopologyPolicy::BestEffort, TopologyPolicy::Restricted, TopologyPolicy::SingleNode] {
        let mut node = Node::new(Machine::new(parts.clone()).unwrap(), &memory_policy(topology));
        let places = [(); 4].map(|()| {
            let grant = node.admit(&[app(3, 1)]).unwrap().grants.remove(0);
            format!("{} {}", full.nodes_of(&grant.cpus), grant.mems)
        });
        assert_eq!(places, ["0 0", "2 2", "1 0", "3 2"]);
    }
}
