//! Pods known from the runtime's figures alone.

use berth_managers::PodEvent;
use berth_managers::{CgroupSettings, MilliCpu, PodSpec, Qos};

use crate::node::Node;
use crate::pods::{pod, sandbox};

#[test]
fn a_static_pod_is_pinned_and_freed_once_its_cgroup_is_gone() {
    let mut node = Node::new();
    let etcd = pod("static-etcd", &[("app", 2000)]);
    let began = node.host.now;
    node.start(&etcd, "app").unwrap();
    assert_eq!(node.host.now, began, "the watch never shows a static pod");
    assert_eq!(node.cpus(&etcd, "app"), "1,5");

    node.stop(&etcd, "app");
    node.restart(Some(&[]));
    node.wait(600);
    assert_eq!(node.held(), "1,5");
    node.vanish(&etcd);
    node.sweep();
    assert_eq!(node.held(), "");
}

#[test]
fn a_pod_whose_spec_cannot_be_read_is_placed_from_its_requests_without_a_wait() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.show(&PodSpec { qos: Qos::Burstable, containers: Vec::new(), ..db.clone() });
    let began = node.host.now;
    node.start(&db, "app").unwrap();
    assert_eq!((node.cpus(&db, "app").as_str(), node.host.now), ("1,5", began));
}

#[test]
fn a_pod_never_holds_more_than_its_total() {
    let mut node = Node::new();
    let db = pod("static-db", &[("init", 6000), ("a", 2000), ("b", 4000)]);
    node.start(&db, "init").unwrap();
    node.stop(&db, "init");
    node.start(&db, "a").unwrap();
    assert_eq!(node.held(), "1,5");
    node.start(&db, "b").unwrap();
    assert_eq!(node.held(), "1-3,5-7");
}

#[test]
fn a_crashed_container_keeps_its_cpus_while_the_next_is_placed() {
    let mut node = Node::new();
    let db = pod("static-db", &[("a", 2000), ("b", 2000)]);
    node.start(&db, "a").unwrap();
    node.stop(&db, "a");
    node.start(&db, "b").unwrap();
    node.start(&db, "a").unwrap();
    assert_eq!([node.cpus(&db, "a"), node.cpus(&db, "b")], ["1,5", "2,6"]);
}

#[test]
fn a_running_shared_sibling_is_moved_off_the_cpus_of_a_later_container() {
    let mut node = Node::new();
    let db = pod("static-db", &[("log", 500), ("app", 2000)]);
    node.start(&db, "log").unwrap();
    node.create(&db, "app").unwrap();
    assert_eq!([node.cpus(&db, "log"), node.cpus(&db, "app")], ["0,2-4,6-7", "1,5"]);
    assert_eq!(node.updates.len(), 1);
}

#[test]
fn containers_that_each_seem_to_ask_for_the_pods_total_do_not_each_get_it() {
    let mut node = Node::new();
    let level = pod("level", &[("a", 2000), ("b", 2000)]);
    let mut sandbox = sandbox(&level);
    sandbox.totals.cpu = MilliCpu(2000);
    for name in ["a", "b"] {
        node.create_in(sandbox.clone(), &level, name, CgroupSettings::default()).unwrap();
    }
    assert_eq!(node.held(), "1,5");
    assert!(node.notices().contains("container b runs unpinned"));
}

#[test]
fn a_late_watch_moves_nothing_and_the_rest_of_the_pod_is_admitted_whole() {
    let mut node = Node::new();
    let db = pod("db", &[("init", 1000), ("a", 2000), ("b", 2000), ("c", 2000)]);
    node.start(&db, "init").unwrap();
    node.stop(&db, "init");
    node.start(&db, "a").unwrap();
    assert_eq!(node.held(), "1,4-5");

    node.show(&db);
    assert_eq!(node.held(), "1,5");
    node.start(&db, "b").unwrap();
    assert_eq!((node.cpus(&db, "a").as_str(), node.held().as_str()), ("1,5", "1-3,5-7"));
}

#[test]
fn nobody_waits_for_a_watch_that_has_long_been_away() {
    let mut node = Node::new();
    node.watch(PodEvent::Broken);
    for (name, waited) in [("early", 250), ("late", 0)] {
        let began = node.host.now;
        node.start(&pod(name, &[("app", 2000)]), "app").unwrap();
        assert_eq!((node.host.now - began).as_millis(), waited);
        node.wait(10);
    }
}

#[test]
fn an_init_container_whose_end_is_reported_late_does_not_cost_the_next_its_cpus() {
    let mut node = Node::new();
    let db = pod("static-db", &[("init", 2000), ("app", 2000)]);
    node.start(&db, "init").unwrap();
    node.stop_unseen(&db, "init");
    node.start(&db, "app").unwrap();
    assert_eq!([node.cpus(&db, "app"), node.held()], ["1,5", "1,5"]);
}
