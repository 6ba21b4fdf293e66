//! Pods that the watch has shown.

use berth_engine::{Denied, KubeletPolicies, Nesting};
use berth_managers::{CgroupSettings, PodSpec};

use crate::node::Node;
use crate::pods::{burstable, pod};

#[test]
fn shared_containers_lose_and_regain_cpus_without_an_update() {
    let mut node = Node::new();
    let (web, half) = (burstable("web"), pod("half", &[("app", 500)]));
    let mixed = pod("mixed", &[("log", 500), ("app", 1000)]);
    [&web, &half, &mixed].into_iter().for_each(|pod| node.run(pod).unwrap());
    let shared = |node: &Node| [node.cpus(&web, "app"), node.cpus(&half, "app"), node.cpus(&mixed, "log")];
    assert_eq!(node.cpus(&mixed, "app"), "4");
    assert_eq!(shared(&node), ["0-3,5-7"; 3]);

    let db = pod("db", &[("app", 2000)]);
    node.run(&db).unwrap();
    assert_eq!(node.cpus(&db, "app"), "1,5");
    assert_eq!(shared(&node), ["0,2-3,6-7"; 3]);

    node.delete(&db);
    assert_eq!(shared(&node), ["0-3,5-7"; 3]);
    assert_eq!(node.updates, []);
}

#[test]
fn only_exclusive_containers_and_their_pods_lose_their_quota() {
    let mut node = Node::new();
    let (half, mixed) = (pod("half", &[("app", 500)]), pod("mixed", &[("log", 500), ("app", 1000)]));
    node.run(&half).unwrap();
    node.run(&mixed).unwrap();
    assert_eq!(node.unlimited(&half, "app"), (false, false));
    assert_eq!(node.unlimited(&mixed, "log"), (false, true));
    assert_eq!(node.unlimited(&mixed, "app"), (true, true));
}

#[test]
fn a_pod_is_admitted_whole_at_its_first_container_or_not_at_all() {
    let mut node = Node::new();
    let big = pod("big", &[("a", 4000), ("b", 4000)]);
    let denied = node.run(&big).unwrap_err().to_string();
    assert!(denied.starts_with("UnexpectedAdmissionError"), "{denied}");
    assert!(denied.contains("requested=4, available=3"), "{denied}");
    assert_eq!(node.held(), "");

    let two = pod("two", &[("a", 1000), ("b", 2000)]);
    node.show(&two);
    node.create(&two, "a").unwrap();
    assert_eq!(node.held(), "1,4-5");
}

#[test]
fn a_restarted_container_keeps_its_cpus() {
    let mut node = Node::new();
    let (first, db) = (pod("first", &[("app", 2000)]), pod("db", &[("app", 2000)]));
    node.run(&first).unwrap();
    node.run(&db).unwrap();
    node.delete(&first);
    node.stop(&db, "app");
    node.wait(600);
    node.start(&db, "app").unwrap();
    assert_eq!(node.cpus(&db, "app"), "2,6");
}

#[test]
fn an_init_containers_unreused_cpus_return_to_the_pool_and_to_its_sidecar() {
    let mut node = Node::new();
    let db = pod("db", &[("sidecar", 500), ("init", 4000), ("app", 2000)]);
    node.show(&db);
    node.start(&db, "sidecar").unwrap();
    node.start(&db, "init").unwrap();
    assert_eq!([node.cpus(&db, "init"), node.cpus(&db, "sidecar")], ["1-2,5-6", "0,3-4,7"]);
    node.stop(&db, "init");
    node.start(&db, "app").unwrap();
    assert_eq!([node.cpus(&db, "app"), node.cpus(&db, "sidecar")], ["1,5", "0,2-4,6-7"]);
    assert_eq!(node.held(), "1,5");
}

#[test]
fn a_sidecar_reuses_init_cpus_and_shares_none_with_the_app() {
    let mut node = Node::new();
    let db = pod("db", &[("init", 1000), ("sidecar", 1000), ("app", 1000)]);
    node.run(&db).unwrap();
    assert_eq!([node.cpus(&db, "sidecar"), node.cpus(&db, "app")], ["4", "1"]);
}

#[test]
fn an_init_container_that_runs_again_borrows_then_takes_free_cpus_then_runs_shared() {
    let rerun = |init: u64, others: u64, watched: bool| {
        let mut node = Node::new();
        let (db, rest) = (pod("db", &[("init", init), ("app", 2000)]), pod("rest", &[("app", others)]));
        node.run(&db).unwrap();
        node.run(&rest).unwrap();
        node.stop(&db, "app");
        node.stop_sandbox(&db);
        if !watched {
            node.restart(None);
        }
        let held = node.held();
        node.start(&db, "init").unwrap();
        let init = node.cpus(&db, "init");
        node.stop(&db, "init");
        node.start(&db, "app").unwrap();
        assert_eq!((node.cpus(&db, "app").as_str(), node.held()), ("1,5", held));
        init
    };
    for watched in [true, false] {
        assert_eq!(rerun(2000, 5000, watched), "1,5");
        assert_eq!(rerun(4000, 2000, watched), "1,3,5,7");
        assert_eq!(rerun(4000, 5000, watched), "0");
    }
}

