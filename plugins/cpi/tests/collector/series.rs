//! What is read from cgroup files, and how it is labelled.

use std::fs;

use berth_cpi::{Counters, Target};

use crate::node::{Node, machine, target};

const USAGE: &str = "berth_container_cpu_usage_seconds_total";

#[test]
fn a_new_container_has_a_series_for_each_figure_that_its_cgroup_offers() {
    let mut node = Node::new(2, 64);
    let target = node.create("app");
    node.write("app", "cpu.stat", "usage_usec 1500000\nnr_periods 9\nnr_throttled 7\nthrottled_usec 250000");
    node.write("app", "io.pressure", "some avg10=0.00 total=2000000\nfull avg10=0.00 total=500000");
    node.set_targets(&[target]);

    let scrape = node.scrape().replace(r#"namespace="shop",pod="web",container="app""#, "..");
    assert_eq!(
        scrape.lines().filter_map(|line| line.strip_prefix("berth_container_")).collect::<Vec<_>>(),
        [
            "cpu_usage_seconds_total{..} 1.5",
            "cpu_throttled_seconds_total{..} 0.25",
            "cpu_throttled_periods_total{..} 7",
            r#"pressure_stalled_seconds_total{..,resource="io",kind="some"} 2.0"#,
            r#"pressure_stalled_seconds_total{..,resource="io",kind="full"} 0.5"#,
        ]
    );
}

#[test]
fn on_cgroup_v1_each_figure_comes_from_its_own_hierarchy_and_there_is_no_pressure() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("cpuset")).unwrap();
    fs::write(root.path().join("cpuset/cpuset.effective_cpus"), "0-3\n").unwrap();
    let mut node = Node::at(root, &machine(4), 64, Counters::Hardware);
    node.write("cpuacct/app", "cpuacct.usage", "1500000000");
    node.write("cpu/app", "cpu.stat", "nr_periods 9\nnr_throttled 7\nthrottled_time 250000000");
    node.write("cpuset/app", "cpuset.effective_cpus", "2-3");
    node.write("cpuset/app", "cpuset.effective_mems", "0");
    node.write("perf_event/app", "cgroup.procs", "");
    node.set_targets(&[target("app")]);

    assert_eq!(node.run(60)[0].samples[0].counts[0].cpi(), 2.0);
    assert_eq!(node.kernel.borrow().opened_on[..2], [2, 3]);
    assert_eq!(node.values(USAGE), [1.5]);
    assert_eq!(node.values("berth_container_cpu_throttled_"), [0.25, 7.0]);
    assert_eq!(node.values("berth_container_pressure_"), [0.0; 0]);
}

#[test]
fn cpu_use_is_the_mean_over_the_part_of_the_interval_that_was_seen() {
    let mut node = Node::new(4, 64);
    node.run(30);
    node.set_targets(&[node.create("app")]);
    node.write("app", "cpu.stat", "usage_usec 60000000");

    let rounds = node.run(90);
    assert_eq!(rounds.iter().map(|round| round.samples[0].cpu_use).collect::<Vec<_>>(), [2.0, 0.0]);
}

#[test]
fn a_restarted_container_has_the_series_of_its_latest_run_only() {
    let mut node = Node::new(2, 64);
    let old = node.create("old");
    let new = Target { name: old.name.clone(), ..node.create("new") };
    node.write("old", "cpu.stat", "usage_usec 9000000");
    node.set_targets(std::slice::from_ref(&old));
    node.run(1);
    node.set_targets(&[new, old]);

    assert_eq!(node.values(USAGE), [0.0]);
}

#[test]
fn label_values_are_escaped() {
    let mut node = Node::new(2, 64);
    node.set_targets(&[Target { name: "a\"b\\c\nd".into(), ..node.create("app") }]);

    assert!(node.scrape().contains(r#"container="a\"b\\c\nd""#));
}

#[test]
fn a_path_that_does_not_lead_below_the_root_is_ignored() {
    let mut node = Node::new(2, 64);
    let target = node.create("app");
    for path in ["/", "", "/app/../app"] {
        node.set_targets(&[Target { cgroup: path.into(), ..target.clone() }]);
        node.run(60);
        assert_eq!((node.values(USAGE), node.kernel.borrow().most_descriptors), (vec![], 0), "{path}");
    }
}
