//! Running containers grow and shrink where they are.

use berth_managers::{
    Allocator, ContainerSpec, CpuOption, CpuPolicy, Device, MemoryKind, PodDevices, Policy, Requests, Role,
    Scope, TopologyPolicy,
};
use berth_topology::NodeId;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::node::{GIB, Node, app, cpu_policy, irregular, memory_policy, uniform};
use crate::promises::{has, machine, pod, policy};

/// The CPUs of a resized one-container pod, or the reason for refusing it.
fn resized(node: &mut Node, pod: usize, cpus: u64) -> String {
    node.resize(pod, &app(cpus, 1))
        .map_or_else(|refusal| refusal.reason.to_string(), |pod| pod.cpus().to_string())
}

#[test]
fn growth_takes_siblings_then_the_cache_then_the_node_then_the_nearest_node() {
    let mut node = Node::new(uniform(2, 2, 2, 2), &cpu_policy("0,16", &[], TopologyPolicy::BestEffort));
    let [.., last] = [6, 8, 4, 1].map(|cpus| node.cpus(cpus));
    assert_eq!(last, "10");
    (0..3).for_each(|pod| drop(node.ledger.remove(&pod.to_string().as_str().into())));
    assert_eq!(
        [2, 4, 8, 10].map(|cpus| resized(&mut node, 3, cpus)),
        ["10,26", "10-11,26-27", "8-11,24-27", "8-12,24-28"]
    );
}

#[test]
fn shrinking_keeps_whole_cores_beside_the_memory() {
    let mut node = Node::new(uniform(2, 1, 1, 4), &memory_policy(TopologyPolicy::BestEffort));
    assert_eq!(node.cpus(2), "1,9");
    assert_eq!([15, 4, 0, 2].map(|cpus| resized(&mut node, 0, cpus)), ["1-15", "1-2,9-10", "", "1,9"]);
}

#[test]
fn strict_policies_refuse_to_spill_while_a_new_container_would_not() {
    let grow = |topology| {
        let mut node = Node::new(uniform(2, 1, 1, 4), &cpu_policy("0,8", &[], topology));
        assert_eq!(node.cpus(2), "1,9");
        [8, 10].map(|cpus| resized(&mut node, 0, cpus))
    };
    assert_eq!(grow(TopologyPolicy::SingleNode), ["TopologyAffinityError"; 2]);
    assert_eq!(grow(TopologyPolicy::Restricted), ["TopologyAffinityError", "1-5,9-13"]);
    assert_eq!(grow(TopologyPolicy::BestEffort), ["1-4,9-12", "1-5,9-13"]);
}

#[test]
fn under_pod_scope_first_cpus_must_lie_with_the_pods_others() {
    let grow = |scope| {
        let policy = Policy { scope, ..cpu_policy("0,8", &[], TopologyPolicy::SingleNode) };
        let mut node = Node::new(uniform(2, 1, 1, 4), &policy);
        node.admit(&[ContainerSpec { name: "other".into(), ..app(6, 1) }, app(0, 1)]).unwrap();
        resized(&mut node, 0, 2)
    };
    assert_eq!([Scope::Container, Scope::Pod].map(grow), ["1-4,9-12", "TopologyAffinityError"]);
}

#[test]
fn first_cpus_follow_the_devices() {
    let node = Node::new(uniform(2, 1, 1, 4), &cpu_policy("0", &[], TopologyPolicy::SingleNode));
    let gpu = Device { id: "gpu".into(), nodes: "1".parse().unwrap() };
    let devices: PodDevices = [("app".into(), [("example.com/gpu".into(), vec![gpu])].into())].into();
    let pod = node.allocator.resize(&node.ledger, &"0".into(), &app(2, 1), Some(&devices)).unwrap();
    assert_eq!(pod.cpus().to_string(), "4,12");
}

