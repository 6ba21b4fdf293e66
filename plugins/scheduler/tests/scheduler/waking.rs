//! Pods that were turned down everywhere.

use berth_scheduler::{Obstacle, Outcome, Scoring};

use crate::world::{SILENCE, World, on, pod, report, with};

/// The pods that are woken, if the scheduler leaves them as they are.
fn woken(world: &mut World) -> Vec<String> {
    let mut next = || world.cluster.next_wake(world.now).inspect(|wake| world.cluster.woken(wake));
    std::iter::from_fn(&mut next).map(|wake| wake.pod.name).collect()
}

#[test]
fn a_pod_is_woken_once_and_only_by_room_on_a_node_that_turned_it_down() {
    let (big, waiter) = (pod("big", 8), pod("waiter", 8));
    let mut world = World::running(&[&big]);
    assert!(!world.passes(&waiter, "a"));
    world.run("elsewhere", &[]);
    world.run("a", &[&big, &pod("small", 1)]);
    assert_eq!(woken(&mut world), [""; 0]);
    for expected in [&["waiter"][..], &[]] {
        world.publish("a", &report(&[]));
        assert_eq!(woken(&mut world), expected);
    }
}

#[test]
fn the_most_urgent_pod_is_woken_first_and_the_rest_only_if_room_is_left() {
    let (plain, urgent) = (pod("plain", 8), with(&pod("urgent", 8), |pod| pod.manifest.priority = 1));
    let mut world = World::running(&[&pod("big", 8)]);
    assert!(!world.passes(&plain, "a") && !world.passes(&urgent, "a"));
    world.publish("a", &report(&[]));
    assert_eq!(world.cluster.next_wake(world.now).unwrap().pod.name, "urgent");
    world.bind(&urgent, "a", Some(Outcome::Bound));
    assert_eq!(world.cluster.next_wake(world.now), None);
}

#[test]
fn a_refusal_that_comes_during_a_wake_is_not_forgotten() {
    let (big, waiter) = (pod("big", 8), pod("waiter", 8));
    let mut world = World::running(&[&big]);
    world.passes(&waiter, "a");
    world.publish("a", &report(&[]));
    let wake = world.cluster.next_wake(world.now).unwrap();
    world.publish("a", &report(&[&big]));
    world.passes(&waiter, "a");
    world.cluster.woken(&wake);
    world.publish("a", &report(&[]));
    assert_eq!(woken(&mut world), ["waiter"]);
}

#[test]
fn a_node_that_falls_silent_wakes_the_pods_that_still_exist() {
    let (big, deleted) = (pod("big", 8), pod("deleted", 8));
    let mut world = World::running(&[&big]);
    world.delete(on("a", &big));
    assert!(!world.passes(&pod("waiter", 8), "a") && !world.passes(&deleted, "a"));
    world.delete(deleted);
    assert_eq!(woken(&mut world), [""; 0]);
    world.pass(SILENCE);
    assert_eq!(woken(&mut world), ["waiter"]);
}

#[test]
fn a_new_extender_wakes_the_pods_that_an_earlier_one_turned_down() {
    let told = |name, why: &str| {
        with(&pod(name, 8), |pod| pod.why_unschedulable = Some(format!("0/1 nodes are available: 1 {why}.")))
    };
    let (mut world, pods) = (
        World::unlisted(Scoring::Pack),
        [told("ours", Obstacle::Nominee.message()), told("other", "Insufficient cpu")],
    );
    for expected in [&["ours"][..], &[]] {
        world.list(&pods);
        assert_eq!(woken(&mut world), expected);
    }
}
