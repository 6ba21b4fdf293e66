//! Nothing leaks, and nothing live or pending is swept.

use berth_engine::Event;
use berth_managers::PodEvent;
use berth_managers::{Occupancy, PodSpec};

use crate::node::Node;
use crate::pods::pod;

/// The events of a two-container admission, in order.
const ADMISSION: [fn(&mut Node, &PodSpec); 4] = [
    |node, pod| node.create(pod, "a").unwrap(),
    |node, pod| node.confirm(pod, "a"),
    |node, pod| node.create(pod, "b").unwrap(),
    |node, pod| node.confirm(pod, "b"),
];

/// The kubelet once swept a pod in admission because its list of pods did not have it yet. Here a sweep comes at
/// every point, and so do the start and the end of a list that never has the pod. A cgroup shows nothing
/// running until a container has been confirmed, and is not even there before.
#[test]
fn a_sweep_at_any_point_of_a_two_container_admission_frees_nothing() {
    for name in ["db", "static-db"] {
        for begin in 0..=ADMISSION.len() {
            for end in begin..=ADMISSION.len() {
                let (mut node, db) = (Node::new(), pod(name, &[("a", 2000), ("b", 2000)]));
                for at in 0..=ADMISSION.len() {
                    let held = node.held();
                    node.host.forced_look = (at < 2).then_some(Some(Occupancy::Gone));
                    if at == begin {
                        node.watch(PodEvent::ListAsked);
                    }
                    if at == end {
                        node.list(&[]);
                    }
                    node.sweep();
                    assert_eq!(node.held(), held, "{name}: swept at step {at}, listed from {begin} to {end}");
                    ADMISSION.get(at).inspect(|step| step(&mut node, &db));
                }
                assert_eq!([node.cpus(&db, "a"), node.cpus(&db, "b")], ["1,5", "2,6"]);
            }
        }
    }
}

#[test]
fn a_list_asked_for_before_the_admission_does_not_count_as_a_deletion() {
    let (mut node, db) = (Node::new(), pod("db", &[("init", 2000), ("app", 2000)]));
    node.watch(PodEvent::ListAsked);
    node.start(&db, "init").unwrap();
    node.stop(&db, "init");
    node.list(&[]);
    node.sweep();
    assert_eq!(node.held(), "1,5");
}

/// The kubelet's first fix spared the pod last admitted until another came, and so leaked it. Here the
/// protection ends with the attempt, whichever way that ends.
#[test]
fn the_last_admitted_pod_is_freed_after_deletion_with_no_further_pod() {
    let outcomes: [fn(&mut Node, &PodSpec); 4] = [
        |node, pod| node.confirm(pod, "app"),
        |node, pod| node.stop(pod, "app"),
        |node, pod| node.stop_sandbox(pod),
        |node, _| node.wait(120),
    ];
    for (index, outcome) in outcomes.into_iter().enumerate() {
        let (mut node, db) = (Node::new(), pod("db", &[("app", 2000)]));
        node.show(&db);
        node.create(&db, "app").unwrap();
        outcome(&mut node, &db);
        assert_eq!(node.held(), "1,5", "outcome {index}");

        node.vanish(&db);
        node.watch(PodEvent::Deleted(db.uid.clone()));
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
    node.show_as(&job, |pod| pod.finished = true);
    node.sweep();
    assert_eq!(node.held(), "");
}

#[test]
fn a_force_deleted_pod_keeps_its_cpus_while_it_runs() {
    let (mut node, db) = (Node::new(), pod("db", &[("app", 2000)]));
    node.run(&db).unwrap();
    node.watch(PodEvent::Deleted(db.uid.clone()));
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

    node.watch(PodEvent::ListAsked);
    node.list(&[]);
    node.sweep();
    assert_eq!(
        node.host.disk.state.take().unwrap(),
        b"{\"enforcing\":true,\"fenced\":true,\"throttles\":[],\"pods\":[\n]}"
    );
}

#[test]
fn without_the_api_server_only_a_stopped_sandbox_with_no_cgroup_is_freed() {
    let mut node = Node::new();
    let (waiting, done) = (pod("waiting", &[("app", 2000)]), pod("done", &[("app", 2000)]));
    node.run(&waiting).unwrap();
    node.run(&done).unwrap();
    node.watch(PodEvent::Broken);
    for pod in [&waiting, &done] {
        node.stop(pod, "app");
        node.stop_sandbox(pod);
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
    node.host.forced_look = Some(None);
    node.watch(PodEvent::Deleted(db.uid.clone()));
    node.sweep();
    node.send(Event::Disconnected);
    node.host.forced_look = None;
    node.sweep();
    assert_eq!(node.held(), "1,5");
}

#[test]
fn a_pod_list_frees_what_it_lacks_and_places_who_waited_at_once() {
    let mut node = Node::new();
    let (gone, missed) = (pod("gone", &[("app", 6000)]), pod("missed", &[("app", 2000)]));
    node.run(&gone).unwrap();
    node.vanish(&gone);
    node.start_unseen(&missed, "app", None);
    node.restart(None);
    node.watch(PodEvent::ListAsked);
    node.list(&[&missed]);
    assert_eq!([node.held(), node.cpus(&missed, "app")], ["1,5", "1,5"]);
}

#[test]
fn a_list_does_not_speak_for_a_pod_that_was_found_after_it_was_asked_for() {
    let (mut node, db) = (Node::new(), pod("db", &[("app", 2000)]));
    node.restart(None);
    node.watch(PodEvent::ListAsked);
    node.start_unseen(&db, "app", Some("3,7"));
    node.synchronize();
    node.list(&[]);
    node.stop(&db, "app");
    node.sweep();
    assert_eq!(node.held(), "3,7");
}
