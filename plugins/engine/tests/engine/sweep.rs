//! Nothing leaks, and nothing live or pending is swept.

use berth_managers::{Occupancy, PodSpec};

use crate::node::{Node, pod, sandbox};

/// The events of a two-container admission, in order.
const ADMISSION: [fn(&mut Node, &PodSpec); 4] = [
    |node, pod| node.create(pod, "a").unwrap(),
    |node, pod| node.confirm(pod, "a"),
    |node, pod| node.create(pod, "b").unwrap(),
    |node, pod| node.confirm(pod, "b"),
];

/// The kubelet once swept a pod in admission because its list of pods did not have it yet. Here a sweep and a
/// list begin at every point and end at every later one, and the list never has the pod. A cgroup shows nothing
/// running until a container has been confirmed, and is not even there before.
#[test]
fn a_sweep_at_any_point_of_a_two_container_admission_frees_nothing() {
    for name in ["db", "static-db"] {
        for begin in 0..=ADMISSION.len() {
            for end in begin..=ADMISSION.len() {
                let (mut node, db) = (Node::new(), pod(name, &[("a", 2000), ("b", 2000)]));
                ADMISSION[..begin].iter().for_each(|step| step(&mut node, &db));
                node.engine.pod_list_asked();
                let mut survey = node.engine.begin_sweep(node.now);
                survey.look(|_| Some(if begin < 2 { Occupancy::Gone } else { Occupancy::Populated }));

                ADMISSION[begin..end].iter().for_each(|step| step(&mut node, &db));
                let held = node.held();
                node.engine.pods_listed([]);
                node.engine.finish_sweep(survey, node.now);
                assert_eq!(node.held(), held, "{name}: swept from step {begin} to step {end}");

                ADMISSION[end..].iter().for_each(|step| step(&mut node, &db));
                assert_eq!([node.cpus(&db, "a"), node.cpus(&db, "b")], ["1,5", "2,6"]);
            }
        }
    }
}

#[test]
fn a_list_asked_for_before_the_admission_does_not_count_as_a_deletion() {
    let (mut node, db) = (Node::new(), pod("db", &[("init", 2000), ("app", 2000)]));
    node.engine.pod_list_asked();
    node.start(&db, "init").unwrap();
    node.stop(&db, "init");
    node.engine.pods_listed([]);
    node.sweep();
    assert_eq!(node.held(), "1,5");
}

#[test]
fn a_look_taken_before_a_pod_came_back_does_not_count() {
    let (mut node, etcd) = (Node::new(), pod("static-etcd", &[("app", 2000)]));
    node.start(&etcd, "app").unwrap();
    node.stop(&etcd, "app");
    let mut survey = node.engine.begin_sweep(node.now);
    survey.look(|_| Some(Occupancy::Gone));
    node.start(&etcd, "app").unwrap();
    node.engine.finish_sweep(survey, node.now);
    assert_eq!(node.held(), "1,5");
}

/// The kubelet's first fix spared the pod last admitted until another came, and so leaked it. Here the
/// protection ends with the attempt, whichever way that ends.
#[test]
fn the_last_admitted_pod_is_freed_after_deletion_with_no_further_pod() {
    let outcomes: [fn(&mut Node, &PodSpec); 4] = [
        |node, pod| node.confirm(pod, "app"),
        |node, pod| node.stop(pod, "app"),
        |node, pod| node.engine.sandbox_stopped(&sandbox(pod)),
        |node, _| node.wait(120),
    ];
    for (index, outcome) in outcomes.into_iter().enumerate() {
        let (mut node, db) = (Node::new(), pod("db", &[("app", 2000)]));
        node.engine.pod_changed(db.clone(), false);
        node.create(&db, "app").unwrap();
        outcome(&mut node, &db);
        assert_eq!(node.held(), "1,5", "outcome {index}");

        node.vanish(&db);
        node.engine.pod_deleted(&db.uid);
        node.sweep();
        assert_eq!(node.held(), "", "outcome {index}");
    }
}

#[test]
fn a_finished_pod_is_freed_as_soon_as_its_cgroup_is_empty() {
    let (mut node, job) = (Node::new(), pod("job", &[("app", 2000)]));
    node.run(&job).unwrap();
    node.stop(&job, "app");
    node.sweep();
    assert_eq!(node.held(), "1,5");
    node.engine.pod_changed(job, true);
    node.sweep();
    assert_eq!(node.held(), "");
}

#[test]
fn a_force_deleted_pod_keeps_its_cpus_while_it_runs() {
    let (mut node, db) = (Node::new(), pod("db", &[("app", 2000)]));
    node.run(&db).unwrap();
    node.engine.pod_deleted(&db.uid);
    node.wait(600);
    assert_eq!(node.held(), "1,5");
    node.stop(&db, "app");
    node.sweep();
    assert_eq!(node.held(), "");
}

#[test]
fn a_pod_deleted_while_berth_was_away_leaves_the_state_once_the_list_has_come() {
    let (mut node, db) = (Node::new(), pod("db", &[("app", 2000)]));
    node.run(&db).unwrap();
    node.vanish(&db);
    node.restart(None);
    node.sweep();
    assert_eq!(node.held(), "1,5");

    node.engine.pod_list_asked();
    node.engine.pods_listed([]);
    node.sweep();
    assert_eq!(
        node.disk.state.take().unwrap(),
        b"{\"enforcing\":true,\"fenced\":true,\"throttles\":[],\"pods\":[\n]}"
    );
}

#[test]
fn without_the_api_server_only_a_stopped_sandbox_with_no_cgroup_is_freed() {
    let mut node = Node::new();
    let (waiting, done) = (pod("waiting", &[("app", 2000)]), pod("done", &[("app", 2000)]));
    node.run(&waiting).unwrap();
    node.run(&done).unwrap();
    node.engine.watch_broke(node.now);
    for pod in [&waiting, &done] {
        node.stop(pod, "app");
        node.engine.sandbox_stopped(&sandbox(pod));
    }
    node.vanish(&done);
    node.wait(10);
    assert_eq!(node.held(), "1,5");
}

#[test]
fn a_failed_look_or_an_absent_runtime_frees_nothing() {
    let (mut node, db) = (Node::new(), pod("db", &[("app", 2000)]));
    node.run(&db).unwrap();
    node.vanish(&db);
    node.engine.pod_deleted(&db.uid);
    let mut survey = node.engine.begin_sweep(node.now);
    survey.look(|_| None);
    node.engine.finish_sweep(survey, node.now);
    node.engine.disconnected();
    node.sweep();
    assert_eq!(node.held(), "1,5");
}
