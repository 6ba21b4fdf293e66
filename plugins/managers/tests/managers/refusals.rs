//! What a refusal says.

use berth_managers::{ContainerSpec, CpuOption, Role, TopologyPolicy};

use crate::node::{Node, app, cpu_policy, memory_policy, uniform};

fn refusal(node: &mut Node, cpus: u64, gib: u64) -> String {
    node.admit(&[app(cpus, gib)]).unwrap_err().to_string()
}

#[test]
fn a_fragmented_machine_shows_each_nodes_room() {
    let mut node = Node::new(uniform(2, 1, 1, 4), &memory_policy(TopologyPolicy::SingleNode));
    assert_eq!([node.mems(4, 8), node.mems(4, 2)], ["0", "1"]);
    assert_eq!(
        refusal(&mut node, 6, 4),
        "TopologyAffinityError: container app needs 6 CPUs, 4Gi memory: Resources cannot be allocated with Topology \
         locality under single-numa-node: it must fit on 1 NUMA node, and does not. Wait until other pods end, or ask \
         for less, or set the policy to best-effort. Free now: node 0 has 3 CPUs, 24Gi memory (in use alone); node 1 \
         has 4 CPUs, 30Gi memory (in use alone)"
    );
}

#[test]
fn a_request_that_can_never_align_is_not_told_to_wait() {
    let refusal = |policy| refusal(&mut Node::new(uniform(2, 1, 1, 4), &memory_policy(policy)), 10, 4);
    assert!(
        refusal(TopologyPolicy::SingleNode)
            .contains("more than any one NUMA node has. Waiting will not help")
    );
    assert!(
        refusal(TopologyPolicy::Restricted)
            .contains("its CPUs fit on 2 NUMA nodes and its memory on 1 NUMA node")
    );
}

#[test]
fn memory_that_no_node_has_is_not_blamed_on_other_pods() {
    for policy in [TopologyPolicy::SingleNode, TopologyPolicy::BestEffort] {
        let mut node = Node::new(uniform(2, 1, 1, 4), &memory_policy(policy));
        node.mems(1, 1);
        let told = refusal(&mut node, 1, 40);
        let can_fit = policy == TopologyPolicy::BestEffort;
        assert!(told.contains("one NUMA node has"), "{told}");
        assert_eq!(
            [told.contains("same group"), told.contains("Wait until other pods end")],
            [can_fit; 2],
            "{told}"
        );
    }
}

#[test]
fn alike_nodes_of_a_large_machine_are_named_together() {
    let mut node =
        Node::new(uniform(16, 4, 1, 8), &cpu_policy("0", &[CpuOption::FullCores], TopologyPolicy::None));
    assert_eq!(
        refusal(&mut node, 3, 1),
        "SMTAlignmentError: container app needs 3 CPUs: requested 3 cpus not multiple cpus per core = 2. Waiting will \
         not help; ask for 4, or turn full-pcpus-only off. Free now: node 0 has 14 CPUs; nodes 1-63 each have 16 CPUs"
    );
}

#[test]
fn a_container_that_an_init_container_ties_to_a_full_node_is_told_so() {
    let mut node = Node::new(uniform(2, 1, 1, 4), &memory_policy(TopologyPolicy::SingleNode));
    let init = ContainerSpec { name: "init".into(), role: Role::Init, ..app(1, 1) };
    let refusal = node.admit(&[init, app(8, 1)]).unwrap_err().to_string();
    assert!(
        refusal
            .contains("an init container has on 0. Waiting will not help; set topologyManagerScope to pod"),
        "{refusal}"
    );
}

#[test]
fn a_request_that_only_the_reservation_rules_out_is_not_told_to_wait() {
    let mut node = Node::new(uniform(2, 1, 1, 4), &cpu_policy("0,4", &[], TopologyPolicy::SingleNode));
    assert!(refusal(&mut node, 8, 1).contains("Waiting will not help"));
}

#[test]
fn of_many_unlike_nodes_only_the_freest_are_listed() {
    let mut node = Node::new(uniform(16, 1, 1, 16), &memory_policy(TopologyPolicy::SingleNode));
    (1..=16).for_each(|size| assert_eq!(node.mems(16 + size.min(15), 1), (size - 1).to_string()));
    let refusal = refusal(&mut node, 20, 1);
    assert!(
        refusal.contains("Free now: node 0 has 14 CPUs") && refusal.ends_with("; 8 more with less"),
        "{refusal}"
    );
}
