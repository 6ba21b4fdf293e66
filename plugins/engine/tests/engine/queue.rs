//! Who gets freed room. The node has 7 CPUs to give out.

use std::time::Duration;

use berth_managers::{Manifest, MemoryKind, MemoryPolicy, PodEvent, PodSpec, Policy};
use berth_topology::NodeId;

use crate::node::Node;
use crate::pods::{machine, pod};

pub(crate) fn asking(name: &str, cpus: u64) -> PodSpec {
    pod(name, &[("app", cpus * 1000)])
}

/// Starts pods of these sizes.
pub(crate) fn fill<const N: usize>(node: &mut Node, sizes: [u64; N]) -> [PodSpec; N] {
    let mut names = 0..;
    sizes.map(|cpus| asking(&format!("resident{}", names.next().unwrap()), cpus)).map(|pod| {
        node.run(&pod).unwrap();
        pod
    })
}

/// Lets time pass while the kubelet keeps trying these pods, in vain.
pub(crate) fn keep_trying(node: &mut Node, pods: &[&PodSpec], seconds: u64) {
    for _ in 0..seconds / 10 {
        pods.iter().for_each(|pod| drop(node.start(pod, "app").unwrap_err()));
        node.wait(10);
    }
}

fn refusal(node: &mut Node, pod: &PodSpec) -> String {
    node.start(pod, "app").unwrap_err().to_string()
}

fn positions(node: &Node) -> Vec<(String, Option<usize>)> {
    node.view().unplaced().map(|unplaced| (unplaced.pod.name.clone(), unplaced.position)).collect()
}

#[test]
fn a_replacement_does_not_overtake_the_pod_that_has_waited() {
    let mut node = Node::new();
    let ([_, holder], waiter, replacement) = (fill(&mut node, [5, 2]), asking("waiter", 2), asking("new", 2));
    assert!(node.run(&waiter).unwrap_err().to_string().ends_with("Position in the node's queue: 1"));
    node.delete(&holder);

    let told = node.run(&replacement).unwrap_err().to_string();
    assert!(told.contains("kept for pods ahead of it") && told.ends_with("queue: 2"), "{told}");
    assert_eq!(positions(&node), [("new".into(), Some(2)), ("waiter".into(), Some(1))]);
    node.start(&waiter, "app").unwrap();
    assert_eq!(positions(&node), [("new".into(), Some(1))]);
}

#[test]
fn the_order_is_by_priority_and_then_by_age_whoever_tried_first() {
    let mut node = Node::new();
    let [_, first, second, third] = fill(&mut node, [4, 1, 1, 1]);
    let [young, old, important] =
        [("young", 0, 20), ("old", 0, 10), ("important", 5, 30)].map(|(name, priority, created)| {
            let pod = asking(name, 1);
            node.show_as(&pod, |pod| (pod.priority, pod.created) = (priority, Some(created)));
            refusal(&mut node, &pod);
            pod
        });
    for (ending, passed_over, next) in
        [(first, &[&young, &old][..], &important), (second, &[&young], &old), (third, &[], &young)]
    {
        node.delete(&ending);
        passed_over.iter().for_each(|pod| drop(refusal(&mut node, pod)));
        node.start(next, "app").unwrap();
    }
}

#[test]
fn a_later_pod_may_take_what_the_head_had_no_use_for_and_what_it_leaves_over() {
    let mut node = Node::new();
    let ([_, holder], head) = (fill(&mut node, [1, 5]), asking("head", 3));
    node.run(&head).unwrap_err();
    node.run(&asking("small", 1)).unwrap();
    node.delete(&holder);
    node.run(&asking("later", 2)).unwrap();
    node.run(&asking("last", 1)).unwrap_err();
    node.start(&head, "app").unwrap();
}

#[test]
fn freed_cpus_are_kept_for_a_head_that_needs_more_and_each_lapse_doubles_the_hold() {
    let mut node = Node::new();
    let ([_, mut holder], head) = (fill(&mut node, [5, 2]), asking("head", 4));
    node.run(&head).unwrap_err();
    for seconds in [120, 240] {
        let next = asking(&format!("after{seconds}"), 2);
        node.delete(&holder);
        node.show(&next);
        keep_trying(&mut node, &[&head, &next], seconds);
        node.wait(5);
        node.start(&next, "app").unwrap();
        holder = next;
    }
}

#[test]
fn where_pods_come_and_go_the_hold_widens_to_cpus_that_were_always_free() {
    let mut node = Node::new();
    let ([_, holder], head) = (fill(&mut node, [1, 1]), asking("head", 7));
    node.run(&head).unwrap_err();
    node.delete(&holder);
    node.run(&asking("early", 1)).unwrap();
    keep_trying(&mut node, &[&head], 130);
    node.run(&asking("late", 1)).unwrap_err();
}

