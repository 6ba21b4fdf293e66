//! What the scheduler is told, and how the node keeps to it, on two sockets that have the CPUs 0-3,8-11 and 4-7,12-15.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Event, KubeletPolicies, Output};
use berth_managers::{
    Device, MemoryKind, MemoryPolicy, PodEvent, PodSpec, Prediction, Report, Standing, Token, TopologyPolicy,
};
use berth_topology::NodeId;

use crate::devices::{advise, gpu_pod, listing};
use crate::node::Node;
use crate::pods::{burstable, pod};

fn reporting() -> Node {
    let mut node = crate::devices::node(TopologyPolicy::SingleNode);
    node.reports = true;
    node.restart(Some(&[]));
    node
}

fn plain(name: &str, cpus: u64) -> PodSpec {
    pod(name, &[("app", cpus * 1000)])
}

fn predict(node: &mut Node, pod: &PodSpec, prediction: &str) {
    node.show_as(pod, |pod| pod.prediction = Prediction::parse(prediction));
}

fn start_unseen(node: &mut Node, pod: &PodSpec) {
    node.host.devices = Some(Ok(listing(&[(pod, &[])])));
    node.start(pod, "app").unwrap();
}

/// Those since the last call.
fn reports(node: &mut Node) -> Vec<Arc<Report>> {
    node.pass(Duration::from_millis(100));
    node.outputs
        .drain(..)
        .filter_map(|output| if let Output::Report(report) = output { Some(report) } else { None })
        .collect()
}

fn pods(node: &mut Node) -> Vec<String> {
    let report = reports(node).pop().unwrap();
    let standing = |standing: &Standing| {
        format!("{standing:?}")
            .replace(|c: char| !c.is_alphabetic(), " ")
            .split(' ')
            .next()
            .unwrap()
            .to_owned()
    };
    report
        .pods
        .iter()
        .map(|pod| format!("{} {} {}", pod.uid, standing(&pod.standing), pod.allocation.cpus()))
        .collect()
}

#[test]
fn a_burst_makes_one_report_and_what_changes_no_room_makes_none() {
    let (mut node, first) = (reporting(), plain("first", 2));
    reports(&mut node);
    node.show(&first);
    node.show(&plain("second", 2));
    assert_eq!(reports(&mut node).len(), 1);
    node.run(&first).unwrap();
    node.run(&burstable("web")).unwrap();
    node.wait(60);
    assert_eq!(reports(&mut node).len(), 0);
}

#[test]
fn a_report_has_the_room_of_running_unstarted_and_waiting_pods() {
    let (mut node, gone) = (reporting(), plain("gone", 2));
    start_unseen(&mut node, &plain("static", 5));
    node.run(&gone).unwrap();
    node.show(&plain("slow", 6));
    node.run(&plain("waiter", 4)).unwrap_err();
    node.stop(&gone, "app");
    node.delete(&gone);
    node.wait(6);
    assert_eq!(pods(&mut node), ["slow Bound 4-6,12-14", "static Local 1-2,8-10", "waiter Waiting 3,11"]);
}

#[test]
fn a_node_that_is_out_of_touch_says_nothing_and_an_observer_says_so() {
    let mut node = reporting();
    reports(&mut node);
    node.watch(PodEvent::Broken);
    start_unseen(&mut node, &plain("unseen", 2));
    assert_eq!(reports(&mut node).len(), 0);
    node.set_policies(KubeletPolicies::Static);
    assert!(!reports(&mut node).pop().unwrap().is_enforcing);
}

#[test]
fn a_pod_is_reported_once_the_kubelet_has_picked_its_devices() {
    let (mut node, train) = (reporting(), gpu_pod("train", 2));
    let device = |id: &str, near: &str| Device { id: id.into(), nodes: near.parse().unwrap() };
    let gpus = vec![device("0a", "0"), device("0b", "0"), device("1a", "1"), device("1b", "1")];
    node.host.devices = Some(Ok(listing(&[(&train, &[]), (&plain("unknown", 1), &["1b"])])));
    node.send(Event::Allocatable(
        [("gpu".into(), gpus), (Token::RESOURCE.into(), vec![device("numa0-0", "0")])].into(),
    ));
    node.show(&train);
    assert_eq!(pods(&mut node), [""; 0]);

    node.host.devices = Some(Ok(listing(&[(&train, &["1a"]), (&plain("unknown", 1), &["1b"])])));
    node.wait(6);
    let report = reports(&mut node).pop().unwrap();
    let lots: Vec<String> = report
        .devices
        .iter()
        .map(|lot| format!("{} {} {:?}", lot.count, lot.nodes, lot.holder.as_ref().map(|uid| uid.as_str())))
        .collect();
    assert_eq!(lots, ["2 0 None", "1 1 Some(\"train\")"]);
    assert_eq!(report.pods[0].allocation.cpus().to_string(), "4,12");
}

