//! New settings, a changing machine, and cgroup v1.

use berth_engine::Nesting;
use berth_managers::{CpuPolicy, Reservation};

use crate::node::Node;
use crate::pods::{burstable, machine, pod};

#[test]
fn a_new_reservation_is_reported_once_and_moves_nothing_until_the_container_restarts() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.run(&db).unwrap();
    node.policy.cpu =
        CpuPolicy::Static { reserved: Reservation::List("0-1".parse().unwrap()), options: [].into() };
    node.reconfigure();
    assert!(node.notices().contains("holds CPU 1, which is reserved"));
    node.reconfigure();
    assert_eq!([node.notices(), node.cpus(&db, "app")], ["", "1,5"]);

    node.stop(&db, "app");
    node.start(&db, "app").unwrap();
    assert_eq!(node.cpus(&db, "app"), "2,6");
}

#[test]
fn an_owner_is_told_of_a_lost_cpu_and_gets_it_back() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.run(&db).unwrap();
    node.machine = machine(1, 1);
    node.reconfigure();
    assert!(node.notices().contains("pod default/db: its CPUs 5 are offline"));
    assert_eq!(node.cpus(&db, "app"), "1");

    node.machine = machine(1, 2);
    node.reconfigure();
    assert_eq!(node.cpus(&db, "app"), "1,5");
}

#[test]
fn after_a_reboot_without_smt_the_remains_of_old_places_keep_nobody_waiting() {
    let mut node = Node::new();
    let pods = ["a", "b", "c"].map(|name| pod(name, &[("app", 2000)]));
    for pod in &pods {
        node.run(pod).unwrap();
        node.stop_unseen(pod, "app");
    }
    node.machine = machine(1, 1);
    node.restart(Some(&pods.each_ref()));
    node.start(&pods[0], "app").unwrap();
    assert_eq!([node.held(), node.cpus(&pods[0], "app")], ["1-2", "1-2"]);
}

#[test]
fn containers_that_started_without_berth_are_counted_once_whether_or_not_they_fit() {
    let mut node = Node::new();
    let pods = [pod("fits", &[("app", 4000)]), pod("waits", &[("app", 4000)]), burstable("web")];
    pods.iter().for_each(|pod| node.start_unseen(pod, "app", None));
    node.restart(Some(&pods.each_ref()));
    node.delete(&pods[0]);
    assert_eq!((node.missed(), node.view().ledger().exclusive_cpus().len()), (2, 4));
}

#[test]
fn on_cgroup_v1_a_shared_container_of_a_guaranteed_pod_is_given_the_pool_itself() {
    let mut node = Node::new();
    node.nesting = Nesting::Subset;
    node.restart(Some(&[]));
    let (db, mixed) = (pod("db", &[("app", 2000)]), pod("mixed", &[("app", 2000), ("log", 500)]));
    node.run(&db).unwrap();
    node.run(&mixed).unwrap();
    assert_eq!(node.container(&mixed, "log").settings.cpus, "0,3-4,7".parse().ok());
    node.delete(&db);
    assert_eq!([node.cpus(&mixed, "app"), node.cpus(&mixed, "log")], ["2,6", "0-1,3-5,7"]);
}
