//! Classes through a pod's life: admission, restarts, resizes and changed settings.

use berth_engine::{Command, KubeletPolicies, Nesting};
use berth_managers::{Class, ClassOffer, LabelRule, MilliCpu, PodMetadata, PodSpec, Qos, Unanswered};

use crate::node::Node;
use crate::pods::{burstable, pod};

/// `idle` also selects the pods that have a label of that name, and `telco` is for another namespace.
fn node() -> Node {
    let offer = |name: &str, change: fn(&mut Class)| {
        let mut class = Class::default();
        class.name = name.into();
        change(&mut class);
        let selector = vec![LabelRule::new(name.into(), Vec::new(), false)];
        ClassOffer::new(class, vec![if name == "telco" { name } else { "*" }.into()], Some(selector))
    };
    let mut node = Node::new();
    node.classes.offers = vec![
        offer("idle", |class| class.idles_siblings = true),
        offer("wide", |class| class.shares_pool = true),
        offer("out", |class| class.pins_cpus = Some(false)),
        offer("telco", |_| {}),
    ];
    node.reconfigure();
    node
}

fn classed(node: &mut Node, name: &str, class: &str, milli: u64) -> PodSpec {
    node.metadata.insert(name.into(), PodMetadata::new([].into(), [(PodMetadata::CLASS, class)]));
    pod(name, &[("app", milli)])
}

fn run(node: &mut Node, name: &str, class: &str, milli: u64) -> PodSpec {
    let pod = classed(node, name, class, milli);
    node.run(&pod).unwrap();
    pod
}

#[test]
fn idle_siblings_are_held_from_everyone_through_a_resize() {
    let (mut node, web) = (node(), burstable("web"));
    node.run(&web).unwrap();
    let db = run(&mut node, "db", "idle", 2000);
    assert_eq!([node.cpus(&db, "app"), node.held(), node.cpus(&web, "app")], ["1", "1,5", "0,2-4,6-7"]);
    node.resize(&db, "app", 4000, true).unwrap();
    assert_eq!([node.cpus(&db, "app"), node.cpus(&web, "app")], ["1-2", "0,3-4,7"]);
    assert!(node.resize(&db, "app", 3000, true).unwrap_err().to_string().contains("SMTAlignmentError"));
    node.resize(&db, "app", 2000, true).unwrap();
    assert_eq!([node.cpus(&db, "app"), node.held()], ["1", "1,5"]);
}

#[test]
fn a_container_that_restarts_while_berth_is_away_stays_off_its_idle_siblings() {
    let mut node = node();
    let db = run(&mut node, "db", "idle", 4000);
    node.stop_unseen(&db, "app");
    node.start_unseen(&db, "app", None);
    assert_eq!(node.cpus(&db, "app"), "1-2");
}

#[test]
fn shared_cpus_follow_the_pool() {
    for nesting in [Nesting::Intersect, Nesting::Subset] {
        let (mut node, web, db) = (node(), burstable("web"), pod("db", &[("app", 2000)]));
        node.nesting = nesting;
        node.restart(Some(&[]));
        node.run(&web).unwrap();
        let dpdk = run(&mut node, "dpdk", "wide", 2000);
        assert_eq!([node.cpus(&dpdk, "app"), node.cpus(&web, "app")], ["0-7", "0,2-4,6-7"]);
        assert_eq!(node.unlimited(&dpdk, "app"), (true, true));
        node.run(&db).unwrap();
        assert_eq!([node.cpus(&db, "app"), node.cpus(&dpdk, "app")], ["2,6", "0-1,3-5,7"]);
        node.delete(&db);
        assert_eq!(node.cpus(&dpdk, "app"), "0-7");
    }
}

#[test]
fn containers_of_one_pod_have_classes_of_their_own() {
    let (mut node, mixed) = (node(), pod("mixed", &[("log", 1000), ("app", 2000)]));
    let labels = [("idle".into(), String::new())].into();
    node.metadata.insert(mixed.uid.clone(), PodMetadata::new(labels, [("berth.dev/class.log", "out")]));
    node.run(&mixed).unwrap();
    assert_eq!([node.cpus(&mixed, "app"), node.cpus(&mixed, "log")], ["1", "0,2-4,6-7"]);
    assert!(!node.unlimited(&mixed, "log").0);
}

#[test]
fn a_class_is_fixed_at_admission_whatever_becomes_of_the_pod_and_the_settings() {
    let mut node = node();
    let (db, out, plain) = (
        run(&mut node, "db", "idle", 2000),
        run(&mut node, "out", "out", 1000),
        run(&mut node, "plain", "", 500),
    );
    for (pod, class) in [(&db, "out"), (&out, ""), (&plain, "telco")] {
        classed(&mut node, pod.uid.as_str(), class, 0);
        node.show(pod);
    }
    node.classes.offers.clear();
    node.reconfigure();
    node.restart(Some(&[&db, &out, &plain]));
    assert!(node.updates.is_empty());
    for pod in [&db, &out, &plain] {
        node.stop(pod, "app");
        node.start(pod, "app").unwrap();
    }
    assert_eq!([&db, &out, &plain].map(|pod| node.cpus(pod, "app")), ["1", "0,2-4,6-7", "0,2-4,6-7"]);
    assert_eq!((node.held().as_str(), node.unpinned().len()), ("1,5", 0));
}

