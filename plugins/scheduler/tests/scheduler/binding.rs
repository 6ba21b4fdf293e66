//! Pods between their binding and their node's report. The nodes have 7 and 8 CPUs to give.

use std::time::Duration;

use berth_cluster::Update;
use berth_managers::{Prediction, Qos, ReportedPod, Standing};
use berth_scheduler::{Outcome, Scoring, Veto};

use crate::world::{SILENCE, World, container, on, pod, report, with};

#[test]
fn of_two_pods_that_passed_for_the_same_room_only_one_is_bound() {
    let (mut world, first, second) = (World::running(&[]), pod("first", 8), pod("second", 8));
    assert!(world.passes(&first, "a") && world.passes(&second, "a"));
    let mut reserve = |uid: &str| world.cluster.reserve(&uid.into(), "a", world.now).map(|it| it.to_string());
    assert_eq!(
        ["second", "first", "stranger"].map(&mut reserve),
        [Ok("main=1".into()), Err(Veto::Overtaken), Err(Veto::Unfiltered)]
    );
}

#[test]
fn a_binding_keeps_its_room_until_it_is_known_to_have_failed() {
    for (outcome, at_once, later) in
        [(Some(Outcome::Bound), false, false), (Some(Outcome::Refused), true, true), (None, false, true)]
    {
        let mut world = World::running(&[]);
        world.bind(&pod("big", 8), "a", outcome);
        world.publish("a", &report(&[]));
        assert_eq!(world.has_room_for(8), at_once, "{outcome:?}");
        world.pass(Duration::from_secs(100));
        assert_eq!(world.has_room_for(8), later, "{outcome:?}");
    }
}

#[test]
fn a_binding_in_doubt_does_not_stand_in_its_own_pods_way_and_ends_with_the_watchs_word() {
    let (mut world, big) = (World::running(&[]), pod("big", 8));
    world.run("b", &[]);
    world.bind(&big, "a", None);
    assert!(!world.has_room_for(8) && world.passes(&big, "a"));
    world.bind(&big, "b", None);
    world.put(on("b", &big));
    assert!(world.has_room_for(8));
    // The API server refuses a second binding, and the first stands.
    world.bind(&big, "b", Some(Outcome::Refused));
    assert!(!world.passes(&pod("other", 8), "b"));
}

#[test]
fn a_list_that_is_older_than_a_binding_does_not_undo_it_and_a_newer_one_does() {
    let (mut world, big) = (World::running(&[]), pod("big", 8));
    world.cluster.on_pod(Update::ListAsked, world.now);
    world.bind(&big, "a", Some(Outcome::Bound));
    world.put(big);
    world.cluster.on_pod(Update::ListEnded, world.now);
    assert!(!world.has_room_for(8));
    world.list(&[]);
    assert!(world.has_room_for(8));
}

#[test]
fn pods_that_others_bound_are_replayed_where_they_were_predicted() {
    for (prediction, has_room) in [("", true), ("main=1", false)] {
        let mut world = World::running(&[]);
        world.put(with(&on("a", &pod("small", 2)), |pod| {
            pod.manifest.prediction = Prediction::parse(prediction)
        }));
        assert_eq!(world.has_room_for(8), has_room);
    }
}

#[test]
fn a_pod_that_has_finished_is_free_at_once_and_one_deleted_by_force_only_when_its_node_says() {
    let big = pod("big", 8);
    let finished = with(&on("a", &big), |pod| pod.manifest.finished = true);
    let mut world = World::running(&[&big]);
    world.put(finished.clone());
    assert!(world.has_room_for(8));
    world.delete(finished);
    world.publish("a", &report(&[&big]));
    assert!(world.has_room_for(8), "a late report");

    let mut world = World::running(&[&big]);
    world.delete(on("a", &big));
    assert!(!world.has_room_for(8));
    world.publish("a", &report(&[]));
    assert!(world.has_room_for(8));
}

#[test]
fn a_node_is_silent_only_while_it_owes_a_report() {
    let (big, small) = (pod("big", 8), pod("small", 1));
    let changes: [&dyn Fn(&mut World); 2] =
        [&|world| world.put(on("a", &small)), &|world| world.delete(on("a", &big))];
    for change in changes {
        let mut world = World::running(&[&big]);
        world.pass(SILENCE * 10);
        change(&mut world);
        world.pass(SILENCE / 2);
        assert!(!world.has_room_for(8));
        world.pass(SILENCE / 2);
        assert!(world.has_room_for(8));
        world.run("a", &[&big, &small]);
        world.pass(SILENCE);
        assert!(!world.has_room_for(8));
    }
}

