//! Pods with devices, on two sockets that have the CPUs 0-3,8-11 and 4-7,12-15.

use std::time::Duration;

use berth_engine::{Denied, DeviceAsk, Event, Inventory, Output};
use berth_managers::{Device, DeviceListing, Devices, PodSpec, Policy, TopologyPolicy};
use berth_topology::NodeId;

use crate::node::Node;
use crate::pods::{machine, pod};

pub(crate) fn node(topology: TopologyPolicy) -> Node {
    Node::with(machine(2, 2), Policy { topology, ..Policy::default() })
}

pub(crate) fn gpu_pod(name: &str, cpus: u64) -> PodSpec {
    let mut pod = pod(name, &[("app", cpus * 1000)]);
    pod.containers[0].devices.insert("gpu".into(), 1);
    pod
}

/// An id begins with the device's node.
fn devices(ids: &[&str]) -> Vec<Device> {
    ids.iter()
        .map(|&id| Device { id: id.into(), nodes: [NodeId(id[..1].parse().unwrap())].into_iter().collect() })
        .collect()
}

pub(crate) fn listing(pods: &[(&PodSpec, &[&str])]) -> DeviceListing {
    let held = |ids: &[&str]| -> Devices {
        (!ids.is_empty()).then(|| ("gpu".into(), devices(ids))).into_iter().collect()
    };
    pods.iter().map(|(pod, ids)| (pod.name.clone(), [("app".into(), held(ids))].into())).collect()
}

pub(crate) fn advise(node: &mut Node, available: &[&str], inventory: Option<Inventory>) -> String {
    let ask = DeviceAsk {
        resource: "gpu".into(),
        available: devices(available),
        must_include: Vec::new(),
        count: 1,
    };
    node.send(Event::DeviceQuestion(ask, inventory));
    node.pass(Duration::from_millis(250));
    node.take(|output| if let Output::Advice(devices) = output { Some(devices[0].to_string()) } else { None })
}

#[test]
fn the_kubelet_is_asked_only_when_devices_could_change_a_decision() {
    let asks = |node: &mut Node, pod: &PodSpec| {
        node.host.device_lookups = 0;
        node.host.devices =
            Some(Ok(listing(&[(pod, if pod.containers[0].devices.is_empty() { &[] } else { &["1a"] })])));
        node.start(pod, "app").unwrap();
        node.host.device_lookups > 0
    };
    let (mut strict, train, plain) =
        (node(TopologyPolicy::SingleNode), gpu_pod("train", 2), pod("plain", &[("app", 2000)]));
    assert!(
        asks(&mut strict, &pod("unknown", &[("app", 2000)])),
        "without a manifest any pod may have devices"
    );
    strict.list(&[&train, &plain]);
    assert_eq!([asks(&mut strict, &train), asks(&mut strict, &plain)], [true, false]);
    assert_eq!(strict.cpus(&train, "app"), "4,12");
    assert!(!asks(&mut strict, &train), "a restart needs no answer");
    assert!(!asks(&mut node(TopologyPolicy::None), &train));
}

#[test]
fn devices_that_cannot_be_learnt_hold_a_pod_back_only_where_alignment_is_demanded() {
    for learnt in [Err("the kubelet is silent".to_owned()), Ok(DeviceListing::new())] {
        let (mut strict, mut lenient) = (node(TopologyPolicy::Restricted), node(TopologyPolicy::BestEffort));
        (strict.host.devices, lenient.host.devices) = (Some(learnt.clone()), Some(learnt));
        assert!(matches!(strict.run(&gpu_pod("train", 2)), Err(Denied::DevicesUnknown(_))));
        strict.start(&pod("static-etcd", &[("app", 2000)]), "app").unwrap();
        lenient.run(&gpu_pod("train", 2)).unwrap();
        assert!(lenient.notices().contains("is not aligned: cannot learn which devices"));
    }
}

#[test]
fn under_best_effort_a_misaligned_pod_starts_and_is_reported() {
    let (mut node, big, train) =
        (node(TopologyPolicy::BestEffort), pod("big", &[("app", 8000)]), gpu_pod("train", 2));
    node.run(&big).unwrap();
    node.host.devices = Some(Ok(listing(&[(&train, &["1a"])])));
    node.run(&train).unwrap();
    assert_eq!(node.cpus(&train, "app"), "1,9");
    assert!(
        node.notices().contains("container app is not aligned: it is on NUMA nodes 0, away from gpu 1a on 1")
    );
}

#[test]
fn a_container_that_started_without_berth_is_moved_only_once_its_devices_are_known() {
    let (mut node, train) = (node(TopologyPolicy::BestEffort), gpu_pod("train", 2));
    node.start_unseen(&train, "app", None);
    node.restart(Some(&[&train]));
    assert_eq!(node.held(), "");
    node.send(Event::Devices(Ok(listing(&[(&train, &["1a"])]))));
    assert_eq!(node.cpus(&train, "app"), "4,12");
}

#[test]
fn in_a_burst_advice_leaves_room_for_the_pods_ahead_and_sets_nothing_aside() {
    let mut node = node(TopologyPolicy::SingleNode);
    let (later, first, second) = (gpu_pod("later", 1), gpu_pod("first", 6), gpu_pod("second", 6));
    node.list(&[&later, &first, &second]);
    let inventory =
        |pods: &[(&PodSpec, &[&str])]| Inventory { allocatable: Devices::new(), listing: listing(pods) };

    assert_eq!(advise(&mut node, &["0a", "0b", "1a"], Some(inventory(&[(&first, &[])]))), "0a");
    assert_eq!(advise(&mut node, &["0b", "1a"], Some(inventory(&[(&first, &["0a"]), (&second, &[])]))), "1a");
    assert_eq!(node.held(), "");
}

#[test]
fn advice_heeds_where_another_plugins_devices_are_free() {
    let (mut node, mut train) = (node(TopologyPolicy::SingleNode), gpu_pod("train", 2));
    train.containers[0].devices.insert("nic".into(), 1);
    node.show(&train);
    let mut listing = listing(&[(&train, &[])]);
    listing
        .insert(pod("other", &[]).name, [("app".into(), [("nic".into(), devices(&["0n"]))].into())].into());
    let inventory = Inventory { allocatable: [("nic".into(), devices(&["0n", "1n"]))].into(), listing };
    assert_eq!(advise(&mut node, &["0a", "1a"], Some(inventory)), "1a");
}

#[test]
fn without_the_kubelets_list_pods_are_advised_in_turn_and_an_unknown_one_by_its_devices_alone() {
    let mut node = node(TopologyPolicy::SingleNode);
    node.list(&[&gpu_pod("whole-node", 8), &gpu_pod("small", 1)]);
    assert_eq!([(); 3].map(|()| advise(&mut node, &["1a", "0a"], None)), ["1a", "0a", "0a"]);
}
