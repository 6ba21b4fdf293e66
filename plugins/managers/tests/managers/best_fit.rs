//! What `best-fit` does better, each beside what the kubelet's placement does.

use berth_managers::CpuOption::{AlignBySocket, DistributeAcrossCores, DistributeAcrossNodes, FullCores};
use berth_managers::TopologyPolicy::{BestEffort, Restricted, SingleNode};
use berth_managers::{ContainerSpec, DeviceLot, Policy, Role, Scope, TopologyPolicy};
use berth_topology::Machine;
use itertools::Itertools;

use crate::devices::{advice, asking, devices, held};
use crate::node::{Node, app, cpu_policy, irregular, memory_policy, uniform};

/// The kubelet's answer and best-fit's.
fn both<T>(machine: &Machine, policy: &Policy, run: impl Fn(&mut Node) -> T) -> [T; 2] {
    [Node::new(machine.clone(), policy), Node::best_fit(machine.clone(), policy)]
        .map(|mut node| run(&mut node))
}

/// How many CPUs the last container has on each node, and its memory nodes.
fn place(node: &mut Node, containers: &[ContainerSpec], devices: &str) -> String {
    let grant = match node.admit_with(containers, &held(devices)) {
        Ok(mut pod) => pod.grants.pop().unwrap(),
        Err(refusal) => return refusal.reason.to_string(),
    };
    let counts = node.allocator.machine().nodes().iter().map(|node| node.cpus.overlap(&grant.cpus)).join(" ");
    if grant.mems.is_empty() { counts } else { format!("{counts} / {}", grant.mems) }
}

fn init(cpus: u64, gib: u64) -> ContainerSpec {
    ContainerSpec { name: "init".into(), role: Role::Init, ..app(cpus, gib) }
}

fn lot(node: &str, is_held: bool, count: usize) -> DeviceLot {
    DeviceLot::new("gpu".into(), node.parse().unwrap(), is_held.then(|| "other".into()), count)
}

const REFUSED: &str = "TopologyAffinityError";

#[test]
fn cpus_and_memory_lie_with_the_majority_of_the_devices() {
    let (machine, three) = (uniform(2, 1, 1, 4), "gpu0a gpu1a gpu1b");
    for (topology, kubelets) in
        [(TopologyPolicy::None, "4 0 / 0"), (BestEffort, "4 0 / 0-1"), (Restricted, REFUSED)]
    {
        let found = both(&machine, &memory_policy(topology), |node| place(node, &[app(4, 1)], three));
        assert_eq!(found, [kubelets, "0 4 / 1"], "{topology}");
    }
    let mut node = Node::best_fit(machine, &cpu_policy("0", &[], BestEffort));
    assert_eq!(place(&mut node, &[app(10, 1)], three), "2 8");
}

#[test]
fn distributed_cpus_are_spread_over_all_the_devices_nodes() {
    let four = "gpu0 gpu1 gpu2 gpu3";
    for topology in [BestEffort, Restricted] {
        for (options, cpus, expected) in [
            (&[DistributeAcrossNodes][..], 20, "5 5 5 5"),
            (&[DistributeAcrossNodes], 4, "1 1 1 1"),
            (&[DistributeAcrossNodes, FullCores], 12, "4 4 2 2"),
        ] {
            let mut node = Node::best_fit(uniform(2, 2, 1, 4), &cpu_policy("0", options, topology));
            assert_eq!(place(&mut node, &[app(cpus, 1)], four), expected, "{topology}");
        }
    }
}

#[test]
fn what_fits_one_node_is_not_split() {
    let crowded = |node: &mut Node| [4, 6].map(|cpus| place(node, &[app(cpus, 1)], "")).join(", ");
    for policy in [cpu_policy("0", &[], TopologyPolicy::None), cpu_policy("0", &[AlignBySocket], Restricted)]
    {
        assert_eq!(both(&uniform(1, 2, 1, 4), &policy, crowded), ["4 0, 2 4", "4 0, 0 6"]);
    }
}

#[test]
fn what_fits_one_cache_is_not_split_even_on_a_tighter_node() {
    let (machine, policy) = (uniform(2, 1, 2, 2), cpu_policy("0,2", &[], SingleNode));
    let caches = |node: &mut Node| {
        let cpus = node.admit(&[app(4, 1)]).unwrap().cpus();
        machine.caches().iter().filter(|cache| cache.cpus.intersects(&cpus)).count()
    };
    assert_eq!(both(&machine, &policy, caches), [2, 1]);
}

