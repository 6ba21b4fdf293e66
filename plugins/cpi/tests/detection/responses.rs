//! Who may be throttled or evicted.

use std::time::Duration;

use berth_cpi::Decision::{Evict, Report, Spare, Throttle};
use berth_cpi::{Action, Decision, Finding, Protection, Responder, Response, Shared, Target};
use berth_model::{MilliCpu, Owner, PodTraits, Qos};

use crate::node::target;

#[test]
fn the_default_only_reports() {
    let mut responder = Responder::new(Response::default());
    assert_eq!(responder.decide(&finding(target("a")), Duration::ZERO), Report);
}

#[test]
fn a_throttle_leaves_a_burstable_pod_more_than_a_best_effort_one() {
    for (qos, quota) in [(Qos::Burstable, MilliCpu(100)), (Qos::BestEffort, MilliCpu(10))] {
        let decision = decide(Action::Throttle, Target { qos, ..target("a") });
        assert_eq!(decision, Throttle { quota, duration: Duration::from_mins(5) });
    }
}

#[test]
fn guaranteed_critical_and_static_pods_are_never_touched() {
    for (suspect, why) in [
        (Target { qos: Qos::Guaranteed, ..target("a") }, Protection::Guaranteed),
        (with(PodTraits { is_critical: true, ..target("a").traits.unwrap() }), Protection::Critical),
        (Target { traits: None, ..target("a") }, Protection::Unknown),
    ] {
        assert_eq!(decide(Action::Throttle, suspect.clone()), Spare(why));
        assert_eq!(decide(Action::Evict, suspect), Spare(why));
    }
}

#[test]
fn daemon_set_and_ownerless_pods_are_throttled_but_not_evicted() {
    let daemon_set = Owner { kind: "DaemonSet".into(), name: "agent".into() };
    for (owner, why) in [(Some(daemon_set), Protection::DaemonSet), (None, Protection::Ownerless)] {
        let suspect = with(PodTraits { owner, ..PodTraits::default() });
        assert!(matches!(decide(Action::Throttle, suspect.clone()), Throttle { .. }));
        assert_eq!(decide(Action::Evict, suspect), Spare(why));
    }
}

#[test]
fn only_an_eviction_starts_the_interval() {
    let mut responder = Responder::new(Response { action: Action::Evict, ..Response::default() });
    let mut at = |seconds, suspect| responder.decide(&finding(suspect), Duration::from_secs(seconds));
    assert_eq!(at(0, with(PodTraits::default())), Spare(Protection::Ownerless));
    assert_eq!(at(1, target("a")), Evict);
    assert_eq!(at(600, target("b")), Spare(Protection::RateLimit));
    assert_eq!(at(601, target("b")), Evict);
}

fn decide(action: Action, suspect: Target) -> Decision {
    Responder::new(Response { action, ..Response::default() }).decide(&finding(suspect), Duration::ZERO)
}

fn with(traits: PodTraits) -> Target {
    Target { traits: Some(traits), ..target("a") }
}

fn finding(suspect: Target) -> Finding {
    Finding { victim: target("victim"), suspect, score: 0.9, cpi: 2.0, threshold: 1.1, shared: Shared::Core }
}
