//! Which stranded pods are evicted, and when.

use std::time::Duration;

use berth_engine::{Output, RescueStep};
use berth_managers::{Owner, PodEvent, PodMetadata, PodSpec};

use crate::node::Node;
use crate::pods::machine;
use crate::queue::{asking, fill, keep_trying};

fn rescuing(is_dry_run: bool) -> Node {
    let mut node = Node::new();
    node.configure_queue(|settings| {
        (settings.rescue_after, settings.is_dry_run) = (Some(Duration::from_secs(60)), is_dry_run)
    });
    node
}

fn owned(node: &mut Node, name: &str, cpus: u64, (kind, owner): (&str, &str)) -> PodSpec {
    let pod = asking(name, cpus);
    node.show_as(&pod, |pod| pod.traits.owner = Some(Owner { kind: kind.into(), name: owner.into() }));
    pod
}

fn rescues(node: &mut Node) -> Vec<(String, RescueStep)> {
    let rescue = |output| if let Output::Rescue(it) = output { Some((it.pod.name, it.step)) } else { None };
    node.outputs.drain(..).filter_map(rescue).collect()
}

#[test]
fn nothing_is_evicted_unless_that_is_asked_for() {
    let mut node = Node::new();
    let giant = owned(&mut node, "giant", 8, ("ReplicaSet", "web"));
    keep_trying(&mut node, &[&giant], 600);
    assert_eq!(rescues(&mut node), []);
}

#[test]
fn a_pod_is_evicted_once_it_has_waited_and_at_once_if_it_can_never_fit() {
    let mut node = rescuing(false);
    fill(&mut node, [7]);
    let (waiter, giant) =
        (owned(&mut node, "waiter", 2, ("Job", "a")), owned(&mut node, "giant", 8, ("Job", "b")));
    keep_trying(&mut node, &[&waiter, &giant], 10);
    assert_eq!(rescues(&mut node), [("giant".into(), RescueStep::Evict)]);
    keep_trying(&mut node, &[&waiter], 40);
    assert_eq!(rescues(&mut node), []);
    node.watch(PodEvent::Deleted(giant.uid));
    keep_trying(&mut node, &[&waiter], 20);
    assert_eq!(rescues(&mut node), [("waiter".into(), RescueStep::Evict)]);
}

#[test]
fn a_pod_whose_class_is_missing_is_given_time_for_the_settings_to_come() {
    let mut node = rescuing(false);
    node.metadata.insert("early".into(), PodMetadata::new([].into(), [(PodMetadata::CLASS, "new")]));
    let early = owned(&mut node, "early", 2, ("Job", "a"));
    keep_trying(&mut node, &[&early], 50);
    assert_eq!(rescues(&mut node), []);
    keep_trying(&mut node, &[&early], 20);
    assert_eq!(rescues(&mut node), [("early".into(), RescueStep::Evict)]);
}

#[test]
fn a_pod_that_would_start_at_its_next_try_stays_and_so_does_any_while_the_watch_is_down() {
    let mut node = rescuing(false);
    let ([holder], waiter) = (fill(&mut node, [7]), owned(&mut node, "waiter", 2, ("Job", "a")));
    node.watch(PodEvent::Broken);
    keep_trying(&mut node, &[&waiter], 100);
    node.watch(PodEvent::Resumed);
    node.delete(&holder);
    node.wait(10);
    assert_eq!(rescues(&mut node), []);
}

#[test]
fn an_owner_whose_pods_keep_landing_here_backs_off() {
    let (mut node, mut waits) = (rescuing(false), Vec::new());
    for number in 0..4 {
        let (giant, began) =
            (owned(&mut node, &format!("giant{number}"), 8, ("ReplicaSet", "web")), node.host.now);
        while rescues(&mut node).is_empty() {
            keep_trying(&mut node, &[&giant], 10);
        }
        waits.push((node.host.now - began).as_secs());
        node.watch(PodEvent::Deleted(giant.uid));
    }
    assert_eq!(waits, [10, 60, 120, 240]);
}

#[test]
fn evictions_for_different_owners_are_spaced_and_a_dry_run_names_each_pod_once() {
    let mut node = rescuing(true);
    let pods = ["a", "b", "c"].map(|name| owned(&mut node, name, 8, ("ReplicaSet", name)));
    for (seconds, expected) in [(30, &["a"][..]), (30, &["b"]), (30, &["c"]), (300, &[])] {
        keep_trying(&mut node, &pods.each_ref(), seconds);
        let expected: Vec<_> = expected.iter().map(|&name| (name.to_owned(), RescueStep::DryRun)).collect();
        assert_eq!(rescues(&mut node), expected);
    }
}

#[test]
fn bare_static_daemon_set_and_critical_pods_are_spared_and_told_so_once() {
    let mut node = rescuing(false);
    fill(&mut node, [7]);
    let (bare, fixed, critical) = (asking("bare", 1), asking("static", 1), asking("critical", 1));
    let agent = owned(&mut node, "agent", 1, ("DaemonSet", "agent"));
    node.show(&bare);
    node.show_as(&critical, |pod| {
        (pod.traits.owner, pod.traits.is_critical) =
            (Some(Owner { kind: "Job".into(), name: "a".into() }), true);
    });
    keep_trying(&mut node, &[&bare, &fixed, &agent, &critical], 300);
    let rescues = rescues(&mut node);
    assert!(
        rescues.len() == 4 && rescues.iter().all(|(_, step)| matches!(step, RescueStep::Spare(_))),
        "{rescues:?}"
    );
}

#[test]
fn a_pod_that_a_hold_keeps_waiting_is_stranded_too() {
    let mut node = rescuing(false);
    let ([_, holder], head) = (fill(&mut node, [5, 2]), asking("head", 4));
    node.run(&head).unwrap_err();
    node.delete(&holder);
    let later = owned(&mut node, "later", 2, ("Job", "a"));
    keep_trying(&mut node, &[&head, &later], 70);
    assert!(rescues(&mut node).contains(&("later".into(), RescueStep::Evict)));
}

#[test]
fn a_pod_that_can_fit_on_the_changed_machine_stays() {
    let mut node = rescuing(false);
    let giant = owned(&mut node, "giant", 8, ("Job", "a"));
    node.start(&giant, "app").unwrap_err();
    node.machine = machine(2, 2);
    node.reconfigure();
    node.wait(10);
    assert_eq!(rescues(&mut node), []);
}