#[test]
fn an_init_container_goes_where_its_pod_will_fit_and_passes_its_room_on() {
    let machine = uniform(2, 1, 1, 4);
    let found = both(&machine, &memory_policy(SingleNode), |node| place(node, &[init(1, 1), app(8, 1)], ""));
    assert_eq!(found, [REFUSED, "0 8 / 1"]);
    let mut node = Node::best_fit(machine, &memory_policy(Restricted));
    assert_eq!(place(&mut node, &[init(2, 1), app(2, 40)], ""), "2 0 / 0-1");
    assert_eq!(node.ledger.exclusive_cpus().len(), 2);
}

#[test]
fn restricted_admits_resources_that_need_different_numbers_of_nodes() {
    for (cpus, gib, expected) in [(2, 40, "2 0 / 0-1"), (12, 1, "4 8 / 1")] {
        let found =
            both(&uniform(2, 1, 1, 4), &memory_policy(Restricted), |node| place(node, &[app(cpus, gib)], ""));
        assert_eq!(found, [REFUSED, expected]);
    }
    // With a CPU of each node reserved, not even an idle machine has 8 on one.
    let found =
        both(&uniform(2, 1, 1, 4), &cpu_policy("0,4", &[], Restricted), |node| place(node, &[app(8, 1)], ""));
    assert_eq!(found, [REFUSED, "7 1"]);
}

#[test]
fn restricted_still_refuses_more_nodes_than_an_idle_machine_would_take() {
    let mut node = Node::best_fit(uniform(2, 1, 1, 4), &cpu_policy("0", &[], Restricted));
    node.lots = vec![lot("0", false, 2), lot("1", false, 2)];
    assert_eq!(place(&mut node, &[app(2, 1)], "gpu0 gpu1"), REFUSED);
    assert_eq!(place(&mut node, &[app(2, 1)], "gpu0 nic1"), REFUSED);
    assert_eq!([4, 5, 5].map(|cpus| place(&mut node, &[app(cpus, 1)], "")), ["0 4", "5 0", REFUSED]);
}

#[test]
fn distributing_across_cores_goes_by_real_cores() {
    let machine = irregular(&[(0, "0-1 2-3 4-5", 8), (1, "6-7 8-9 10-11 12-13", 8)]);
    let policy = cpu_policy("0-1", &[DistributeAcrossCores], SingleNode);
    assert_eq!(both(&machine, &policy, |node| node.cpus(4)), ["2-5", "6,8,10,12"]);
    assert_eq!(both(&machine, &policy, |node| node.cpus(2)), ["2-3", "2,4"]);
}

#[test]
fn among_equals_the_tightest_node_is_taken() {
    let (machine, policy) = (uniform(2, 1, 1, 4), cpu_policy("4,12", &[], SingleNode));
    let found =
        both(&machine, &policy, |node| [2, 8].map(|cpus| place(node, &[app(cpus, 1)], "")).join(", "));
    assert_eq!(found, [format!("2 0, {REFUSED}"), "0 2, 8 0".into()]);
    let gpu = [asking("app", Role::App, 2, &[("gpu", 1)])];
    assert_eq!(both(&machine, &policy, |node| advice(node, &gpu, "gpu0 gpu1").concat()), ["gpu0", "gpu1"]);
}

#[test]
fn cpus_beside_free_devices_are_left_for_last() {
    let mut node = Node::best_fit(uniform(2, 1, 1, 4), &cpu_policy("0", &[], SingleNode));
    node.lots = vec![lot("0", false, 1), lot("1", true, 1)];
    assert_eq!([2, 6, 2].map(|cpus| place(&mut node, &[app(cpus, 1)], "")), ["0 2", "0 6", "2 0"]);

    // Where every node has some, each keeps CPUs for its own for as long as another has any to spare.
    let mut node = Node::best_fit(uniform(2, 1, 1, 4), &cpu_policy("0", &[], SingleNode));
    node.lots = vec![lot("0", false, 1), lot("1", false, 1)];
    assert_eq!([2, 2, 2].map(|cpus| place(&mut node, &[app(cpus, 1)], "")), ["2 0", "0 2", "0 2"]);
}

#[test]
fn a_refusal_does_not_blame_what_only_the_kubelet_demands() {
    let mut node = Node::best_fit(uniform(2, 1, 1, 4), &cpu_policy("0", &[], SingleNode));
    [5, 5].into_iter().for_each(|cpus| drop(node.admit(&[app(cpus, 1)]).unwrap()));
    let message = node.admit(&[init(1, 1), app(4, 1)]).unwrap_err().message;
    assert!(message.contains("it must fit on 1 NUMA node, and does not. Wait until"), "{message}");
}

