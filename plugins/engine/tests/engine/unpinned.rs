//! No unpinned run and no refusal goes untold.

use berth_engine::{Event, Nesting};
use berth_managers::{CpuOption, CpuPolicy, PodSpec, Reservation};

use crate::node::Node;
use crate::pods::pod;

#[test]
fn a_container_that_restarts_unseen_is_told_though_it_has_its_grant() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.run(&db).unwrap();
    node.start_unseen(&db, "app", None);
    node.restart(Some(&[&db]));
    assert_eq!(node.missed(), 1);
    assert!(node.notices().contains("started without its place; moving container app on CPUs 1,5"));
}

#[test]
fn a_container_that_ends_before_it_is_placed_is_told_however_berth_learns_of_its_end() {
    let ends: [fn(&mut Node, &PodSpec); 3] = [
        |node, pod| node.stop(pod, "app"),
        |node, pod| node.start(pod, "app").unwrap(),
        |node, pod| {
            node.send(Event::Disconnected);
            node.stop_unseen(pod, "app");
            node.synchronize();
        },
    ];
    for (index, end) in ends.into_iter().enumerate() {
        let (mut node, db) = (Node::new(), pod("db", &[("app", 2000)]));
        node.start_unseen(&db, "app", None);
        node.restart(None);
        end(&mut node, &db);
        assert_eq!(node.missed(), 1, "end {index}");
        assert!(node.notices().contains("it ended before it could be placed"), "end {index}");
    }
}

#[test]
fn an_unpinned_container_is_listed_from_its_creation_until_it_has_no_place_due() {
    let (mut node, etcd) = (Node::new(), pod("static-etcd", &[("app", 2000)]));
    node.host.disk.is_full = true;
    node.create(&etcd, "app").unwrap();
    node.wait(10);
    assert_eq!(node.unpinned(), ["static-etcd/app"]);

    node.policy.cpu = CpuPolicy::None;
    node.reconfigure();
    assert!(node.unpinned().is_empty());
}

#[test]
fn an_init_container_that_runs_again_without_cpus_is_told() {
    let mut node = Node::new();
    let db = pod("db", &[("init", 4000), ("app", 2000)]);
    node.run(&db).unwrap();
    node.run(&pod("rest", &[("app", 5000)])).unwrap();
    node.stop(&db, "app");
    node.stop_sandbox(&db);
    node.start(&db, "init").unwrap();
    assert!(node.notices().contains("container init runs unpinned: it is an init container that runs again"));
}

#[test]
fn a_refusal_while_the_machine_changes_is_told_and_listed() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.run(&db).unwrap();
    node.host.is_reconfiguring = true;
    node.run(&pod("new", &[("app", 2000)])).unwrap_err();
    node.resize(&db, "app", 4000, true).unwrap_err();
    assert_eq!(node.notices().matches("the machine or the settings are changing").count(), 2);
    assert_eq!(node.view().unplaced().filter(|unplaced| unplaced.is_refused).count(), 2);
}

#[test]
fn on_cgroup_v1_a_pool_of_just_the_requested_size_is_not_taken_for_a_pin() {
    let mut node = Node::new();
    node.nesting = Nesting::Subset;
    let (big, missed) = (pod("big", &[("app", 5000)]), pod("missed", &[("app", 2000)]));
    node.policy.cpu =
        CpuPolicy::Static { reserved: Reservation::Count(1), options: [CpuOption::StrictReservation].into() };
    node.restart(Some(&[]));
    node.run(&big).unwrap();
    node.start_unseen(&missed, "app", None);
    node.restart(None);
    assert_eq!(node.container(&missed, "app").settings.cpus.as_ref().map(|cpus| cpus.len()), Some(2));
    node.list(&[&big, &missed]);
    assert_eq!((node.unpinned(), node.missed()), (vec!["missed/app".into()], 1));
}

#[test]
fn a_container_that_starts_unpinned_still_ends_the_hold_of_the_init_containers() {
    let mut node = Node::new();
    let giant = PodSpec { node_critical: true, ..pod("giant", &[("init", 2000), ("app", 8000)]) };
    node.show(&giant);
    node.start(&giant, "init").unwrap();
    node.wait(10);
    node.stop(&giant, "init");
    assert_eq!(node.held(), "1,5");

    node.create(&giant, "app").unwrap();
    assert_eq!(node.held(), "");
    node.confirm(&giant, "app");
    assert_eq!(node.cpus(&giant, "app"), "0-7");
}

#[test]
fn a_container_that_another_plugin_has_pinned_ends_that_hold_too() {
    let (mut node, db) = (Node::new(), pod("db", &[("init", 4000), ("app", 2000)]));
    node.show(&db);
    node.start(&db, "init").unwrap();
    node.stop(&db, "init");
    assert_eq!(node.held(), "1-2,5-6");

    node.create_pinned(&db, "app", "1,5").unwrap();
    assert_eq!(node.held(), "1,5");
}

#[test]
fn cpus_that_another_plugin_passes_on_from_an_init_container_stay_held() {
    let (mut node, db) = (Node::new(), pod("db", &[("init", 4000), ("app", 2000)]));
    node.show(&db);
    node.create_pinned(&db, "init", "1-2,5-6").unwrap();
    node.confirm(&db, "init");
    node.stop(&db, "init");
    node.create_pinned(&db, "app", "2,6").unwrap();
    assert_eq!(node.held(), "2,6");
}

#[test]
fn an_init_container_that_was_pinned_for_want_of_its_manifest_returns_its_cpus() {
    let mut node = Node::new();
    let level = PodSpec { pod_level_resources: true, ..pod("level", &[("init", 2000), ("app", 2000)]) };
    node.start(&level, "init").unwrap();
    node.show(&level);
    node.stop(&level, "init");
    assert_eq!(node.held(), "1,5");
    node.start(&level, "app").unwrap();
    assert_eq!(node.held(), "");
}
