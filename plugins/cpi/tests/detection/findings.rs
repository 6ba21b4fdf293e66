//! What the detector makes of short, exact traces.

use berth_cpi::{Detector, Finding, Round, Sample, Shared};
use serde_json::Value;

use crate::node::{machine, round, sample, target};

#[test]
fn the_rehearsal_trace_yields_one_finding_in_its_last_round() {
    let parse = |one: &Value| {
        sample(one["pod"].as_str().unwrap(), one["cpuUse"].as_f64().unwrap(), one["cpi"].as_f64())
    };
    let lines = include_str!("../data/antagonist.jsonl").lines();
    let lines = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let trace: Vec<_> =
        lines.map(|line| round(line["samples"].as_array().unwrap().iter().map(parse).collect())).collect();
    assert_eq!(findings(&trace[..trace.len() - 1]), []);
    let [found] = findings(&trace).try_into().unwrap();
    assert_eq!((found.victim, found.suspect, found.cpi), (target("victim"), target("suspect"), 2.4));
}

#[test]
fn a_suspect_must_share_hardware_and_the_closest_is_named() {
    for (cpus, mems, shared) in [
        ("1", "0", Some(Shared::Core)),
        ("2", "0", Some(Shared::Cache)),
        ("4", "0", Some(Shared::MemoryNode)),
        ("8", "0-1", Some(Shared::MemoryNode)),
        ("8", "1", None),
    ] {
        let found = attack_with(|_, suspect| {
            (suspect.cpus, suspect.mems) = (cpus.parse().unwrap(), mems.parse().unwrap());
        });
        assert_eq!(found.first().map(|finding| finding.shared), shared, "CPUs {cpus}, nodes {mems}");
    }
}

#[test]
fn a_container_of_the_same_pod_is_no_suspect() {
    let found = attack_with(|victim, suspect| {
        (suspect.target.uid, suspect.target.name) = (victim.target.uid.clone(), "sidecar".into());
    });
    assert_eq!(found, []);
}

#[test]
fn a_neighbour_that_is_always_busy_or_tiny_is_no_suspect() {
    assert_eq!(attack_with(|_, suspect| suspect.cpu_use = 4.0), []);
    assert_eq!(attack_with(|_, suspect| suspect.cpu_use /= 20.0), []);
}

#[test]
fn a_nearly_idle_container_is_no_victim() {
    assert_eq!(attack_with(|victim, _| victim.cpu_use = 0.2), []);
}

#[test]
fn a_move_to_slower_cores_is_no_outlier() {
    assert_eq!(
        attack_with(|victim, suspect| victim.counts[0].core_kind = (suspect.cpu_use < 1.0).into()),
        []
    );
}

#[test]
fn figures_that_make_no_sense_yield_nothing() {
    assert_eq!(attack_with(|victim, _| victim.counts[0].instructions = 0), []);
    assert_eq!(attack_with(|victim, _| victim.cpu_use = f64::NAN), []);
    assert_eq!(attack_with(|_, suspect| suspect.cpu_use *= f64::MAX), []);
}

#[test]
fn a_pair_is_reported_again_only_after_ten_samples() {
    assert_eq!(findings(&attack(30, 12)).len(), 1);
    assert_eq!(findings(&attack(30, 13)).len(), 2);
}

#[test]
fn rounds_without_a_turn_change_nothing() {
    let waiting = round(vec![sample("victim", 1.0, None), sample("suspect", 1.0, None)]);
    let turns = attack(10, 3).into_iter().flat_map(|turn| [vec![waiting.clone(); 20], vec![turn]].concat());
    assert_eq!(findings(&turns.collect::<Vec<_>>()), findings(&attack(10, 3)));
}

#[test]
fn a_replacement_pod_inherits_the_baseline() {
    let mut trace = attack(15, 3);
    for round in &mut trace[10..] {
        round.samples[0].target.uid = "new".into();
        round.samples[0].target.pod.name = "new".into();
    }
    assert_eq!(findings(&trace).len(), 1);
}

fn attack(calm: usize, noisy: usize) -> Vec<Round> {
    let pair = |cpi, cpu_use| round(vec![sample("victim", 1.0, Some(cpi)), sample("suspect", cpu_use, None)]);
    [vec![pair(1.0, 0.1); calm], vec![pair(2.0, 2.0); noisy]].concat()
}

/// The findings of an attack that would yield one, after a change to the victim and the suspect in each round.
fn attack_with(change: impl Fn(&mut Sample, &mut Sample)) -> Vec<Finding> {
    let mut trace = attack(10, 3);
    for round in &mut trace {
        let [victim, suspect] = round.samples.as_mut_slice() else { panic!("not a pair") };
        change(victim, suspect);
    }
    findings(&trace)
}

fn findings(trace: &[Round]) -> Vec<Finding> {
    let mut detector = Detector::new(&machine());
    trace.iter().flat_map(|round| detector.observe(round)).collect()
}
