//! Keys in a kubelet's file that were likely meant to count. The kubelet ignores them, and so berth cannot refuse them.

use serde_json::Value;

/// The keys that decide where containers run.
const KEYS: [&str; 11] = [
    "cpuManagerPolicy",
    "cpuManagerPolicyOptions",
    "reservedSystemCPUs",
    "kubeReserved",
    "systemReserved",
    "evictionHard",
    "memoryManagerPolicy",
    "reservedMemory",
    "topologyManagerPolicy",
    "topologyManagerScope",
    "topologyManagerPolicyOptions",
];

/// Other words for a key, without case and dashes. The first is the kubelet's flag.
const SYNONYMS: [(&str, &str); 5] = [
    ("reservedcpus", "reservedSystemCPUs"),
    ("reservedcpu", "reservedSystemCPUs"),
    ("systemreservedcpus", "reservedSystemCPUs"),
    ("cpus", "cpu"),
    ("mem", "memory"),
];

/// From 0 to 1. The kubelet's other keys, such as `systemReservedCgroup`, are less alike than this.
const MIN_LIKENESS: f64 = 0.8;

const MAX_NOTES: usize = 10;

pub(super) fn notes(document: &Value) -> Vec<String> {
    let amounts = ["kubeReserved", "systemReserved"].into_iter().flat_map(|section| {
        misspelt(&document[section], &["cpu", "memory"]).map(move |note| format!("{section}.{note}"))
    });
    // A class has the same keys by right.
    let sections = entries(document).filter(|&(key, _)| key != "classes");
    let nested = sections.filter_map(|(key, value)| {
        Some(format!("{key:.60}: {} is ignored below this key; move it to the top", key_within(value)?))
    });
    misspelt(document, &KEYS).chain(amounts).chain(nested).take(MAX_NOTES).collect()
}

fn misspelt(mapping: &Value, known: &[&'static str]) -> impl Iterator<Item = String> {
    entries(mapping).filter(|(key, _)| !known.contains(key)).filter_map(|(key, _)| {
        let plain = format!("{key:.60}").to_lowercase().replace(['-', '_'], "");
        let likeness = |known: &str| strsim::normalized_damerau_levenshtein(&plain, &known.to_lowercase());
        let synonym = SYNONYMS.iter().find(|(word, meant)| *word == plain && known.contains(meant));
        let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let meant = synonym.map(|(_, meant)| meant).or(nearest.filter(|it| likeness(it) >= MIN_LIKENESS))?;
        Some(format!("{key:.60}: unknown key, which is ignored; did you mean {meant}?"))
    })
}

fn key_within(value: &Value) -> Option<&str> {
    entries(value).find_map(|(key, below)| if KEYS.contains(&key) { Some(key) } else { key_within(below) })
}

fn entries(mapping: &Value) -> impl Iterator<Item = (&str, &Value)> {
    mapping.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}
