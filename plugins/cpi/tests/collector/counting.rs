//! From per-CPU readings to a sample, or to none.

use berth_cpi::{Counters, Counts};
use berth_topology::{Core, Machine, Parts};
use nix::errno::Errno;

use crate::node::{Node, machine, reading};

/// Gives one container a turn, and returns its counts. `meddle` runs in the middle of the window.
fn one_turn(node: &mut Node, meddle: impl FnOnce(&mut Node)) -> Vec<Counts> {
    node.set_targets(&[node.create("app")]);
    node.run(1);
    meddle(node);
    let round = node.run(59).remove(0);
    round.samples.into_iter().flat_map(|sample| sample.counts).collect()
}

#[test]
fn each_cpu_is_scaled_before_the_sum() {
    let mut node = Node::new(3, 64);
    let readings = [reading(100, 100, 4, 1), reading(600, 100, 4, 4), reading(0, 0, 0, 0)];
    node.kernel.borrow_mut().readings = (0..).zip(readings.map(Ok)).collect();

    assert_eq!(one_turn(&mut node, |_| {}), [Counts { core_kind: 0, cycles: 1000, instructions: 500 }]);
    assert_eq!(node.values("berth_container_cpi{"), [2.0]);
    assert_eq!(node.values("berth_container_cpi_coverage_ratio"), [6.25 / 60.0]);
}

#[test]
fn counts_that_come_without_times_are_taken_as_they_are() {
    let mut node = Node::new(1, 64);
    node.kernel.borrow_mut().readings.insert(0, Ok(reading(600, 200, 0, 0)));

    assert_eq!(one_turn(&mut node, |_| {}), [Counts { core_kind: 0, cycles: 600, instructions: 200 }]);
}

#[test]
fn kinds_of_core_are_summed_apart() {
    let plain = machine(3);
    let cores =
        plain.cores().iter().zip([1, 1, 0]).map(|(core, kind)| Core { kind, ..core.clone() }).collect();
    let parts =
        Parts { sockets: plain.sockets().into(), nodes: plain.nodes().into(), cores, ..Parts::default() };
    let mut node = Node::on(&Machine::new(parts).unwrap(), 64, Counters::Hardware);

    let counts = one_turn(&mut node, |_| {});
    assert_eq!(
        counts.iter().map(|sum| (sum.core_kind, sum.cycles)).collect::<Vec<_>>(),
        [(0, 2000), (1, 4000)]
    );
}

#[test]
fn each_turn_opens_the_cpuset_of_that_moment() {
    let mut node = Node::new(8, 64);
    node.set_targets(&[node.create("app")]);
    node.write("app", "cpuset.cpus.effective", "2-3");
    node.run(30);
    // CPU 9 has come online since the machine was read.
    node.write("app", "cpuset.cpus.effective", "5,9");
    node.run(60);

    assert_eq!(node.kernel.borrow().opened_on, [2, 3, 5, 9]);
}

#[test]
fn one_bad_cpu_drops_the_whole_sample() {
    for (answer, reason) in [
        (Err(Errno::EIO), "read_failed"),
        (Err(Errno::ENODEV), "cpu_offline"),
        (Ok(reading(0, 0, 1, 0)), "not_scheduled"),
    ] {
        let mut node = Node::new(4, 64);
        node.kernel.borrow_mut().readings.insert(2, answer);

        assert_eq!(one_turn(&mut node, |_| {}), [], "{reason}");
        assert_eq!(node.dropped(reason), 1.0, "{reason}");
        assert_eq!(node.values("berth_container_cycles_total"), [], "{reason}");
    }
}

#[test]
fn a_failed_open_closes_the_groups_before_it() {
    let mut node = Node::new(4, 64);
    node.kernel.borrow_mut().refusals.insert(2, Errno::EMFILE);

    let counts = one_turn(&mut node, |node| {
        assert_eq!(node.kernel.borrow().descriptors, 0);
        assert_eq!(node.dropped("open_failed"), 1.0);
    });
    assert_eq!(counts, []);
}

#[test]
fn a_cpuset_that_changes_in_the_window_drops_the_sample_even_if_it_changes_back() {
    let mut node = Node::new(4, 64);
    let counts = one_turn(&mut node, |node| {
        node.write("app", "cpuset.cpus.effective", "0-1");
        node.run(3);
        node.write("app", "cpuset.cpus.effective", "0-3");
    });
    assert_eq!((counts, node.dropped("cpuset_changed")), (vec![], 1.0));
}

#[test]
fn a_cpuset_that_changes_at_the_last_moment_drops_the_sample() {
    let mut node = Node::new(4, 64);
    let counts = one_turn(&mut node, |node| {
        node.run(8);
        node.write("app", "cpuset.cpus.effective", "0-1");
    });
    assert_eq!((counts, node.dropped("cpuset_changed")), (vec![], 1.0));
}

#[test]
fn a_cgroup_that_vanishes_loses_its_sample_and_series() {
    let mut node = Node::new(4, 64);

    assert_eq!(one_turn(&mut node, |node| node.remove("app")), []);
    assert_eq!(node.dropped("cgroup_gone"), 1.0);
    assert_eq!(node.values("berth_container_"), []);
}

#[test]
fn an_idle_or_dropped_turn_removes_the_cpi_and_keeps_the_totals() {
    for answer in [Ok(reading(0, 0, 0, 0)), Err(Errno::EIO)] {
        let mut node = Node::new(1, 64);
        one_turn(&mut node, |_| {});
        node.kernel.borrow_mut().readings.insert(0, answer);

        assert_eq!(node.run(60)[0].samples[0].counts, []);
        assert_eq!(node.values("berth_container_cpi{"), []);
        assert_eq!(node.values("berth_container_cycles_total"), [2000.0]);
    }
}

#[test]
fn software_events_are_opened_and_never_reported() {
    let mut node = Node::on(&machine(2), 64, Counters::Software);

    assert_eq!(one_turn(&mut node, |node| assert_eq!(node.values("berth_cpi_open_descriptors"), [4.0])), []);
    assert_eq!(node.values(r#"berth_cpi_available{reason="software_events"}"#), [0.0]);
    for series in ["berth_container_cpi", "berth_container_cycles", "berth_container_instructions"] {
        assert_eq!(node.values(series), [], "{series}");
    }
}