#[test]
fn full_cores_are_never_split() {
    let policy = cpu_policy("0", &[CpuOption::FullCores], TopologyPolicy::None);
    let mut node = Node::new(uniform(1, 1, 1, 4), &policy);
    assert_eq!(node.cpus(2), "1,5");
    assert_eq!(
        [3, 8, 6].map(|cpus| resized(&mut node, 0, cpus)),
        ["SMTAlignmentError", "SMTAlignmentError", "1-3,5-7"]
    );
    let mut hybrid = Node::new(irregular(&[(0, "0 1-2", 8)]), &policy);
    assert_eq!([hybrid.cpus(2), resized(&mut hybrid, 0, 1)], ["1-2", "SMTAlignmentError"]);
}

#[test]
fn a_distributed_container_keeps_even_shares() {
    let machine = uniform(2, 1, 1, 8);
    let policy = cpu_policy("0", &[CpuOption::DistributeAcrossNodes], TopologyPolicy::None);
    let mut node = Node::new(machine.clone(), &policy);
    node.admit(&[app(20, 1)]).unwrap();
    let on_first = |cpus| node.resize(0, &app(cpus, 1)).unwrap().cpus().overlap(&machine.nodes()[0].cpus);
    assert_eq!([24, 16].map(on_first), [12, 8]);
}

#[test]
fn cpus_from_an_earlier_policy_stay_and_leave_a_shared_pool() {
    let mut node = Node::new(uniform(1, 1, 1, 2), &Policy::default());
    assert_eq!(node.cpus(2), "1,3");
    node.change(uniform(1, 1, 1, 2), &Policy { cpu: CpuPolicy::None, ..Policy::default() });
    assert_eq!(
        [4, 3, 2].map(|cpus| resized(&mut node, 0, cpus)),
        ["UnexpectedAdmissionError", "0-1,3", "1,3"]
    );
}

#[test]
fn offline_cpus_go_back_first_and_then_reserved_ones() {
    let mut node = Node::new(irregular(&[(0, "0 1 2 3 4", 8)]), &Policy::default());
    assert_eq!(node.cpus(3), "1-3");
    node.change(irregular(&[(0, "0 2 3 4", 8)]), &cpu_policy("2", &[], TopologyPolicy::None));
    assert_eq!([3, 2, 1].map(|cpus| resized(&mut node, 0, cpus)), ["1-3", "2-3", "3"]);
}

#[test]
fn a_refusal_says_what_is_free_and_what_would_help() {
    let mut node = Node::new(uniform(2, 1, 1, 4), &memory_policy(TopologyPolicy::SingleNode));
    assert_eq!([node.mems(2, 8), node.mems(4, 20)], ["0", "0"]);
    assert_eq!(
        node.resize(0, &app(4, 8)).unwrap_err().to_string(),
        "TopologyAffinityError: container app needs 4 CPUs, 8Gi memory: Resources cannot be allocated with Topology \
         locality under single-numa-node: it runs on NUMA nodes 0, and too few CPUs are free within reach. Wait until \
         other pods end, or ask for less, or create the pod anew, or set the policy to best-effort. Free now: node 0 has \
         1 CPU, 4Gi memory (in use alone); node 1 has 8 CPUs, 32Gi memory"
    );
    let refusal = node.resize(0, &app(2, 33)).unwrap_err().message;
    assert!(
        refusal.contains("stays on NUMA nodes 0, where too little is free. Waiting will not help"),
        "{refusal}"
    );
    node.resize(0, &app(2, 12)).unwrap();
    assert_eq!(node.ledger.charged(NodeId(0), MemoryKind::Ordinary), 32 * GIB);
}

