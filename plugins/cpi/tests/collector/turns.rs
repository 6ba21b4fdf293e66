//! Sharing the descriptor budget.

use std::collections::BTreeSet;

use berth_cpi::Target;
use berth_model::PodTraits;

use crate::node::Node;

#[test]
fn a_hundred_containers_on_128_cpus_are_all_counted_in_any_130_seconds() {
    let mut node = Node::new(128, 2048);
    let targets: Vec<_> = (0..100).map(|number| node.create(&format!("c{number}"))).collect();
    node.set_targets(&targets);

    let cycles = |node: &Node| node.values("berth_container_cycles_total");
    node.run(130);
    let mut before = cycles(&node);
    assert_eq!(before.len(), 100);
    for _ in 0..6 {
        node.run(130);
        let after = cycles(&node);
        assert!(before.iter().zip(&after).all(|(before, after)| after > before));
        before = after;
    }
    assert_eq!(node.kernel.borrow().most_descriptors, 2048);
    let coverage = node.values("berth_container_cpi_coverage_ratio");
    assert!(coverage.iter().all(|share| (0.06..0.09).contains(share)), "{coverage:?}");
}

#[test]
fn several_windows_give_each_container_one_turn_in_an_interval() {
    let mut node = Node::new(4, 8);
    node.set_targets(&["a", "b", "c"].map(|name| node.create(name)));

    let round = node.run(60).remove(0);
    let counted: BTreeSet<_> = round.samples.iter().map(|sample| sample.counts.len()).collect();
    assert_eq!(counted, [1].into());
    assert_eq!(node.values("berth_container_cycles_total"), [8000.0; 3]);
    assert_eq!(node.kernel.borrow().most_descriptors, 8);
}

#[test]
fn a_container_too_large_for_the_budget_is_reported_and_blocks_nobody() {
    let mut node = Node::new(8, 8);
    node.set_targets(&[node.create("large"), node.create("small")]);
    node.write("small", "cpuset.cpus.effective", "0");
    node.run(119);

    assert_eq!(node.dropped("over_budget"), 2.0);
    assert_eq!(node.values("berth_container_cpi_coverage_ratio"), [0.0, 10.0 / 60.0]);
}

#[test]
fn a_container_that_leaves_mid_window_loses_its_descriptors_and_series_at_once() {
    let mut node = Node::new(4, 64);
    node.set_targets(&[node.create("app")]);
    node.run(1);
    assert_eq!(node.kernel.borrow().descriptors, 8);

    node.set_targets(&[]);
    assert_eq!(node.kernel.borrow().descriptors, 0);
    assert_eq!(node.values("berth_cpi_open_descriptors"), [0.0]);
    assert_eq!(node.values("berth_container_"), []);
}

#[test]
fn a_pod_that_declines_counters_has_only_usage_series() {
    let mut node = Node::new(4, 64);
    let target = node.create("app");
    let traits = Some(PodTraits { declines_counters: true, ..PodTraits::default() });
    let declining = Target { traits, ..target.clone() };
    // The manifest can arrive after the container.
    node.set_targets(&[target]);
    node.run(1);
    node.set_targets(&[declining]);
    assert_eq!(node.kernel.borrow().descriptors, 0);

    assert_eq!(node.run(120).len(), 2);
    assert_eq!(node.kernel.borrow().opened_on.len(), 4);
    assert_eq!(node.values("berth_container_"), node.values("berth_container_cpu_usage_seconds_total"));
}
