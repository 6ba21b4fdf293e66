//! Memory nodes through a pod's life, on two sockets that each have 6 GiB of memory and two 1 GiB pages.

use berth_managers::{MemoryKind, MemoryPolicy, PodSpec, Policy, Scope, TopologyPolicy};
use berth_topology::NodeId;

use crate::node::Node;
use crate::pods::{burstable, machine, pod};

const GIB: u64 = 1 << 30;
const PAGES: MemoryKind = MemoryKind::Hugepages(GIB);

fn node(scope: Scope) -> Node {
    let memory = MemoryPolicy::Static { reserved: [((NodeId(0), MemoryKind::Ordinary), GIB)].into() };
    let policy = Policy { memory, topology: TopologyPolicy::SingleNode, scope, ..Policy::default() };
    let mut node = Node::with(machine(2, 2), policy);
    node.host.devices = Some(Ok([(pod("static-db", &[]).name, [].into())].into()));
    node
}

fn with(mut pod: PodSpec, container: usize, kind: MemoryKind, gib: u64) -> PodSpec {
    pod.containers[container].memory.insert(kind, gib * GIB);
    pod
}

fn charged(node: &Node) -> [u64; 2] {
    [0, 1].map(|id| node.view().ledger().charged(NodeId(id), MemoryKind::Ordinary) / GIB)
}

#[test]
fn every_container_of_a_guaranteed_pod_is_bound_and_no_other() {
    let mut node = node(Scope::Container);
    let (web, db) = (burstable("web"), pod("db", &[("log", 500), ("app", 8000)]));
    node.run(&web).unwrap();
    node.run(&db).unwrap();
    assert_eq!([node.mems(&web, "app"), node.mems(&db, "log"), node.mems(&db, "app")], ["any", "0", "1"]);
    assert_eq!([node.cpus(&db, "log"), node.cpus(&db, "app")], ["0-3,8-11", "4-7,12-15"]);
    node.delete(&db);
    assert_eq!(charged(&node), [0, 0]);
}

#[test]
fn init_memory_is_reused_and_the_rest_returns_with_or_without_a_manifest() {
    for name in ["db", "static-db"] {
        let mut node = node(Scope::Container);
        let db = with(
            with(pod(name, &[("init", 500), ("app", 500)]), 0, MemoryKind::Ordinary, 5),
            1,
            MemoryKind::Ordinary,
            2,
        );
        if name == "db" {
            node.show(&db);
        }
        node.start(&db, "init").unwrap();
        assert_eq!(charged(&node), [5, 0]);
        node.stop(&db, "init");
        node.start(&db, "app").unwrap();
        assert_eq!((node.mems(&db, "app").as_str(), charged(&node)), ("0", [2, 0]));
    }
}

#[test]
fn an_init_container_that_runs_again_uses_its_pods_nodes_at_no_charge() {
    let mut node = node(Scope::Pod);
    let db = pod("db", &[("init", 500), ("app", 8000)]);
    node.run(&db).unwrap();
    node.stop(&db, "app");
    node.stop_sandbox(&db);
    node.start(&db, "init").unwrap();
    assert_eq!((node.mems(&db, "init").as_str(), charged(&node)), ("1", [0, 1]));
}

#[test]
fn bindings_and_charges_survive_a_restart_with_or_without_the_state_file() {
    for lose_state in [false, true] {
        let mut node = node(Scope::Container);
        let db = with(pod("db", &[("log", 500), ("app", 8000)]), 1, PAGES, 2);
        node.run(&db).unwrap();
        let before = node.view().ledger().get(&db.uid).cloned();
        if lose_state {
            node.host.disk.state.take();
        }
        node.restart(Some(&[&db]));
        let after = node.view().ledger().get(&db.uid).unwrap();
        for grant in before.unwrap().grants {
            assert_eq!(after.grant(&grant.container), Some(&grant));
        }
        assert_eq!(node.updates, []);
    }
}

#[test]
fn less_memory_after_a_restart_is_reported_and_moves_nothing() {
    let mut node = node(Scope::Container);
    let db = with(pod("db", &[("app", 2000)]), 0, MemoryKind::Ordinary, 5);
    node.run(&db).unwrap();
    node.policy.memory =
        MemoryPolicy::Static { reserved: [((NodeId(0), MemoryKind::Ordinary), 2 * GIB)].into() };
    node.restart(Some(&[&db]));
    assert_eq!(node.mems(&db, "app"), "0");
    assert!(node.notices().contains("pods hold 1Gi more memory on NUMA node 0"));
}

#[test]
fn without_the_state_file_a_bound_container_that_lacks_its_cpus_is_unpinned_until_there_is_room() {
    let mut node = node(Scope::Container);
    let (db, near, far) =
        (pod("db", &[("app", 500)]), pod("near", &[("app", 6000)]), pod("far", &[("app", 8000)]));
    [&db, &near, &far].into_iter().for_each(|pod| node.run(pod).unwrap());
    node.resize_unseen(&db, "app", 2000);
    node.host.disk.state.take();
    node.restart(Some(&[&db, &near, &far]));
    node.wait(10);
    assert_eq!(node.unpinned(), ["db/app"]);
    assert_eq!((node.mems(&db, "app").as_str(), charged(&node)), ("0", [1, 1]));

    node.delete(&far);
    let cgroup = &node.host.cgroups[node.container(&db, "app").cgroup.as_ref().unwrap()];
    assert_eq!(cgroup.mems, Some("1".parse().unwrap()));
    assert_eq!((node.unpinned().len(), charged(&node)), (0, [1, 1]));
}

#[test]
fn hugepages_that_other_pods_have_mapped_are_not_given_out() {
    let mut node = node(Scope::Container);
    node.host.free_hugepages = [((NodeId(0), PAGES), GIB), ((NodeId(1), PAGES), 2 * GIB)].into();
    let dpdk = with(pod("dpdk", &[("app", 2000)]), 0, PAGES, 2);
    node.run(&dpdk).unwrap();
    assert_eq!([node.mems(&dpdk, "app"), node.cpus(&dpdk, "app")], ["1", "4,12"]);
}

#[test]
fn without_a_manifest_pod_scope_goes_by_the_pods_totals() {
    let mut node = node(Scope::Pod);
    let db = pod("static-db", &[("a", 2000), ("b", 6000)]);
    node.start(&db, "a").unwrap();
    node.start(&db, "b").unwrap();
    assert_eq!([node.cpus(&db, "a"), node.cpus(&db, "b")], ["4,12", "5-7,13-15"]);
    assert_eq!([node.mems(&db, "a"), node.mems(&db, "b")], ["1", "1"]);
}