/// Resizes one of a pod's containers and, unless that is refused, checks that it has its size and has not moved.
pub(crate) fn check_resize(node: &mut Node, pod: usize, container: &ContainerSpec) {
    let before = node.ledger.get(&pod.to_string().as_str().into()).cloned().unwrap_or_default();
    let (cpus, mems) =
        before.grant(&container.name).map(|old| (old.cpus.clone(), old.mems.clone())).unwrap_or_default();
    let Ok(after) = node.resize(pod, container) else { return };
    let mut others = before.grants.iter().filter(|grant| grant.container != container.name);
    assert!(others.all(|grant| after.grants.contains(grant)));
    let Some(grant) = after.grant(&container.name) else {
        return assert!(mems.is_empty() && container.cpu.whole().is_none());
    };
    assert!(
        node.allocator.has_size_of(grant, &Requests { cpu: container.cpu, memory: container.memory.clone() })
    );
    assert!(grant.cpus.is_subset(&cpus) || cpus.is_subset(&grant.cpus));
    assert_eq!(grant.mems, mems);
    assert_eq!(node.resize(pod, container).as_ref(), Ok(&after));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, ..ProptestConfig::default() })]

    #[test]
    fn resizes_keep_the_promises_and_move_nothing(
        machine in machine(),
        policy in policy(),
        pods in vec(pod(), 1..6),
        steps in vec((any::<[Index; 2]>(), 0..12u64, 1..12u64), 1..16),
    ) {
        prop_assume!(Allocator::new(machine.clone(), &policy).is_ok());
        let mut node = Node::new(machine.clone(), &policy);
        pods.iter().for_each(|pod| drop(node.admit(pod)));
        for ([pod, container], cpus, gib) in steps {
            let pod = pod.index(pods.len());
            let ContainerSpec { name, role, .. } = container.get(&pods[pod]).clone();
            let container = ContainerSpec { name, role, ..app(cpus, gib) };
            // With room to spare, only alignment, whole cores or memory can stand in the way.
            let free = &node.allocator.allocatable_cpus() - node.ledger.exclusive_cpus();
            if policy.topology == TopologyPolicy::BestEffort
                && !has(&policy, CpuOption::FullCores)
                && (role == Role::Init || node.allocator.memory_nodes().is_empty())
                && free.len() as u64 > cpus
            {
                let uid = pod.to_string().as_str().into();
                prop_assert_eq!(node.allocator.resize(&node.ledger, &uid, &container, None).err(), None);
            }
            check_resize(&mut node, pod, &container);
            for (_, pod) in node.ledger.iter().filter(|_| policy.topology == TopologyPolicy::SingleNode) {
                prop_assert!(pod.grants.iter().all(|grant| machine.nodes_of(&grant.cpus).len() <= 1));
                prop_assert!(policy.scope == Scope::Container || machine.nodes_of(&pod.cpus()).len() <= 1);
            }
        }
    }
}

#[test]
fn an_init_container_grows_into_what_waits_for_the_app_and_no_further() {
    let mut node = Node::new(uniform(1, 1, 1, 4), &memory_policy(TopologyPolicy::BestEffort));
    let init = |cpus, gib| ContainerSpec { name: "init".into(), role: Role::Init, ..app(cpus, gib) };
    let sidecar = ContainerSpec { name: "sidecar".into(), role: Role::Sidecar, ..app(1, 1) };
    let all: u64 =
        node.allocator.allocatable(NodeId(0)).find(|it| it.0 == MemoryKind::Ordinary).unwrap().1 / GIB;
    let before = node.admit(&[sidecar, init(1, 1), app(6, all - 1)]).unwrap();

    let grown = node.resize(0, &init(6, all - 1)).unwrap();
    assert_eq!(grown.grants[1].cpus, before.grants[2].cpus);
    assert_eq!((&grown.grants[0], &grown.grants[2]), (&before.grants[0], &before.grants[2]));
    assert!(node.resize(0, &init(7, 1)).is_err());
    assert!(node.resize(0, &init(6, all)).is_err());
}

#[test]
fn a_new_pod_is_advised_only_if_all_its_containers_would_fit() {
    let advises = |other| {
        let policy = Policy { scope: Scope::Pod, ..cpu_policy("0,8", &[], TopologyPolicy::SingleNode) };
        let mut node = Node::new(uniform(2, 1, 1, 4), &policy);
        node.admit(&[ContainerSpec { name: "other".into(), ..app(other, 1) }, app(2, 1)]).unwrap();
        node.resize(0, &app(6, 1)).unwrap_err().message.contains("create the pod anew")
    };
    assert_eq!([2, 4].map(advises), [true, false]);
}
