//! A slow or stalled disk delays only the decisions that must be saved.

use std::time::Duration;

use berth_engine::Denied;

use crate::node::Node;
use crate::pods::{burstable, pod};

const STALLED: Duration = Duration::from_secs(3600);

#[test]
fn one_save_covers_a_scale_down_and_no_reply_waits_for_it() {
    let mut node = Node::new();
    let (db, pods) =
        (pod("db", &[("app", 1000)]), ["a", "b", "c", "d"].map(|name| pod(name, &[("app", 1000)])));
    pods.iter().chain([&db]).for_each(|pod| node.run(pod).unwrap());
    (node.host.disk.saves, node.host.disk.delay) = (0, Duration::from_millis(800));
    pods.iter().for_each(|pod| node.remove(pod));
    node.pass(Duration::from_millis(100));

    let began = node.host.now;
    node.run(&burstable("web")).unwrap();
    node.stop(&db, "app");
    node.start(&db, "app").unwrap();
    assert_eq!((node.host.now, node.held()), (began, node.cpus(&db, "app")));
    node.wait(10);
    assert_eq!(node.host.disk.saves, 1);
}

#[test]
fn a_stalled_disk_holds_up_one_admission_and_refuses_the_next_at_once() {
    let mut node = Node::new();
    node.host.disk.delay = STALLED;
    for waited in [1000, 0] {
        let began = node.host.now;
        assert!(matches!(node.run(&pod("db", &[("app", 2000)])), Err(Denied::Unsaved(_))));
        node.run(&burstable("web")).unwrap();
        assert_eq!((node.host.now - began).as_millis(), waited);
    }
    assert_eq!(node.held(), "");

    node.host.disk.delay = Duration::ZERO;
    node.pass(STALLED);
    node.run(&pod("db", &[("app", 2000)])).unwrap();
    assert_eq!(node.held(), "1,5");
}

#[test]
fn a_late_placement_is_saved_in_the_background_and_made_only_then() {
    let mut node = Node::new();
    let missed = pod("missed", &[("app", 2000)]);
    node.start_unseen(&missed, "app", None);
    node.restart(None);
    node.host.disk.delay = Duration::from_secs(1);
    let began = node.host.now;
    node.list(&[&missed]);
    node.run(&burstable("web")).unwrap();
    assert_eq!((node.host.now, node.cpus(&missed, "app").as_str()), (began, "0-7"));
    node.wait(1);
    assert_eq!(node.cpus(&missed, "app"), "1,5");
}

#[test]
fn every_container_that_waits_behind_a_stalled_write_is_told() {
    let mut node = Node::new();
    let (first, second) = (pod("first", &[("app", 2000)]), pod("second", &[("app", 2000)]));
    node.start_unseen(&first, "app", None);
    node.restart(None);
    node.host.disk.delay = STALLED;
    node.list(&[&first, &second]);
    node.start_unseen(&second, "app", None);
    node.confirm(&second, "app");
    node.wait(10);
    assert_eq!(node.unpinned(), ["first/app", "second/app"]);
}
