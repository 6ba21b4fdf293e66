//! CPUs and memory following devices, and advice on devices. A device is written as its id, whose digits are its
//! nodes: `gpu1a` is on node 1, and `gpu` is nowhere known.

use berth_managers::TopologyPolicy::{self, BestEffort, Restricted, SingleNode};
use berth_managers::{ContainerSpec, Device, Devices, Misalignment, PodDevices, Policy, Qos, Role, Scope};
use berth_topology::NodeId;

use crate::node::{Node, app, memory_policy, pod, uniform};

/// Two nodes of 8 CPUs: 0-3,8-11 and 4-7,12-15.
fn node(topology: TopologyPolicy) -> Node {
    Node::new(uniform(2, 1, 1, 4), &memory_policy(topology))
}

pub(crate) fn devices(ids: &str) -> Devices {
    let mut devices = Devices::new();
    for id in ids.split_whitespace() {
        let nodes =
            id.bytes().filter(u8::is_ascii_digit).map(|digit| NodeId((digit - b'0').into())).collect();
        devices.entry(id[..3].into()).or_default().push(Device { id: id.into(), nodes });
    }
    devices
}

pub(crate) fn held(ids: &str) -> PodDevices {
    [("app".into(), devices(ids))].into()
}

pub(crate) fn asking(name: &str, role: Role, cpus: u64, counts: &[(&str, usize)]) -> ContainerSpec {
    let devices = counts.iter().map(|&(resource, count)| (resource.into(), count)).collect();
    ContainerSpec { name: name.into(), role, devices, ..app(cpus, 1) }
}

/// The nodes of the last container's CPUs and memory, or the refusal.
fn place(node: &mut Node, containers: &[ContainerSpec], ids: &str) -> String {
    node.admit_with(containers, &held(ids)).map_or_else(
        |refusal| refusal.to_string(),
        |pod| {
            let grant = pod.grants.last().unwrap();
            (&node.allocator.machine().nodes_of(&grant.cpus) | &grant.mems).to_string()
        },
    )
}

