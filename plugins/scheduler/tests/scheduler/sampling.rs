//! Clusters in which more nodes have room than the scheduler needs to choose from.

use std::collections::BTreeSet;

use berth_scheduler::{Cluster, Scoring};

use crate::world::{SILENCE, World, pod, report};

/// Nodes of which only the `roomy` could take a pod of 8 CPUs, and their names.
fn cluster(count: usize, percentage: u8, roomy: impl Fn(usize) -> bool) -> (World, Vec<String>) {
    let mut world = World::new(Scoring::Pack);
    world.cluster = Cluster::new(Scoring::Pack, SILENCE).sampling(percentage);
    let (empty, full) = (report(&[]), report(&[&pod("big", 8)]));
    let names: Vec<String> = (0..count).map(|number| number.to_string()).collect();
    for (number, name) in names.iter().enumerate() {
        world.publish(name, if roomy(number) { &empty } else { &full });
    }
    (world, names)
}

fn passed(world: &mut World, names: &[String]) -> Vec<String> {
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    world.cluster.filter(pod("new", 8), &names, world.now).passed.into_iter().map(String::from).collect()
}

#[test]
fn as_many_pass_as_the_stock_scheduler_would_score() {
    for (count, percentage, expected) in
        [(0, 0, 0), (99, 0, 99), (150, 0, 100), (500, 0, 230), (500, 80, 400), (500, 100, 500)]
    {
        let (mut world, names) = cluster(count, percentage, |_| true);
        assert_eq!(passed(&mut world, &names).len(), expected, "{percentage}% of {count}");
    }
}

#[test]
fn every_node_with_room_has_its_turn() {
    let (mut world, names) = cluster(600, 1, |number| number % 2 == 0);
    let seen: BTreeSet<String> = (0..3).flat_map(|_| passed(&mut world, &names)).collect();
    assert_eq!(seen, names.into_iter().step_by(2).collect());
}

#[test]
fn the_only_node_with_room_is_found_wherever_the_search_begins() {
    let (mut world, names) = cluster(300, 1, |number| number == 7);
    let others: Vec<String> = (0..300).map(|number| format!("other-{number}")).collect();
    others.iter().for_each(|name| world.publish(name, &report(&[])));
    for _ in 0..3 {
        assert_eq!(passed(&mut world, &others).len(), 100);
        assert_eq!(passed(&mut world, &names), ["7"]);
    }
}

#[test]
fn nodes_without_berth_do_not_end_the_search() {
    let (mut world, own) = cluster(1, 1, |_| true);
    let names: Vec<String> = (0..300).map(|number| format!("without-berth-{number}")).chain(own).collect();
    assert_eq!(passed(&mut world, &names), names);
}
