//! The pickers and their options.

use berth_managers::CpuOption::{self, *};
use berth_managers::{Allocator, CpuPolicy, Policy, PolicyError, Reservation, TopologyPolicy};
use berth_topology::Machine;

use crate::node::{Node, cpu_policy, irregular, uniform};

fn node(machine: Machine, reserved: &str, options: &[CpuOption]) -> Node {
    Node::new(machine, &cpu_policy(reserved, options, TopologyPolicy::None))
}

fn hybrid() -> Machine {
    irregular(&[(0, "0-1 2-3 4-5 6 7 8 9", 32)])
}

#[test]
fn the_packed_picker_takes_whole_cores_and_then_fills_broken_ones() {
    assert_eq!([1, 2, 3].map(|count| node(uniform(1, 1, 1, 4), "0", &[]).cpus(count)), ["4", "1,5", "1,4-5"]);
}

#[test]
fn a_reservation_by_count_is_picked_with_the_options_in_force() {
    let reserved = |options: &[CpuOption]| {
        let cpu =
            CpuPolicy::Static { reserved: Reservation::Count(2), options: options.iter().copied().collect() };
        Allocator::new(uniform(1, 1, 1, 4), &Policy { cpu, ..Policy::default() })
            .unwrap()
            .reserved_cpus()
            .to_string()
    };
    assert_eq!([reserved(&[]), reserved(&[DistributeAcrossCores])], ["0,4", "0-1"]);
}

#[test]
fn a_hybrid_chip_gives_a_whole_free_core_and_never_a_taken_thread() {
    let mut node = node(hybrid(), "0", &[]);
    assert_eq!([2, 1, 3, 2, 1].map(|count| node.cpus(count)), ["2-3", "6", "4-5,7", "8-9", "1"]);
}

#[test]
fn full_cores_never_includes_the_siblings_of_reserved_cpus() {
    // The kubelet would count CPUs 4 and 5 and give node 0 the second pod, with those two half cores.
    let mut node =
        Node::new(uniform(2, 1, 1, 3), &cpu_policy("0-1", &[FullCores], TopologyPolicy::SingleNode));
    assert_eq!([2, 2, 3].map(|count| node.cpus(count)), ["2,8", "3,9", "SMTAlignmentError"]);
}

#[test]
fn full_cores_of_several_sizes_are_combined_exactly_or_not_at_all() {
    // Threads are offline, which leaves cores of four and of three.
    let cpus = |count| node(irregular(&[(0, "0-3 4-7 8-10 12-14", 32)]), "0", &[FullCores]).cpus(count);
    assert_eq!([3, 6, 7, 5].map(cpus), ["8-10", "8-10,12-14", "4-10", "SMTAlignmentError"]);
    assert_eq!(node(hybrid(), "0", &[FullCores]).cpus(3), "2-3,6");
}

#[test]
fn distributing_spreads_only_what_one_node_cannot_hold() {
    let cpus = |count| node(uniform(2, 1, 1, 3), "0", &[FullCores, DistributeAcrossNodes]).cpus(count);
    assert_eq!([6, 8].map(cpus), ["3-5,9-11", "1-4,7-10"]);
}

#[test]
fn distributing_over_many_nodes_gives_even_shares() {
    for (sockets, count, shares) in [(2, 46, vec![7, 7, 8, 8, 8, 8]), (16, 19, vec![6, 6, 7])] {
        let machine = uniform(sockets, 4, 1, 4);
        let cpus = node(machine.clone(), "0", &[DistributeAcrossNodes]).cpus(count).parse().unwrap();
        let mut found: Vec<usize> =
            machine.nodes().iter().map(|node| node.cpus.overlap(&cpus)).filter(|&share| share > 0).collect();
        found.sort_unstable();
        assert_eq!(found, shares);
    }
}

#[test]
fn aligning_by_cache_passes_over_a_cache_that_has_too_few() {
    let cpus = |options| node(uniform(1, 1, 2, 4), "0-1,8-9", options).cpus(6);
    assert_eq!([cpus(&[]), cpus(&[AlignByCache])], ["2-4,10-12", "4-6,12-14"]);
}

#[test]
fn aligning_by_socket_admits_a_wider_set_within_one_socket() {
    // Each node has lost a core, so 16 CPUs no longer fit the two nodes that they would on an idle machine.
    for sockets in [2, 16] {
        let machine = uniform(sockets, 4, 1, 4);
        let reserved: Vec<String> =
            machine.nodes().iter().map(|node| node.cpus.first().unwrap().to_string()).collect();
        let cpus = |options| {
            Node::new(machine.clone(), &cpu_policy(&reserved.join(","), options, TopologyPolicy::Restricted))
                .cpus(16)
        };
        assert_eq!(cpus(&[]), "TopologyAffinityError");
        assert_eq!(
            machine.sockets()[0]
                .cpus
                .overlap(&cpus(&[AlignBySocket, DistributeAcrossCores]).parse().unwrap()),
            16
        );
    }
}

#[test]
fn strict_reservation_keeps_a_cpu_for_the_shared_pool() {
    let mut node = node(uniform(1, 1, 1, 4), "0", &[StrictReservation]);
    assert_eq!(node.allocator.shared_pool(&node.ledger).to_string(), "1-7");
    assert_eq!([7, 6].map(|count| node.cpus(count)), ["UnexpectedAdmissionError", "1-3,5-7"]);
    assert_eq!(node.allocator.shared_pool(&node.ledger).to_string(), "4");
}

#[test]
fn forbidden_combinations_are_refused_by_name() {
    let error = |machine, options, topology| {
        Allocator::new(machine, &cpu_policy("0", options, topology)).unwrap_err()
    };
    let pairs = [
        [FullCores, DistributeAcrossCores],
        [DistributeAcrossNodes, DistributeAcrossCores],
        [AlignByCache, DistributeAcrossCores],
        [AlignByCache, DistributeAcrossNodes],
    ];
    for pair in &pairs {
        let message = error(uniform(2, 1, 1, 2), pair, TopologyPolicy::None).to_string();
        assert!(pair.iter().all(|option| message.contains(option.name())), "{message}");
    }
    assert_eq!(
        error(uniform(2, 1, 1, 2), &[AlignBySocket], TopologyPolicy::SingleNode),
        PolicyError::SocketsUnderSingleNode
    );
}

#[test]
fn a_node_whose_cores_cannot_add_up_to_the_request_is_passed_over() {
    for topology in [TopologyPolicy::BestEffort, TopologyPolicy::SingleNode] {
        let machine = irregular(&[(0, "0-1 2-3 4-5", 32), (1, "6-7 8-9 10", 32)]);
        assert_eq!(Node::new(machine, &cpu_policy("0-1", &[FullCores], topology)).cpus(3), "6-7,10");
    }
}
