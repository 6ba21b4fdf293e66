//! Throttles on noisy neighbours.

use std::time::Duration;

use berth_engine::{Event, KubeletPolicies, Output};
use berth_managers::{Bandwidth, MilliCpu};

use crate::node::Node;

const NOISY: &str = "/pods/noisy";

fn node() -> Node {
    let mut node = Node::new();
    node.host.quotas.insert(NOISY.into(), Bandwidth { quota: None, period: 100_000 });
    node
}

fn ask(node: &mut Node, seconds: u64) {
    node.send(Event::Throttle(NOISY.into(), MilliCpu(100), Duration::from_secs(seconds)));
}

fn answer(node: &mut Node) -> Result<bool, String> {
    node.take(|output| if let Output::Throttled(answer) = output { Some(answer) } else { None })
}

fn quota(node: &Node) -> Option<u64> {
    node.host.quotas[&NOISY.into()].quota
}

#[test]
fn a_throttle_is_imposed_only_once_stored_and_ends_at_a_restart() {
    let mut node = node();
    node.host.disk.is_full = true;
    ask(&mut node, 60);
    assert!(answer(&mut node).is_err());
    assert_eq!((quota(&node), node.view().throttles().len()), (None, 0));

    node.host.disk.is_full = false;
    ask(&mut node, 60);
    assert_eq!((answer(&mut node), quota(&node)), (Ok(true), Some(10_000)));
    node.restart(None);
    assert_eq!((quota(&node), node.view().throttles().len()), (None, 0));
}

#[test]
fn a_throttle_ends_on_time_or_soon_after_berth_begins_to_observe() {
    let mut node = node();
    ask(&mut node, 1);
    node.wait(1);
    assert_eq!(quota(&node), None);

    ask(&mut node, 60);
    node.set_policies(KubeletPolicies::Static);
    node.wait(5);
    assert_eq!(quota(&node), None);
}

#[test]
fn an_observer_throttles_nobody() {
    let mut node = node();
    node.set_policies(KubeletPolicies::Static);
    ask(&mut node, 60);
    assert_eq!((answer(&mut node), quota(&node)), (Err("berth only observes".into()), None));
}

#[test]
fn a_quota_that_changes_during_the_save_stays() {
    let mut node = node();
    node.host.disk.delay = Duration::from_secs(1);
    ask(&mut node, 5);
    node.host.quotas.insert(NOISY.into(), Bandwidth { quota: Some(50_000), period: 100_000 });
    node.wait(10);
    assert!(answer(&mut node).is_err());
    assert_eq!(quota(&node), Some(50_000));
}
