//! Pods that have their devices and no container yet, on two sockets that have the CPUs 0-3,8-11 and 4-7,12-15.

use std::time::Duration;

use berth_engine::Output;
use berth_managers::{Owner, PodSpec, TopologyPolicy};

use crate::devices::{gpu_pod, listing, node};
use crate::node::Node;
use crate::pods::pod;

fn plain(name: &str, cpus: u64) -> PodSpec {
    pod(name, &[("app", cpus * 1000)])
}

/// A pod of 6 CPUs that the kubelet has given a device on node 0, which has 7 to give.
fn with_slow_pod(topology: TopologyPolicy) -> (Node, PodSpec) {
    let (mut node, slow) = (node(topology), gpu_pod("slow", 6));
    node.show(&slow);
    node.host.devices = Some(Ok(listing(&[(&slow, &["0a"])])));
    (node, slow)
}

#[test]
fn a_later_pod_is_placed_around_one_that_has_its_devices_also_after_a_restart() {
    for topology in [TopologyPolicy::SingleNode, TopologyPolicy::Restricted, TopologyPolicy::BestEffort] {
        let ((mut node, slow), first, second) =
            (with_slow_pod(topology), plain("first", 2), plain("second", 2));
        node.run(&first).unwrap();
        node.restart(Some(&[&slow, &first]));
        node.run(&second).unwrap();
        assert_eq!(node.held(), "4-5,12-13");
        node.start(&slow, "app").unwrap();
        assert_eq!(node.cpus(&slow, "app"), "1-3,9-11");
    }
}

#[test]
fn a_reservation_ends_with_its_pod_however_berth_hears_of_that() {
    let endings: [fn(&mut Node, &PodSpec); 5] = [
        |node, pod| node.delete(pod),
        |node, pod| node.show_as(pod, |pod| pod.finished = true),
        |node, pod| node.show_as(pod, |pod| pod.is_terminating = true),
        |node, _| node.list(&[]),
        // The watch is down, and only the kubelet knows.
        |node, _| node.host.devices = Some(Ok(listing(&[]))),
    ];
    for end in endings {
        let ((mut node, slow), next) = (with_slow_pod(TopologyPolicy::SingleNode), plain("next", 2));
        node.run(&plain("other", 2)).unwrap();
        end(&mut node, &slow);
        node.run(&next).unwrap();
        assert_eq!(node.cpus(&next, "app"), "1,9");
    }
}

#[test]
fn a_reservation_stands_while_the_kubelet_is_silent() {
    let (mut node, _) = with_slow_pod(TopologyPolicy::SingleNode);
    node.run(&plain("first", 2)).unwrap();
    node.host.devices = None;
    node.run(&plain("second", 2)).unwrap();
    assert_eq!(node.held(), "4-5,12-13");
}

#[test]
fn a_later_pod_of_any_priority_waits_for_reserved_room_and_can_be_rescued() {
    let ((mut node, slow), urgent) = (with_slow_pod(TopologyPolicy::SingleNode), plain("urgent", 2));
    node.configure_queue(|settings| settings.rescue_after = Some(Duration::from_secs(10)));
    node.run(&plain("big", 8)).unwrap();
    node.show_as(&urgent, |pod| {
        (pod.priority, pod.traits.owner) = (1000, Some(Owner { kind: "Job".into(), name: "urgent".into() }));
    });
    for _ in 0..2 {
        assert!(node.start(&urgent, "app").unwrap_err().to_string().contains("already have their devices"));
        node.wait(12);
    }
    assert!(node.outputs.iter().any(|output| matches!(output, Output::Rescue(it) if it.pod == urgent.name)));
    node.delete(&slow);
    node.start(&urgent, "app").unwrap();
}

#[test]
fn an_earlier_or_critical_pod_yields_only_if_it_has_another_place() {
    for name in ["early", "static-late"] {
        for (is_node_1_full, cpus) in [(false, "4,12"), (true, "1,9")] {
            let (mut node, early, slow) =
                (node(TopologyPolicy::SingleNode), plain(name, 2), gpu_pod("slow", 6));
            if is_node_1_full {
                node.run(&plain("big", 8)).unwrap();
            }
            if name == "early" {
                node.show(&early);
            }
            node.show(&slow);
            node.host.devices = Some(Ok(listing(&[(&slow, &["0a"]), (&early, &[])])));
            node.start(&early, "app").unwrap();
            assert_eq!(node.cpus(&early, "app"), cpus, "{name}");
        }
    }
}

#[test]
fn of_two_pods_with_devices_on_one_node_the_earlier_gets_the_room() {
    let ((mut node, slow), quick) = (with_slow_pod(TopologyPolicy::SingleNode), gpu_pod("quick", 6));
    node.host.devices = Some(Ok(listing(&[(&slow, &["0a"]), (&quick, &["0b"])])));
    node.run(&quick).unwrap_err();
    node.start(&slow, "app").unwrap();
}

#[test]
fn nothing_is_reserved_or_asked_without_a_topology_policy() {
    let ((mut node, _), next) = (with_slow_pod(TopologyPolicy::None), plain("next", 2));
    node.run(&next).unwrap();
    assert_eq!((node.cpus(&next, "app").as_str(), node.host.device_lookups), ("1,9", 0));
}