#[test]
fn freed_memory_is_kept_too() {
    let policy = Policy { memory: MemoryPolicy::Static { reserved: [].into() }, ..Policy::default() };
    let mut node = Node::with(machine(1, 2), policy);
    let with_gib = |name, gib: u64| {
        let mut pod = pod(name, &[("app", 100)]);
        pod.containers[0].memory.insert(MemoryKind::Ordinary, gib << 30);
        pod
    };
    let (first, second, head) = (with_gib("first", 3), with_gib("second", 3), with_gib("head", 5));
    [&first, &second].into_iter().for_each(|pod| node.run(pod).unwrap());
    node.run(&head).unwrap_err();
    node.delete(&first);
    node.run(&with_gib("later", 2)).unwrap_err();
    node.delete(&second);
    node.start(&head, "app").unwrap();
}

#[test]
fn without_holds_only_a_pod_that_fits_now_is_waited_for() {
    let mut node = Node::new();
    node.configure_queue(|settings| settings.max_hold = Duration::ZERO);
    let [_, holder] = fill(&mut node, [5, 2]);
    node.run(&asking("head", 4)).unwrap_err();
    node.delete(&holder);
    node.run(&asking("later", 2)).unwrap();
}

#[test]
fn a_pod_that_can_never_fit_has_no_position_and_holds_nobody_up() {
    let mut node = Node::new();
    let [holder] = fill(&mut node, [7]);
    assert!(!node.run(&asking("giant", 8)).unwrap_err().to_string().contains("Position"));
    node.delete(&holder);
    node.run(&asking("later", 7)).unwrap();
    assert_eq!(positions(&node), [("giant".into(), None)]);
}

#[test]
fn a_pod_that_has_ended_or_is_no_longer_tried_holds_nobody_up() {
    let endings: [fn(&mut Node, &PodSpec); 5] = [
        |node, pod| node.watch(PodEvent::Deleted(pod.uid.clone())),
        |node, pod| node.show_as(pod, |pod| pod.is_terminating = true),
        |node, pod| node.show_as(pod, |pod| pod.finished = true),
        |node, _| node.list(&[]),
        |node, _| node.wait(100),
    ];
    for end in endings {
        let mut node = Node::new();
        let ([holder], waiter) = (fill(&mut node, [7]), asking("waiter", 7));
        node.run(&waiter).unwrap_err();
        node.delete(&holder);
        end(&mut node, &waiter);
        node.run(&asking("later", 7)).unwrap();
    }
}

#[test]
fn the_order_outlasts_a_restart_of_berth() {
    let (mut node, waiter) = (Node::new(), asking("waiter", 7));
    let mut listed = Manifest::new(waiter.clone());
    (listed.is_refused, listed.created) = (true, Some(0));
    node.restart(None);
    node.watch(PodEvent::Listed(vec![listed]));
    node.run(&asking("later", 1)).unwrap_err();
    node.start(&waiter, "app").unwrap();
}

#[test]
fn a_critical_pod_and_a_restart_do_not_queue() {
    let mut node = Node::new();
    let [resident, holder] = fill(&mut node, [5, 2]);
    node.show_as(&asking("waiter", 2), |pod| pod.priority = i32::MAX);
    refusal(&mut node, &asking("waiter", 2));
    node.delete(&holder);
    node.stop(&resident, "app");
    node.start(&resident, "app").unwrap();
    node.run(&PodSpec { node_critical: true, ..asking("critical", 2) }).unwrap();
}

#[test]
fn a_critical_pod_waits_for_room_that_can_come_and_else_starts_shared() {
    let mut node = Node::new();
    fill(&mut node, [6]);
    node.run(&PodSpec { node_critical: true, ..asking("waits", 2) }).unwrap_err();
    node.notices();
    let giant = PodSpec { node_critical: true, ..asking("giant", 8) };
    node.run(&giant).unwrap();
    let told = node.notices();
    assert!(told.contains("runs unpinned") && told.contains("Waiting will not help"), "{told}");
    assert_eq!((node.cpus(&giant, "app").as_str(), node.unpinned()), ("0,4", vec!["giant/app".to_owned()]));
}

#[test]
fn a_static_pod_that_can_never_fit_starts_shared_if_its_mirror_is_node_critical() {
    let (mut node, etcd) = (Node::new(), asking("static", 8));
    refusal(&mut node, &etcd);
    node.watch(PodEvent::CriticalMirror(etcd.uid.clone()));
    node.start(&etcd, "app").unwrap();
    assert_eq!(node.unpinned(), ["static/app"]);
}

#[test]
fn hugepages_that_are_kept_count_against_the_kernels_free_ones() {
    let policy = Policy { memory: MemoryPolicy::Static { reserved: [].into() }, ..Policy::default() };
    let (mut node, kind) = (Node::with(machine(1, 2), policy), MemoryKind::Hugepages(1 << 30));
    let [next, later] = ["next", "later"].map(|name| {
        let mut pod = asking(name, 1);
        pod.containers[0].memory.insert(kind, 1 << 30);
        pod
    });
    node.host.free_hugepages.insert((NodeId(0), kind), 0);
    node.run(&next).unwrap_err();
    node.host.free_hugepages.insert((NodeId(0), kind), 1 << 30);
    node.run(&later).unwrap_err();
    node.start(&next, "app").unwrap();
}