#[test]
fn ephemeral_containers_and_pods_with_pod_level_resources_run_shared() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    let level = PodSpec { pod_level_resources: true, ..pod("level", &[("app", 2000)]) };
    node.run(&db).unwrap();
    node.run(&level).unwrap();
    node.start(&db, "debug").unwrap();
    node.wait(60);
    assert_eq!([node.cpus(&db, "debug"), node.cpus(&level, "app")], ["0,2-4,6-7"; 2]);
    assert_eq!(node.cpus(&db, "app"), "1,5");
}

#[test]
fn a_failed_save_refuses_the_admission_but_not_shared_static_or_critical_pods() {
    let mut node = Node::new();
    node.host.disk.is_full = true;
    let db = pod("db", &[("app", 2000)]);
    assert_eq!(node.run(&db), Err(Denied::Unsaved("no space left on device".into())));

    let critical = PodSpec { node_critical: true, ..pod("cni", &[("app", 1000)]) };
    let etcd = pod("static-etcd", &[("app", 2000)]);
    node.run(&burstable("web")).unwrap();
    node.run(&critical).unwrap();
    node.start(&etcd, "app").unwrap();
    node.wait(10);
    assert_eq!(node.held(), "");
    assert_eq!(node.notices().matches("runs unpinned").count(), 2);

    node.host.disk.is_full = false;
    node.wait(10);
    assert_eq!([node.cpus(&critical, "app"), node.cpus(&etcd, "app")], ["4", "1,5"]);
}

#[test]
fn an_observer_changes_nothing_and_lifts_what_it_had_set() {
    let mut node = Node::new();
    let (web, old, new) = (burstable("web"), pod("old", &[("app", 2000)]), pod("new", &[("app", 2000)]));
    node.run(&web).unwrap();
    node.run(&old).unwrap();
    node.set_policies(KubeletPolicies::Static);
    node.run(&new).unwrap();
    assert_eq!(node.container(&new, "app").settings, CgroupSettings::default());
    assert_eq!(node.cpus(&web, "app"), "0-7");
    assert_eq!(node.updates, []);
    assert!(node.notices().contains("only observing"));
}

#[test]
fn a_container_that_another_manager_pinned_is_left_alone_and_its_cpus_go_to_no_other() {
    let mut node = Node::new();
    let db = pod("db", &[("app", 2000)]);
    node.create_pinned(&db, "app", "3,7").unwrap();
    node.confirm(&db, "app");
    node.wait(10);
    assert_eq!((node.cpus(&db, "app").as_str(), node.held().as_str()), ("3,7", "3,7"));
    assert!(node.notices().contains("another NRI plugin has set its cpuset"));
}

#[test]
fn a_container_that_restarts_with_another_size_is_placed_anew() {
    let mut node = Node::new();
    for (milli, cpus, unlimited) in
        [(2000, "1,5", true), (4000, "1-2,5-6", true), (500, "0-7", false), (1000, "4", true)]
    {
        let db = pod("db", &[("app", milli)]);
        node.run(&db).unwrap();
        assert_eq!((node.cpus(&db, "app").as_str(), node.unlimited(&db, "app").0), (cpus, unlimited));
        node.stop(&db, "app");
    }
}

#[test]
fn a_container_whose_start_is_never_reported_still_follows_the_pool() {
    let mut node = Node::new();
    let half = pod("half", &[("app", 500)]);
    node.create(&half, "app").unwrap();
    node.wait(600);
    node.run(&pod("db", &[("app", 2000)])).unwrap();
    assert_eq!(node.cpus(&half, "app"), "0,2-4,6-7");
}

#[test]
fn systemd_is_asked_nothing_about_a_scope_that_the_runtime_is_still_creating() {
    let db = pod("db", &[("app", 2000), ("log", 100)]);
    for nesting in [Nesting::Intersect, Nesting::Subset] {
        let mut node = Node::new();
        node.nesting = nesting;
        node.restart(Some(&[&db]));
        for name in ["app", "log"] {
            node.create(&db, name).unwrap();
            node.run(&pod(&format!("beside-{name}"), &[("app", 1000)])).unwrap();
            node.sweep();
            let cgroup = node.container(&db, name).cgroup.clone().unwrap();
            match (nesting, node.host.cgroups.get(&cgroup)) {
                (Nesting::Intersect, stated) => assert_eq!(stated, None, "{name}"),
                // systemd does not manage cgroup v1's cpusets, but it does the quota.
                (Nesting::Subset, stated) => assert!(!stated.unwrap().no_quota, "{name}"),
            }

            node.confirm(&db, name);
            let stated = &node.host.cgroups[&cgroup];
            assert_eq!((stated.cpus.is_some(), stated.no_quota), (true, name == "app"), "{nesting:?} {name}");
        }
    }
}

#[test]
fn the_cgroup_of_a_container_whose_start_is_never_reported_is_kept_right_in_the_end() {
    let (mut node, db) = (Node::new(), pod("db", &[("app", 2000)]));
    node.show(&db);
    node.create(&db, "app").unwrap();
    let cgroup = node.container(&db, "app").cgroup.clone().unwrap();
    node.wait(115);
    assert_eq!(node.view().cgroups().get(&cgroup), None);
    node.wait(10);
    assert_eq!(node.view().cgroups()[&cgroup].cpus, "1,5".parse().ok());
}
