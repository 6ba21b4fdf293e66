//! The cgroup of a wholly exclusive pod has only the pod's CPUs.

use berth_engine::{Command, Nesting};

use crate::node::Node;
use crate::pods::pod;

#[test]
fn a_container_that_restarts_while_berth_is_away_stays_on_its_pods_cpus() {
    for nesting in [Nesting::Intersect, Nesting::Subset] {
        let (mut node, db) = (Node::new(), pod("db", &[("init", 500), ("app", 2000)]));
        node.nesting = nesting;
        node.restart(Some(&[]));
        node.run(&db).unwrap();
        node.stop(&db, "app");
        node.start_unseen(&db, "app", None);
        assert_eq!(node.cpus(&db, "app"), "1,5", "{nesting:?}");
    }
}

#[test]
fn a_pod_whose_shared_container_is_down_keeps_the_pool_for_it() {
    let (mut node, db) = (Node::new(), pod("db", &[("app", 2000), ("log", 100)]));
    node.run(&db).unwrap();
    node.stop(&db, "log");
    assert_eq!(node.pod_cpus(&db), "0-7");
    node.restart(None);
    assert_eq!(node.pod_cpus(&db), "0-7");
}

#[test]
fn without_a_manifest_the_pods_totals_tell_whether_it_is_wholly_exclusive() {
    let mut node = Node::new();
    let (whole, mixed) = (pod("static-a", &[("app", 2000)]), pod("static-b", &[("app", 2000), ("log", 100)]));
    node.start(&whole, "app").unwrap();
    node.start(&mixed, "app").unwrap();
    assert_eq!([node.pod_cpus(&whole), node.pod_cpus(&mixed)], ["1,5", "0,2-4,6-7"]);
}

#[test]
fn an_ephemeral_container_gets_the_pool_for_as_long_as_it_runs() {
    let (mut node, db) = (Node::new(), pod("db", &[("app", 2000)]));
    node.run(&db).unwrap();
    node.start(&db, "debugger").unwrap();
    assert_eq!(node.cpus(&db, "debugger"), "0,2-4,6-7");
    node.stop(&db, "debugger");
    assert_eq!(node.pod_cpus(&db), "1,5");
}

#[test]
fn the_pods_cgroup_follows_a_resize_and_is_opened_at_a_release() {
    let (mut node, db) = (Node::new(), pod("db", &[("app", 2000)]));
    node.run(&db).unwrap();
    node.resize(&db, "app", 4000, true).unwrap();
    assert_eq!([node.pod_cpus(&db), node.cpus(&db, "app")], ["1-2,5-6"; 2]);
    node.command(Command::Release).unwrap();
    assert_eq!(node.pod_cpus(&db), "0-7");
}