pub(crate) fn advice(node: &Node, containers: &[ContainerSpec], free: &str) -> Vec<String> {
    let chosen = node.allocator.choose_devices(
        &node.ledger,
        &pod("new", containers),
        &PodDevices::new(),
        &devices(free),
    );
    let ids = |container: &ContainerSpec| {
        chosen[&container.name]
            .values()
            .flatten()
            .map(|device| device.id.as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    containers.iter().map(ids).collect()
}

#[test]
fn cpus_and_memory_follow_the_device_under_every_policy_but_none() {
    assert_eq!(
        TopologyPolicy::ALL.map(|policy| place(&mut node(policy), &[app(2, 1)], "gpu1")),
        ["0", "1", "1", "1"]
    );
    assert_eq!(place(&mut node(SingleNode), &[app(0, 1)], "gpu1 nic01 fpg"), "1");
}

#[test]
fn a_pod_waits_for_room_beside_its_device_or_under_best_effort_goes_elsewhere_whole() {
    let crowded = |policy| {
        let mut node = node(policy);
        assert_eq!(place(&mut node, &[app(7, 1)], "gpu1"), "1");
        place(&mut node, &[app(2, 1)], "gpu1b")
    };
    assert_eq!(crowded(BestEffort), "0");
    let refusal = crowded(Restricted);
    assert!(
        refusal.contains("needs 2 CPUs, 1Gi memory near gpu on node 1") && refusal.contains("Wait until"),
        "{refusal}"
    );
}

#[test]
fn a_pod_whose_devices_can_never_align_is_told_to_be_replaced() {
    for policy in [Restricted, SingleNode] {
        for ids in ["gpu0 gpu1", "gpu0 nic1"] {
            let refusal = place(&mut node(policy), &[app(2, 1)], ids);
            assert!(
                refusal.starts_with("TopologyAffinityError")
                    && refusal.contains("replace it with a pod whose devices"),
                "{refusal}"
            );
        }
    }
    // This one would not fit with any devices.
    assert!(!place(&mut node(SingleNode), &[app(10, 1)], "gpu0").contains("replace it"));
}

#[test]
fn under_best_effort_a_container_of_several_nodes_includes_its_devices() {
    let mut node = Node::new(uniform(4, 1, 1, 4), &Policy { topology: BestEffort, ..Policy::default() });
    assert_eq!(place(&mut node, &[app(12, 1)], "gpu3"), "0,3");
}

#[test]
fn an_init_container_goes_where_its_heir_must_and_never_holds_it_back() {
    let init = |cpus| asking("init", Role::Init, cpus, &[]);
    let pod = node(SingleNode).admit_with(&[init(2), app(2, 1)], &held("gpu1")).unwrap();
    assert_eq!(pod.cpus().to_string(), "4,12");

    let mut node = node(SingleNode);
    assert_eq!(place(&mut node, &[app(4, 1)], "gpu1"), "1");
    assert_eq!(place(&mut node, &[init(6), app(2, 1)], "gpu1b"), "1");
}

#[test]
fn unknown_locality_is_reported_as_unknown_and_not_as_aligned() {
    let mut node = node(BestEffort);
    let pod = node.admit_with(&[app(2, 1)], &held("fpg gpu0 nic1")).unwrap();
    let found = Misalignment::find(node.allocator.machine(), &pod.grants[0], &devices("fpg gpu0 nic1"));
    assert_eq!(
        found.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "it is on NUMA nodes 0, and the locality of fpg fpg is unknown",
            "it is on NUMA nodes 0, away from nic nic1 on 1"
        ]
    );
}

#[test]
fn advice_keeps_devices_together_where_cpus_fit_and_near_the_other_resources() {
    let free = "gpu0a gpu0b gpu1a gpu1b gpu1c nic1";
    let ask = |node: &Node, counts: &[(&str, usize)]| {
        advice(node, &[asking("app", Role::App, 4, counts)], free).remove(0)
    };
    let mut node = node(SingleNode);
    assert_eq!(ask(&node, &[("gpu", 2)]), "gpu0a gpu0b");
    assert_eq!(ask(&node, &[("gpu", 3)]), "gpu1a gpu1b gpu1c");
    assert_eq!(ask(&node, &[("gpu", 1), ("nic", 1)]), "gpu1a nic1");
    assert_eq!(ask(&node, &[("gpu", 4)]), "gpu0a gpu0b gpu1a gpu1b");
    node.cpus(6);
    assert_eq!(ask(&node, &[("gpu", 2)]), "gpu1a gpu1b");
    // With no room anywhere the devices still stay together, so that the pod can align later.
    node.cpus(6);
    assert_eq!(ask(&node, &[("gpu", 1), ("nic", 1)]), "gpu1a nic1");
}

#[test]
fn advice_follows_the_scope_and_gives_an_init_container_its_heirs_devices() {
    let gpu = [("gpu", 1)];
    let containers = [
        asking("init", Role::Init, 1, &gpu),
        asking("a", Role::App, 4, &gpu),
        asking("b", Role::App, 4, &gpu),
    ];
    let free = "gpu0a gpu0b gpu1a gpu1b";
    assert_eq!(advice(&node(SingleNode), &containers, free), ["gpu0a", "gpu0a", "gpu1a"]);
    let by_pod = Node::new(uniform(2, 1, 1, 4), &Policy { scope: Scope::Pod, ..memory_policy(SingleNode) });
    assert_eq!(advice(&by_pod, &containers, free), ["gpu1a", "gpu1a", "gpu1b"]);
}

#[test]
fn advice_for_a_shared_pod_ignores_cpus_and_takes_unknown_devices_last() {
    let mut node = node(SingleNode);
    node.cpus(7);
    let mut pod = pod("web", &[asking("app", Role::App, 4, &[("gpu", 2)])]);
    pod.qos = Qos::Burstable;
    let chosen = node.allocator.choose_devices(
        &node.ledger,
        &pod,
        &PodDevices::new(),
        &devices("gpu gpu0a gpu0b gpu1a gpu1b"),
    );
    assert_eq!(chosen, held("gpu0a gpu0b"));
}

#[test]
fn init_containers_share_devices_with_each_other_and_not_with_a_running_sidecar() {
    let ask = |name, role, count| asking(name, role, 1, &[("nic", count)]);
    let containers = [
        ask("side", Role::Sidecar, 1),
        ask("one", Role::Init, 2),
        ask("two", Role::Init, 2),
        ask("app", Role::App, 1),
    ];
    assert_eq!(
        advice(&node(SingleNode), &containers, "nic0a nic0b nic0c"),
        ["nic0a", "nic0b nic0c", "nic0b nic0c", "nic0b"]
    );
}

#[test]
fn cpus_that_spill_over_from_the_devices_node_are_reported() {
    let mut node = Node::new(uniform(2, 1, 1, 4), &Policy { topology: BestEffort, ..Policy::default() });
    node.cpus(6);
    let pod = node.admit_with(&[app(4, 1)], &held("gpu0")).unwrap();
    let found = Misalignment::find(node.allocator.machine(), &pod.grants[0], &devices("gpu0"));
    assert_eq!(found[0].to_string(), "it is on NUMA nodes 0-1, partly away from gpu gpu0 on 0");
}