#[test]
fn hugepages_that_the_ledger_does_not_explain_are_reported() {
    let mut node = reporting();
    node.policy.memory = MemoryPolicy::Static { reserved: [].into() };
    let pages = MemoryKind::Hugepages(1 << 30);
    node.host.free_hugepages = [((NodeId(0), pages), 2 << 30), ((NodeId(1), pages), 1 << 30)].into();
    node.restart(Some(&[]));
    let others = reports(&mut node).pop().unwrap().other_hugepages.clone();
    assert_eq!(others.iter().map(|it| (it.node, it.bytes)).collect::<Vec<_>>(), [(NodeId(1), 1 << 30)]);
}

#[test]
fn pods_get_room_in_the_order_of_their_bindings_only_on_a_node_that_reports() {
    for (mut node, fits) in [(reporting(), true), (crate::devices::node(TopologyPolicy::SingleNode), false)] {
        let pods = [plain("first", 7), plain("second", 4), plain("third", 4)];
        pods.iter().for_each(|pod| node.show(pod));
        let started = [&pods[2], &pods[1], &pods[0]].map(|pod| node.start(pod, "app").is_ok());
        assert_eq!(started, [true, true, fits]);
    }
}

#[test]
fn a_prediction_only_chooses_among_equal_places_and_only_on_a_node_that_reports() {
    for (prediction, cpus) in [("app=1", "4,12"), ("app=0-1", "1,9"), ("app=7", "1,9"), ("other=1", "1,9")] {
        for topology in [TopologyPolicy::SingleNode, TopologyPolicy::Restricted, TopologyPolicy::BestEffort] {
            let (mut node, small) = (reporting(), plain("small", 2));
            node.policy.topology = topology;
            node.restart(Some(&[]));
            predict(&mut node, &small, prediction);
            node.start(&small, "app").unwrap();
            assert_eq!(node.cpus(&small, "app"), cpus, "{prediction} under {topology}");
        }
    }
    let (mut node, small, train) =
        (crate::devices::node(TopologyPolicy::SingleNode), plain("small", 2), gpu_pod("train", 2));
    predict(&mut node, &small, "app=1");
    node.start(&small, "app").unwrap();
    assert_eq!(node.cpus(&small, "app"), "1,9");

    let mut node = reporting();
    node.host.devices = Some(Ok(listing(&[(&train, &["0a"])])));
    predict(&mut node, &train, "app=1");
    node.start(&train, "app").unwrap();
    assert_eq!(node.cpus(&train, "app"), "1,9");
}

#[test]
fn advice_follows_the_prediction() {
    let (mut node, train) = (reporting(), gpu_pod("train", 2));
    predict(&mut node, &train, "app=1");
    assert_eq!(advise(&mut node, &["0a", "1a"], None), "1a");
}

#[test]
fn a_successor_has_the_room_of_a_pod_that_has_ended_and_is_not_yet_swept() {
    let endings: [fn(&mut Node, &PodSpec); 2] =
        [|node, pod| node.show_as(pod, |pod| pod.finished = true), |node, pod| node.remove(pod)];
    for end in endings {
        let (mut node, big) = (reporting(), plain("big", 8));
        node.run(&big).unwrap();
        reports(&mut node);
        end(&mut node, &big);
        node.show(&plain("next", 8));
        let pods = reports(&mut node).into_iter().flat_map(|report| report.pods.clone());
        assert_eq!(
            pods.map(|pod| format!("{} {}", pod.uid, pod.allocation.cpus())).collect::<Vec<_>>(),
            ["next 4-7,12-15"]
        );
    }
}

#[test]
fn every_unstarted_pod_has_its_room_in_the_report_however_many_there_are() {
    let mut node = reporting();
    (0..70).for_each(|number| node.show(&pod(&format!("shared-{number}"), &[("app", 10)])));
    node.show(&plain("big", 8));
    assert_eq!(pods(&mut node)[0], "big Bound 4-7,12-15");
}