#[test]
fn a_class_that_is_added_later_leaves_running_pods_where_they_are() {
    let (mut classes, mut node, db) = (node().classes, Node::new(), pod("db", &[("app", 2000)]));
    node.metadata.insert(db.uid.clone(), PodMetadata::new([("idle".into(), String::new())].into(), []));
    node.run(&db).unwrap();
    std::mem::swap(&mut node.classes, &mut classes);
    node.reconfigure();
    assert_eq!(node.cpus(&db, "app"), "1,5");
    node.host.disk.state.take();
    node.restart(Some(&[&db]));
    assert_eq!([node.cpus(&db, "app"), node.held()], ["1,5"; 2]);
}

#[test]
fn the_first_class_does_not_pin_a_pod_that_was_running_shared() {
    let (mut node, db) = (Node::new(), pod("db", &[("app", 2000)]));
    node.classes.default.pins_cpus = Some(false);
    node.reconfigure();
    node.metadata.insert(db.uid.clone(), PodMetadata::new([("idle".into(), String::new())].into(), []));
    node.run(&db).unwrap();
    node.classes.offers = self::node().classes.offers;
    std::sync::Arc::make_mut(&mut node.classes.offers[0].class).pins_cpus = Some(true);
    node.reconfigure();
    node.restart(Some(&[&db]));
    assert_eq!([node.cpus(&db, "app"), node.held()], ["0-7", ""]);
}

#[test]
fn a_container_that_another_manager_pinned_keeps_its_cpuset_whatever_its_class() {
    for class in ["idle", "wide", "out"] {
        let mut node = node();
        let db = classed(&mut node, "db", class, 2000);
        node.start_unseen(&db, "app", Some("3,7"));
        node.restart(Some(&[&db]));
        assert_eq!([node.cpus(&db, "app"), node.held()], ["3,7"; 2], "{class}");
    }
}

#[test]
fn a_takeover_gives_a_pod_its_class_but_for_containers_that_it_would_move() {
    let (mut node, db) = (node(), pod("db", &[("app", 2000), ("log", 500)]));
    node.set_policies(KubeletPolicies::Static);
    classed(&mut node, "db", "idle", 0);
    node.show(&db);
    node.create_pinned(&db, "app", "3,7").unwrap();
    node.confirm(&db, "app");
    node.set_kubelet_files(&db, &[("app", "3,7")]);
    node.command(Command::Takeover { is_kubelet_stopped: true }).unwrap();
    let class = |name: &str| node.view().place(&db.uid, &name.into()).unwrap().class;
    assert_eq!(
        (node.cpus(&db, "app").as_str(), class("app"), class("log")),
        ("3,7", None, Some("idle".into()))
    );
}

#[test]
fn idle_siblings_and_an_opt_out_are_found_again_without_the_state_file_or_the_watch() {
    let mut node = node();
    let first = run(&mut node, "first", "", 2000);
    let (db, out) = (run(&mut node, "db", "idle", 2000), run(&mut node, "out", "out", 1000));
    node.delete(&first);
    node.host.disk.state.take();
    node.restart(None);
    assert_eq!([node.cpus(&db, "app"), node.held(), node.cpus(&out, "app")], ["2", "2,6", "0-1,3-5,7"]);
}

#[test]
fn a_pool_that_is_as_large_as_its_request_is_no_pin_for_a_container_that_has_opted_out() {
    let mut node = node();
    let out = classed(&mut node, "out", "out", 2000);
    node.start_unseen(&out, "app", Some("3,7"));
    node.resize_unseen(&out, "app", 2000);
    node.restart(Some(&[&out]));
    assert_eq!([node.held(), node.cpus(&out, "app")], ["", "0-7"]);
}

#[test]
fn a_static_pod_has_the_class_that_the_runtime_tells_of() {
    let mut node = node();
    let etcd = classed(&mut node, "static-etcd", "idle", 2000);
    node.start(&etcd, "app").unwrap();
    assert_eq!([node.cpus(&etcd, "app"), node.held()], ["1", "1,5"]);
}

#[test]
fn a_forbidden_or_unknown_class_is_refused_by_name_until_the_settings_offer_it() {
    let mut node = node();
    for (class, cause) in [("typo", "is not defined"), ("telco", "is not allowed")] {
        let pod = classed(&mut node, class, class, 500);
        let message = node.run(&pod).unwrap_err().to_string();
        assert!(
            message.contains(&format!("namespace \"default\", names class \"{class}\", which {cause}")),
            "{message}"
        );
    }
    // Neither keeps room from others while it waits.
    run(&mut node, "large", "", 7000);
    node.classes.offers[3].namespaces.push("def*".into());
    node.reconfigure();
    node.start(&pod("telco", &[("app", 500)]), "app").unwrap();
}

#[test]
fn a_pod_that_cannot_be_pinned_starts_whatever_class_it_names() {
    let mut node = node();
    classed(&mut node, "web", "typo", 0);
    node.run(&burstable("web")).unwrap();
}

#[test]
fn the_gate_passes_a_pod_that_has_opted_out_and_not_one_that_is_merely_small() {
    let mut node = node();
    let pods = [run(&mut node, "out", "out", 1000), run(&mut node, "small", "wide", 500)];
    let rules = node.view().gate_rules(None).unwrap();
    let is_held =
        |pod: &PodSpec| rules.holds(Unanswered::new(&pod.uid, &pod.name, Qos::Guaranteed, MilliCpu(1000)));
    assert_eq!(pods.each_ref().map(is_held), [false, true]);
}
