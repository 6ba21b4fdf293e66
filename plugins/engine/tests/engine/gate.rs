//! The rules that the controller gives strict mode's gate.

use berth_engine::Command;
use berth_managers::{GateRules, MilliCpu, Owner, PodName, PodSpec, Qos, Unanswered};

use crate::node::Node;
use crate::pods::pod;

fn holds(rules: &GateRules, pod: &PodSpec) -> bool {
    rules.holds(Unanswered::new(&pod.uid, &pod.name, Qos::Guaranteed, MilliCpu(1000)))
}

fn one_cpu(namespace: &str, name: &str) -> PodSpec {
    PodSpec {
        name: PodName { namespace: namespace.into(), name: name.into() },
        ..pod(name, &[("app", 1000)])
    }
}

#[test]
fn critical_pods_their_replacements_and_pods_that_are_never_pinned_pass() {
    let mut node = Node::new();
    let critical = PodSpec { node_critical: true, ..one_cpu("net", "cni-abcde") };
    let overall = PodSpec { pod_level_resources: true, ..one_cpu("default", "overall") };
    let (lookalike, system) = (one_cpu("net", "cni-test"), one_cpu("kube-system", "dns"));
    node.list(&[&overall, &lookalike, &system]);
    node.show_as(&critical, |pod| {
        pod.traits.owner = Some(Owner { kind: "DaemonSet".into(), name: "cni".into() })
    });

    let rules = node.view().gate_rules(None).unwrap();
    for passed in [critical, overall, one_cpu("net", "cni-fghij"), one_cpu("kube-system", "new")] {
        assert!(!holds(&rules, &passed), "{}", passed.name);
    }
    for held in [lookalike, system, one_cpu("default", "new")] {
        assert!(holds(&rules, &held), "{}", held.name);
    }
}

#[test]
fn the_earlier_rules_stand_until_the_watch_has_listed() {
    let (mut node, critical) = (Node::new(), PodSpec { node_critical: true, ..one_cpu("net", "cni") });
    node.show(&critical);
    let earlier = node.view().gate_rules(None);
    node.restart(None);
    assert_eq!(node.view().gate_rules(earlier.as_ref()), earlier);
    node.list(&[]);
    assert!(holds(&node.view().gate_rules(earlier.as_ref()).unwrap(), &critical));
}

#[test]
fn a_released_berth_has_no_rules() {
    let mut node = Node::new();
    node.command(Command::Release).unwrap();
    assert_eq!(node.view().gate_rules(Some(&GateRules::default())), None);
}
