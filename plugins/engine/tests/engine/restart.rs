//! berth's return to a node that went on without it.

use berth_engine::{DecodeError, Saved};
use berth_managers::{CpuPolicy, PodSpec, Reservation};

use crate::node::Node;
use crate::pods::{burstable, machine, pod};

#[test]
fn a_restart_moves_and_updates_nothing_with_or_without_the_state_file() {
    for lose_state in [false, true] {
        let mut node = Node::new();
        let (first, web) = (pod("first", &[("app", 2000)]), burstable("web"));
        let db = pod("db", &[("log", 500), ("app", 2000)]);
        [&first, &web, &db].into_iter().for_each(|pod| node.run(pod).unwrap());
        node.delete(&first);
        if lose_state {
            node.host.disk.state.take();
        }
        node.restart(None);
        assert_eq!(node.cpus(&db, "app"), "2,6");
        assert_eq!([node.cpus(&db, "log"), node.cpus(&web, "app")], ["0-1,3-5,7"; 2]);
        assert_eq!((node.held().as_str(), node.updates.len()), ("2,6", 0));
    }
}

#[test]
fn containers_pinned_by_another_manager_are_adopted_before_any_is_placed() {
    let mut node = Node::new();
    let (missed, pinned, web) = (pod("a", &[("app", 2000)]), pod("b", &[("app", 2000)]), burstable("web"));
    node.start_unseen(&missed, "app", None);
    node.start_unseen(&pinned, "app", Some("1,5"));
    node.start_unseen(&web, "app", Some("0,2-4,6-7"));
    node.restart(Some(&[&missed, &pinned, &web]));
    assert_eq!([node.cpus(&pinned, "app"), node.cpus(&missed, "app")], ["1,5", "2,6"]);
    assert_eq!(node.unlimited(&missed, "app"), (true, true));

    node.delete(&pinned);
    assert_eq!(node.cpus(&web, "app"), "0-1,3-5,7");
}

#[test]
fn running_containers_outrank_an_outdated_state_file() {
    let mut node = Node::new();
    let (gone, db, new) =
        (pod("gone", &[("app", 2000)]), pod("db", &[("app", 2000)]), pod("new", &[("app", 2000)]));
    node.run(&gone).unwrap();
    node.run(&db).unwrap();
    node.vanish(&gone);
    node.start_unseen(&new, "app", Some("1,5"));
    node.start_unseen(&db, "app", Some("3,7"));
    node.restart(None);
    assert_eq!([node.cpus(&new, "app"), node.cpus(&db, "app"), node.held()], ["1,5", "3,7", "1,3,5,7"]);
}

#[test]
fn a_container_that_restarted_while_berth_was_away_returns_to_its_cpus() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.run(&db).unwrap();
    node.start_unseen(&db, "app", None);
    node.restart(None);
    assert_eq!(node.cpus(&db, "app"), "1,5");
    assert_eq!(node.unlimited(&db, "app"), (true, true));
}

#[test]
fn a_missed_container_waits_for_its_manifest_but_not_for_ever() {
    let mut node = Node::new();
    let level = PodSpec { pod_level_resources: true, ..pod("level", &[("app", 2000)]) };
    node.start_unseen(&level, "app", None);
    node.restart(None);
    assert_eq!(node.held(), "");
    node.list(&[&level]);
    node.wait(60);
    assert_eq!(node.held(), "");

    node.restart(None);
    node.wait(10);
    assert_eq!(node.held(), "1,5");
}

#[test]
fn a_missed_container_that_does_not_fit_is_reported_once_and_placed_when_room_appears() {
    let mut node = Node::new();
    let (big, missed) = (pod("big", &[("app", 6000)]), pod("missed", &[("app", 2000)]));
    node.run(&big).unwrap();
    node.start_unseen(&missed, "app", None);
    node.restart(Some(&[&big, &missed]));
    node.wait(10);
    assert_eq!(node.cpus(&missed, "app"), "0,4");
    assert_eq!(node.notices().matches("runs unpinned").count(), 1);
    node.delete(&big);
    assert_eq!(node.cpus(&missed, "app"), "1,5");
}

#[test]
fn newly_reserved_cpus_are_reported_and_stay_with_their_holder_until_it_restarts() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.run(&db).unwrap();
    node.policy.cpu =
        CpuPolicy::Static { reserved: Reservation::List("0-1".parse().unwrap()), options: [].into() };
    node.restart(Some(&[&db]));
    assert_eq!(node.cpus(&db, "app"), "1,5");
    assert!(node.notices().contains("pod db holds CPU 1, which is reserved"));

    node.stop(&db, "app");
    node.start(&db, "app").unwrap();
    assert_eq!(node.cpus(&db, "app"), "2,6");
}

#[test]
fn a_container_whose_cpus_did_not_survive_a_reboot_is_placed_anew() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.run(&db).unwrap();
    node.vanish(&db);
    node.machine = machine(1, 1);
    node.restart(Some(&[&db]));
    node.start(&db, "app").unwrap();
    assert_eq!(node.cpus(&db, "app"), "1-2");
    assert_eq!(node.view().audit(), []);
}

#[test]
fn a_state_that_gives_a_cpu_to_two_pods_is_not_used() {
    let mut node = Node::new();
    node.run(&pod("a", &[("app", 2000)])).unwrap();
    node.run(&pod("b", &[("app", 2000)])).unwrap();
    let state = String::from_utf8(node.host.disk.state.take().unwrap()).unwrap().replace("2,6", "2,5");
    assert!(
        matches!(Saved::decode(state.as_bytes()), Err(DecodeError::HeldTwice(cpus)) if cpus.to_string() == "5")
    );
}

#[test]
fn the_cpus_of_an_init_container_that_ended_while_berth_was_away_return() {
    let mut node = Node::new();
    let db = pod("db", &[("init", 6000), ("app", 2000)]);
    node.show(&db);
    node.start(&db, "init").unwrap();
    node.vanish(&db);
    node.start_unseen(&db, "app", None);
    node.restart(Some(&[&db]));
    assert_eq!([node.cpus(&db, "app"), node.held()], ["1,5", "1,5"]);
}

#[test]
fn a_container_restarts_although_another_of_its_pod_does_not_fit() {
    let mut node = Node::new();
    let (big, db) = (pod("big", &[("app", 4000)]), pod("db", &[("log", 500), ("a", 2000), ("b", 2000)]));
    node.run(&big).unwrap();
    for (name, cpus) in [("log", None), ("a", Some("3,7")), ("b", None)] {
        node.start_unseen(&db, name, cpus);
    }
    node.restart(Some(&[&big, &db]));
    for (name, cpus) in [("log", "0,4"), ("a", "3,7")] {
        node.stop(&db, name);
        node.start(&db, name).unwrap();
        assert_eq!(node.cpus(&db, name), cpus);
    }
}

#[test]
fn a_sidecar_that_is_placed_late_does_not_reuse_the_cpus_of_a_later_init_container() {
    let mut node = Node::new();
    let db = pod("db", &[("sidecar", 2000), ("init", 2000), ("app", 1000)]);
    node.start_unseen(&db, "sidecar", None);
    node.start_unseen(&db, "init", Some("1,5"));
    node.restart(Some(&[&db]));
    assert_eq!([node.cpus(&db, "sidecar"), node.cpus(&db, "init")], ["2,6", "1,5"]);
}