#[test]
fn what_berth_cannot_judge_passes() {
    let (mut world, huge, mut observer) = (World::running(&[]), pod("huge", 99), report(&[]));
    observer.is_enforcing = false;
    world.publish("observer", &observer);
    assert_eq!(
        world.cluster.filter(huge.clone(), &["a", "observer", "plain"], world.now).passed,
        ["observer", "plain"]
    );
    assert!(world.passes(&with(&huge, |pod| pod.manifest.spec.qos = Qos::Burstable), "a"));
    assert!(
        world.passes(&with(&huge, |pod| pod.manifest.spec.containers = vec![container("one", 1); 65]), "a")
    );
}

#[test]
fn packing_prefers_the_tightest_numa_node_and_spreading_the_emptiest() {
    for (scoring, scores) in [(Scoring::Pack, [8, 10, 9]), (Scoring::Spread, [10, 8, 9])] {
        let mut world = World::new(scoring);
        for (node, cpus) in [("a", 1), ("b", 5), ("c", 3)] {
            world.run(node, &[&pod(node, cpus)]);
        }
        let found = world.cluster.prioritize(pod("new", 2), &["a", "b", "c", "plain"], world.now);
        assert_eq!(found, ["a", "b", "c"].into_iter().zip(scores).collect::<Vec<_>>());
    }
}

#[test]
fn a_binding_in_doubt_outlasts_a_list_and_the_refusal_of_its_repetition() {
    let (mut world, big) = (World::running(&[]), pod("big", 8));
    world.bind(&big, "a", None);
    world.list(&[]);
    assert!(!world.has_room_for(8));
    world.bind(&big, "a", Some(Outcome::Refused));
    assert!(!world.has_room_for(8));
}

#[test]
fn a_finished_pods_room_is_left_to_the_nodes_queue_until_the_node_falls_silent() {
    let (big, waiter) = (pod("big", 8), pod("waiter", 8));
    let (mut world, mut report) = (World::running(&[&big]), report(&[&big]));
    world.put(on("a", &waiter));
    report.pods.push(ReportedPod::new(
        "waiter".into(),
        Standing::Waiting(waiter.manifest.spec.name),
        Default::default(),
    ));
    world.publish("a", &report);
    world.put(with(&on("a", &big), |pod| pod.manifest.finished = true));
    assert!(!world.has_room_for(8));
    world.pass(SILENCE);
    assert!(world.has_room_for(99));
}

#[test]
fn a_late_report_does_not_bring_back_a_pod_whose_room_was_given_away() {
    let (full, brief, heir) = (pod("full", 7), pod("brief", 2), pod("heir", 8));
    let ends: [&dyn Fn(&mut World); 3] = [
        &|world| world.delete(on("a", &brief)),
        &|world| world.delete(with(&on("a", &brief), |pod| pod.manifest.finished = true)),
        &|world| world.list(&[on("a", &full)]),
    ];
    for (number, end) in ends.into_iter().enumerate() {
        let mut world = World::running(&[&full]);
        world.put(on("a", &brief));
        end(&mut world);
        assert_eq!(world.bind(&heir, "a", Some(Outcome::Bound)), "main=1");
        world.publish("a", &report(&[&full, &brief]));
        assert!(!world.has_room_for(4), "end {number}");
    }
}

#[test]
fn a_pod_that_was_deleted_unreported_has_its_room_again_if_it_runs_on() {
    let (full, brief) = (pod("full", 7), pod("brief", 2));
    let (mut world, mut report) = (World::running(&[&full]), report(&[&full, &brief]));
    world.put(on("a", &brief));
    world.delete(on("a", &brief));
    world.publish("a", &report);
    assert!(world.has_room_for(8));
    report.pods[1].standing = Standing::Local;
    world.publish("a", &report);
    assert!(!world.has_room_for(8));
}

#[test]
fn room_that_was_given_away_stays_so_beside_a_queue_and_before_a_sweep() {
    let (full, brief, heir) = (pod("full", 7), pod("brief", 2), pod("heir", 8));
    let (mut queued, mut unswept) = (report(&[&full, &brief]), report(&[&full, &brief]));
    let waiting = Standing::Waiting(pod("waiter", 0).manifest.spec.name);
    queued.pods.push(ReportedPod::new("waiter".into(), waiting, Default::default()));
    unswept.pods[1].standing = Standing::Local;
    for (late, has_finished) in [(queued, false), (unswept, true)] {
        let mut world = World::running(&[&full]);
        world.put(on("a", &brief));
        world.delete(with(&on("a", &brief), |pod| pod.manifest.finished = has_finished));
        world.bind(&heir, "a", Some(Outcome::Bound));
        world.publish("a", &late);
        assert!(!world.has_room_for(4), "{:?}", late.pods);
    }
}
