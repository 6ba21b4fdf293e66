//! In-place resize, on a machine whose cores are 0 and 4, 1 and 5, and so on.

use crate::node::Node;
use crate::pods::{burstable, pod};

#[test]
fn growing_keeps_its_cpus_and_shrinking_gives_some_back() {
    let mut node = Node::new();
    let (db, web) = (pod("db", &[("app", 2000)]), burstable("web"));
    node.run(&db).unwrap();
    node.run(&web).unwrap();
    node.resize(&db, "app", 4000, true).unwrap();
    assert_eq!([node.cpus(&db, "app"), node.cpus(&web, "app")], ["1-2,5-6", "0,3-4,7"]);
    assert_eq!(node.unlimited(&db, "app"), (true, true));

    node.resize(&db, "app", 2000, true).unwrap();
    assert_eq!([node.cpus(&db, "app"), node.cpus(&web, "app")], ["1,5", "0,2-4,6-7"]);
    assert_eq!(node.unlimited(&db, "app"), (true, true));
    node.restart(Some(&[&db, &web]));
    assert_eq!(node.held(), "1,5");
}

#[test]
fn growth_that_does_not_fit_or_cannot_be_saved_changes_nothing() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.run(&db).unwrap();
    assert!(node.resize(&db, "app", 8000, true).is_err());
    node.host.disk.is_full = true;
    assert!(node.resize(&db, "app", 4000, true).unwrap_err().to_string().contains("cannot save"));
    assert_eq!([node.held(), node.cpus(&db, "app")], ["1,5", "1,5"]);
}

#[test]
fn a_resize_that_the_runtime_never_confirms_frees_nothing_and_leaks_nothing() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.run(&db).unwrap();
    for (milli, meanwhile) in [(1000, "1,5"), (4000, "1-2,5-6")] {
        node.resize(&db, "app", milli, false).unwrap();
        assert_eq!(node.held(), meanwhile);
        node.wait(125);
        assert_eq!([node.held(), node.cpus(&db, "app")], ["1,5", "1,5"]);
    }
}

#[test]
fn a_container_leaves_the_pool_and_joins_it_as_its_request_becomes_whole_and_fractional() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 1500)]);
    node.run(&db).unwrap();
    node.resize(&db, "app", 2000, true).unwrap();
    assert_eq!((node.cpus(&db, "app"), node.unlimited(&db, "app")), ("1,5".into(), (true, true)));
    node.resize(&db, "app", 2500, true).unwrap();
    assert_eq!([node.held(), node.cpus(&db, "app")], ["", "0-7"]);
    assert_eq!(node.unlimited(&db, "app"), (false, false));
}

#[test]
fn a_resize_while_berth_was_away_takes_effect_on_its_return() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.run(&db).unwrap();
    node.resize_unseen(&db, "app", 4000);
    node.restart(Some(&[&db]));
    assert_eq!((node.cpus(&db, "app"), node.unlimited(&db, "app")), ("1-2,5-6".into(), (true, true)));
}

#[test]
fn failed_growth_leaves_a_container_on_the_very_cpus_that_it_had() {
    let mut node = Node::new();
    let (first, db) = (pod("first", &[("app", 4000)]), pod("db", &[("app", 2000)]));
    node.run(&first).unwrap();
    node.run(&db).unwrap();
    node.delete(&first);
    node.resize(&db, "app", 4000, false).unwrap();
    node.resize(&db, "app", 4000, false).unwrap();
    node.wait(125);
    assert_eq!([node.held(), node.cpus(&db, "app")], ["3,7", "3,7"]);
}

#[test]
fn a_container_stays_on_its_cpus_when_berth_ends_during_a_resize() {
    for (milli, expected) in [(2000, "3,7"), (1000, "3")] {
        let mut node = Node::new();
        let (first, db) = (pod("first", &[("app", 4000)]), pod("db", &[("app", 2000)]));
        node.run(&first).unwrap();
        node.run(&db).unwrap();
        node.delete(&first);
        node.resize(&db, "app", 4000, false).unwrap();
        node.resize_unseen(&db, "app", milli);
        node.restart(Some(&[&db]));
        assert_eq!([node.held(), node.cpus(&db, "app")], [expected, expected]);
    }
}
