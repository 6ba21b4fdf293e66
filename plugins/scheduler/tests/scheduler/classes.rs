//! Pods are judged under the classes that each node would give them.

use berth_cluster::ClusterPod;
use berth_managers::{Class, ClassOffer, PodMetadata, Report, TopologyPolicy};
use berth_scheduler::{Obstacle, Outcome};

use crate::world::{World, pod, report, with};

/// The node's own policy is `single-numa-node`. CPUs 6-7 and 14-15, on its second NUMA node, are isolated.
fn offering() -> Report {
    let offer = |name: &str, namespace: &str, change: fn(&mut Class)| {
        let mut class = Class::default();
        class.name = name.into();
        change(&mut class);
        ClassOffer::new(class, vec![namespace.into()], None)
    };
    let mut report = report(&[]);
    report.machine = report.machine.with_isolated_cpus(&"6-7,14-15".parse().unwrap());
    report.classes.keeps_isolated_cpus = true;
    report.classes.offers = vec![
        offer("loose", "*", |class| class.topology = Some(TopologyPolicy::BestEffort)),
        offer("quiet", "*", |class| class.is_isolated = true),
        offer("telco", "telco", |_| {}),
    ];
    report
}

fn world() -> World {
    let mut world = World::running(&[]);
    world.publish("a", &offering());
    world
}

fn classed(name: &str, class: &str, cpus: u64) -> ClusterPod {
    with(&pod(name, cpus), |pod| {
        pod.manifest.metadata = PodMetadata::new([].into(), [(PodMetadata::CLASS, class)])
    })
}

#[test]
fn pods_that_differ_only_in_class_get_their_own_verdicts() {
    let mut world = world();
    let asks = [("", 8), ("loose", 8), ("quiet", 8), ("quiet", 4), ("", 7)];
    assert_eq!(
        asks.map(|(class, cpus)| world.passes(&classed("new", class, cpus), "a")),
        [false, true, false, true, true]
    );
}

#[test]
fn a_bound_pod_is_replayed_under_its_class() {
    let mut world = world();
    assert_eq!(world.bind(&classed("first", "quiet", 3), "a", Some(Outcome::Bound)), "main=1");
    assert!(!world.passes(&classed("second", "quiet", 2), "a") && world.has_room_for(7));
}

#[test]
fn a_pod_goes_only_to_a_node_that_offers_its_class_to_its_namespace() {
    let mut world = world();
    world.run("b", &[]);
    for (class, passed) in [("loose", &["a"][..]), ("telco", &[])] {
        let verdicts = world.cluster.filter(classed("new", class, 1), &["a", "b"], world.now);
        assert_eq!(verdicts.passed, passed);
        assert!(verdicts.refused.iter().all(|(_, obstacle)| *obstacle == Obstacle::Class));
    }
}