#[test]
fn a_strict_policy_does_not_scatter_a_pod_whose_memory_fits_nowhere_as_a_whole() {
    let policy = Policy { scope: Scope::Pod, ..memory_policy(Restricted) };
    let found = both(&uniform(2, 1, 1, 4), &policy, |node| {
        node.admit(&[app(1, 1)]).unwrap();
        place(node, &[ContainerSpec { name: "side".into(), ..app(1, 20) }, app(1, 20)], "")
    });
    assert_eq!(found, ["UnexpectedAdmissionError"; 2]);
}

#[test]
fn containers_keep_off_the_node_that_a_later_one_needs_for_its_device() {
    let side = ContainerSpec { name: "side".into(), role: Role::Sidecar, ..app(1, 1) };
    let mut node = Node::best_fit(uniform(2, 1, 1, 4), &cpu_policy("0", &[], SingleNode));
    assert_eq!(place(&mut node, &[init(1, 1), side, app(8, 1)], "gpu1"), "0 8");
}

#[test]
fn in_pod_scope_each_container_lies_with_its_own_devices() {
    let mut node =
        Node::best_fit(uniform(2, 1, 1, 4), &Policy { scope: Scope::Pod, ..memory_policy(Restricted) });
    node.lots = vec![lot("0", false, 1), lot("1", false, 1)];
    let mut gpus = held("gpu1");
    gpus.insert("first".into(), devices("gpu0"));
    let pod =
        node.admit_with(&[ContainerSpec { name: "first".into(), ..app(2, 1) }, app(2, 1)], &gpus).unwrap();
    let nodes = pod.grants.iter().map(|grant| grant.nodes(node.allocator.machine()).to_string());
    assert_eq!(nodes.collect_vec(), ["0", "1"]);
}

#[test]
fn a_wide_container_keeps_to_one_socket_and_away_from_free_devices() {
    let mut node = Node::best_fit(uniform(2, 2, 1, 4), &cpu_policy("0-1", &[], Restricted));
    assert_eq!(place(&mut node, &[app(16, 1)], ""), "0 0 8 8");
    let mut node = Node::best_fit(uniform(2, 3, 1, 4), &cpu_policy("0", &[], Restricted));
    node.lots = vec![lot("1", false, 1), lot("4", false, 1)];
    assert_eq!(place(&mut node, &[app(16, 1)], ""), "0 0 0 8 0 8");
}

#[test]
fn advice_puts_most_devices_where_the_cpus_are() {
    let node = Node::best_fit(uniform(2, 1, 1, 4), &cpu_policy("0", &[], BestEffort));
    let three = [asking("app", Role::App, 8, &[("gpu", 3)])];
    assert_eq!(advice(&node, &three, "gpu0a gpu0b gpu1a gpu1b"), ["gpu1a gpu1b gpu0a"]);
}

#[test]
fn part_of_a_core_is_refused_as_such() {
    for scope in [Scope::Container, Scope::Pod] {
        let policy = Policy { scope, ..cpu_policy("0", &[FullCores], SingleNode) };
        assert_eq!(
            place(&mut Node::best_fit(uniform(2, 1, 1, 4), &policy), &[app(3, 1)], ""),
            "SMTAlignmentError"
        );
    }
}

#[test]
fn spread_cpus_go_to_free_cores_even_if_no_cache_has_enough() {
    let mut node =
        Node::best_fit(uniform(2, 1, 2, 4), &cpu_policy("0", &[DistributeAcrossCores], SingleNode));
    assert_eq!([6, 6].map(|cpus| place(&mut node, &[app(cpus, 1)], "")), ["6 0", "0 6"]);
}

#[test]
fn restricted_admits_a_small_container_beside_one_whose_memory_needs_several_nodes() {
    let small = ContainerSpec { name: "small".into(), ..app(0, 1) };
    for containers in [
        [small.clone(), app(2, 40)],
        [init(1, 40), app(2, 1)],
        [ContainerSpec { name: "large".into(), ..app(0, 40) }, app(2, 1)],
    ] {
        let mut node = Node::best_fit(uniform(2, 1, 1, 4), &memory_policy(Restricted));
        assert_eq!(place(&mut node, &containers, ""), "2 0 / 0-1");
    }
}

#[test]
fn a_large_node_without_cpus_does_not_make_memory_count_as_fitting_one() {
    let machine = irregular(&[(0, "0-1 2-3", 8), (1, "4-5 6-7", 8), (2, "", 64)]);
    let mut node = Node::best_fit(machine, &memory_policy(Restricted));
    assert_eq!(place(&mut node, &[app(2, 12)], ""), "2 0 0 / 0-1");
}
