//! Victims, and the room that they leave.

use std::collections::BTreeMap;

use berth_cluster::ClusterPod;
use berth_managers::PodUid;

use crate::world::{World, on, pod, report, with};

/// `x` and `y` fill NUMA node 0, and `z` and `w` node 1.
fn full() -> (World, [ClusterPod; 4]) {
    let pods = [pod("x", 4), pod("y", 3), pod("z", 4), pod("w", 4)];
    (World::running(&pods.each_ref()), pods)
}

fn kept(world: &World, pod: &ClusterPod, candidates: &[(&'static str, &[&str])]) -> Vec<&'static str> {
    let mut candidates: BTreeMap<_, _> = candidates.iter().copied().collect();
    world.cluster.preempt(
        pod.clone(),
        &mut candidates,
        |victims| victims.iter().map(|&uid| PodUid::from(uid)).collect(),
        world.now,
    );
    candidates.into_keys().collect()
}

#[test]
fn victims_are_kept_only_where_the_pod_would_then_fit() {
    let ((world, _), big) = (full(), pod("big", 8));
    assert_eq!(kept(&world, &big, &[("a", &["x", "z"]), ("plain", &["v"]), ("none", &[])]), ["plain"]);
    assert_eq!(kept(&world, &big, &[("a", &["z", "w"])]), ["a"]);
}

#[test]
fn no_more_victims_die_while_the_first_ones_room_is_on_its_way() {
    let ((mut world, [.., z, w]), big) =
        (full(), with(&pod("big", 8), |pod| pod.nominated_node = Some("a".into())));
    assert_eq!(kept(&world, &big, &[("plain", &["v"])]), ["plain"]);
    world.put(with(&on("a", &z), |pod| pod.manifest.is_terminating = true));
    world.delete(on("a", &w));
    assert_eq!(kept(&world, &big, &[("plain", &["v"])]), [""; 0]);
}

#[test]
fn a_pod_of_no_higher_priority_leaves_a_nominated_pod_its_room() {
    let ((mut world, [x, y, z, w]), big) =
        (full(), with(&pod("big", 8), |pod| pod.nominated_node = Some("a".into())));
    world.put(big.clone());
    world.put(with(&on("a", &z), |pod| pod.manifest.is_terminating = true));
    world.delete(on("a", &w));
    world.publish("a", &report(&[&x, &y, &z]));
    assert!(!world.has_room_for(2));
    assert!(world.passes(&with(&pod("urgent", 2), |pod| pod.manifest.priority = 1), "a"));
    world.delete(big);
    assert!(world.has_room_for(2));
}
