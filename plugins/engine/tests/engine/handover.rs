//! Passing the node from the kubelet to berth, and on.

use std::time::Duration;

use berth_engine::{Command, Done, Event, KubeletPolicies, Mode, Nesting};

use crate::node::Node;
use crate::pods::{burstable, pod};

const TAKEOVER: Command = Command::Takeover { is_kubelet_stopped: true };
const HANDBACK: Command = Command::Handback { is_kubelet_stopped: true, kubelet_config: None };

#[test]
fn a_takeover_keeps_what_runs_or_will_restart_and_frees_what_finished_init_containers_held() {
    let mut node = Node::new();
    node.set_policies(KubeletPolicies::Static);
    let db = pod("db", &[("init", 4000), ("app", 2000), ("crashed", 1000)]);
    node.show(&db);
    node.create_pinned(&db, "app", "3,7").unwrap();
    node.confirm(&db, "app");
    node.set_kubelet_files(&db, &[("init", "2-3,6-7"), ("app", "3,7"), ("crashed", "6")]);

    node.wait(5);
    assert_eq!((node.held().as_str(), node.view().mode()), ("3,6-7", Mode::Observe));
    assert!(matches!(node.command(TAKEOVER), Ok(Done::TookOver { is_applied: true, .. })));
    node.host.policies = KubeletPolicies::None;
    node.restart(Some(&[&db]));
    node.start(&db, "crashed").unwrap();
    assert_eq!([node.cpus(&db, "app"), node.cpus(&db, "crashed")], ["3,7", "6"]);
}

#[test]
fn a_sidecar_keeps_its_cpus_in_a_takeover_though_an_init_container_shares_them() {
    let mut node = Node::new();
    node.set_policies(KubeletPolicies::Static);
    let db = pod("db", &[("side", 1000), ("init", 2000), ("app", 1000)]);
    node.show(&db);
    for (name, cpus) in [("side", "3"), ("init", "3,7")] {
        node.create_pinned(&db, name, cpus).unwrap();
        node.confirm(&db, name);
    }
    node.set_kubelet_files(&db, &[("side", "3"), ("init", "3,7"), ("app", "7")]);

    node.command(TAKEOVER).unwrap();
    node.host.policies = KubeletPolicies::None;
    node.wait(10);
    assert_eq!(node.cpus(&db, "side"), "3");
    assert!(!node.cpus(&db, "init").contains('3'), "{}", node.cpus(&db, "init"));
}

#[test]
fn leaving_moves_no_exclusive_container_and_leaves_shared_ones_as_the_successor_needs() {
    for (command, shared) in [(HANDBACK, "0,2-4,6-7"), (Command::Release, "0-7")] {
        let mut node = Node::new();
        let (db, web) = (pod("db", &[("app", 2000), ("log", 500)]), burstable("web"));
        node.run(&db).unwrap();
        node.run(&web).unwrap();
        node.command(command).unwrap();
        node.host.policies = KubeletPolicies::Static;
        assert_eq!(
            [node.cpus(&db, "app"), node.cpus(&db, "log"), node.cpus(&web, "app")],
            ["1,5", shared, shared]
        );

        assert!(node.view().cgroups().is_empty());
        let later = burstable("later");
        node.run(&later).unwrap();
        assert_eq!(node.cpus(&later, "app"), "0-7");
    }
}

#[test]
fn leaving_also_opens_a_pod_that_is_between_restarts() {
    let mut node = Node::new();
    let looping = pod("looping", &[("app", 500)]);
    node.run(&pod("db", &[("app", 2000)])).unwrap();
    node.run(&looping).unwrap();
    node.stop(&looping, "app");
    node.command(Command::Release).unwrap();
    node.start_unseen(&looping, "app", None);
    assert_eq!(node.cpus(&looping, "app"), "0-7");
}

#[test]
fn what_the_old_kubelet_said_does_not_count_after_a_handback() {
    let mut node = Node::new();
    node.command(HANDBACK).unwrap();
    node.send(Event::KubeletPolicies { answer: Some(KubeletPolicies::None), is_at_work: false });
    assert_eq!(node.view().mode(), Mode::Observe, "a starting kubelet answers as if its managers were off");
}

#[test]
fn a_takeover_right_after_a_handback_lets_shared_containers_follow_the_pool_again() {
    let mut node = Node::new();
    let (db, web) = (pod("db", &[("app", 2000)]), burstable("web"));
    node.run(&db).unwrap();
    node.run(&web).unwrap();
    node.command(HANDBACK).unwrap();
    node.command(TAKEOVER).unwrap();
    node.delete(&db);
    assert_eq!(node.cpus(&web, "app"), "0-7");
}

#[test]
fn a_handback_leaves_alone_a_scope_that_the_runtime_is_still_creating() {
    let mut node = Node::new();
    let (web, late) = (burstable("web"), burstable("late"));
    node.run(&pod("db", &[("app", 2000)])).unwrap();
    node.run(&web).unwrap();
    node.create(&late, "app").unwrap();
    node.command(HANDBACK).unwrap();
    let is_set = |pod| node.host.cgroups.contains_key(node.container(pod, "app").cgroup.as_ref().unwrap());
    assert_eq!([is_set(&web), is_set(&late)], [true, false]);
}

#[test]
fn a_takeover_restricts_no_cgroup_before_it_is_saved() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.run(&db).unwrap();
    node.command(HANDBACK).unwrap();
    node.host.disk.delay = Duration::from_secs(1);
    node.send(Event::Command(TAKEOVER));
    assert!(node.view().cgroups().is_empty());
    node.wait(1);
    assert_eq!(node.view().cgroups()[&"/pods/burstable".into()].cpus, "0,2-4,6-7".parse().ok());
}

#[test]
fn on_cgroup_v1_leaving_does_not_undo_a_move_that_the_runtime_has_not_heard_of() {
    let mut node = Node::new();
    node.nesting = Nesting::Subset;
    let missed = pod("missed", &[("app", 2000)]);
    node.start_unseen(&missed, "app", None);
    node.restart(None);
    node.list(&[&missed]);
    node.command(HANDBACK).unwrap();
    assert_eq!(node.cpus(&missed, "app"), "1,5");
}

#[test]
fn an_observer_that_loses_the_runtime_lets_go_of_every_cgroup() {
    let mut node = Node::new();
    node.run(&pod("db", &[("app", 2000)])).unwrap();
    node.send(Event::Disconnected);
    node.set_policies(KubeletPolicies::Static);
    assert!(node.view().cgroups().is_empty());
}
