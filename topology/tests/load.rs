//! Loading machines through the real hwloc.
#![cfg(test)]

use std::error::Error;
use std::{fs, iter};

use berth_topology::{LoadError, Machine, NodeId, Shape, Source};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const REGULAR: &str = include_str!("data/synthetic-2s-4numa-8l3.xml");
const IRREGULAR: &str = include_str!("data/irregular.xml");

fn xml(content: impl AsRef<[u8]>) -> Result<Machine, LoadError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    Machine::load(&Source::Xml(file.path().into()))
}

fn synthetic(description: &str) -> Result<Machine, LoadError> {
    Machine::load(&Source::Synthetic(description.into()))
}

#[track_caller]
fn assert_refused(outcome: Result<Machine, LoadError>, reason: &str) {
    let error = outcome.unwrap_err();
    let chain: Vec<_> =
        iter::successors(error.source(), |&cause| cause.source()).map(|e| e.to_string()).collect();
    assert!(chain.join(": ").contains(reason), "{chain:?} lacks {reason:?}");
}

fn describe<T>(parts: &[T], one: impl Fn(&T) -> String) -> String {
    parts.iter().map(one).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_live_machine_has_every_online_cpu() {
    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    assert_eq!(Machine::load(&Source::Live).unwrap().cpus(), &online.parse().unwrap());
}

#[test]
fn a_regular_export_equals_the_uniform_machine_of_its_shape() {
    let shape = Shape {
        sockets: 2,
        nodes_per_socket: 2,
        caches_per_node: 2,
        cores_per_cache: 4,
        threads_per_core: 2,
        node_memory: 32 << 30,
        node_hugepages: [(2 << 20, 1024), (1 << 30, 4)].into(),
    };
    assert_eq!(xml(REGULAR).unwrap(), Machine::uniform(shape).unwrap());
}

#[test]
fn ids_siblings_and_kinds_are_the_machines_own() {
    let machine = xml(IRREGULAR).unwrap();
    assert_eq!(describe(machine.sockets(), |s| format!("{}={}", s.id, s.cpus)), "36=32-33 8442=0-2,4-5");
    assert_eq!(describe(machine.caches(), |c| format!("{}={}", c.id, c.cpus)), "4=0-1,4-5 6=2");
    assert_eq!(describe(machine.cores(), |c| format!("{}/{}", c.cpus, c.kind)), "0,4/1 1,5/1 2/0 32/0 33/0");
    assert_eq!([(8, 1), (1, 8)].map(|(from, to)| machine.distance(NodeId(from), NodeId(to))), [12, 13]);
}

#[test]
fn memory_near_cpus_does_not_own_them_and_cpus_without_a_node_join_one() {
    let machine = xml(IRREGULAR).unwrap();
    assert_eq!(describe(machine.nodes(), |n| format!("{}={}", n.id, n.cpus)), "1=2,32-33 8=0-1,4-5 72= 255=");
}

#[test]
fn nodes_keep_their_memory_hugepages_and_gpu_mark() {
    let machine = xml(IRREGULAR).unwrap();
    let nodes = machine.nodes();
    assert_eq!(
        describe(nodes, |n| format!("{}/{}", n.memory >> 30, n.gpu_memory)),
        "0/false 8/false 64/false 16/true"
    );
    assert_eq!(nodes[1].hugepages, [(64 << 10, 0), (2 << 20, 512)].into());
}

#[test]
fn nodes_without_cpus_right_after_a_gpus_hold_its_mig_instances() {
    for (gpu, marked) in [("65", "65 72"), ("64", "64"), ("7", "7"), ("73", "73")] {
        let machine = xml(IRREGULAR.replace("255", gpu)).unwrap();
        let nodes = Vec::from_iter(machine.nodes().iter().filter(|node| node.gpu_memory));
        assert_eq!(describe(&nodes, |node| node.id.to_string()), marked);
    }
}

#[test]
fn caches_with_clashing_ids_are_numbered_by_position() {
    let machine = xml(IRREGULAR.replace(r#""L3Cache" os_index="6""#, r#""L3Cache" os_index="4""#)).unwrap();
    assert_eq!(describe(machine.caches(), |c| c.id.to_string()), "0 1");
}

#[test]
fn xml_saved_on_windows_gives_the_same_machine() {
    let text = format!("\u{feff}{}", IRREGULAR.replace('\n', "\r\n"));
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(xml(text).unwrap(), xml(IRREGULAR).unwrap());
    assert_eq!(xml(utf16).unwrap(), xml(IRREGULAR).unwrap());
}

#[test]
fn bad_xml_is_refused_with_the_reason() {
    for (from, to, reason) in [
        ("</topology>", "", "not hwloc XML"),
        ("topology", "html", "not hwloc XML"),
        (r#"SYSTEM "hwloc2.dtd""#, r#"[<!ENTITY a "a">]"#, "not hwloc XML"),
        (r#" version="2.0""#, "", "lstopo -i old.xml new.xml"),
        (r#"os_index="33""#, r#"os_index="4000000000""#, "line 34: os_index must be a number below 8192"),
        (r#"os_index="33""#, r#"os_index="32""#, "line 34: it shares a CPU"),
        (r#"os_index="33""#, r#"os_index="34""#, "line 5: its cpuset differs"),
        ("0x0000003f", "0xf...f", "complete_cpuset must be a mask"),
        ("NUMANode", "Misc", "at least one PU and one NUMANode"),
        ("8 1 72 255", "8 8 72 255", "each of NUMA nodes 1,8,72,255 once"),
        ("80 80 80 80", "80", "4 × 4 distances, not 13"),
    ] {
        assert_refused(xml(IRREGULAR.replace(from, to)), reason);
    }
}

#[test]
fn huge_and_deep_xml_is_refused() {
    let nest = "<object>".repeat(50_000) + &"</object>".repeat(50_000);
    assert_refused(xml(format!(r#"<topology version="2.0">{nest}</topology>"#)), "nested more than 32 deep");
    assert_refused(Machine::load(&Source::Xml("/dev/zero".into())), "larger than 32Mi");
}

#[test]
fn a_description_as_lstopo_exports_it_is_built() {
    let machine =
        synthetic("Package:2 [NUMANode(memory=4096)] L3Cache:1(size=64)\n Core:2 PU:2(indexes=2*4:1*2)")
            .unwrap();
    assert_eq!(describe(machine.cores(), |c| c.cpus.to_string()), "0,4 1,5 2,6 3,7");
    assert_eq!(
        describe(machine.nodes(), |n| format!("{}/{}", n.cpus, n.memory)),
        "0-1,4-5/4096 2-3,6-7/4096"
    );
}

#[test]
fn bare_cpus_get_a_socket_a_node_and_a_core_each() {
    let machine = synthetic("pu:3").unwrap();
    assert_eq!([machine.sockets().len(), machine.nodes().len(), machine.cores().len()], [1, 1, 3]);
}

#[test]
fn a_core_spread_over_nodes_is_a_core_in_each() {
    assert_eq!(describe(synthetic("core:1 numa:2 pu:2").unwrap().cores(), |c| c.cpus.to_string()), "0-1 2-3");
}

#[test]
fn absurd_descriptions_are_refused_with_the_reason() {
    for (description, reason) in [
        ("", "such as"),
        ("pu:2 core:2", "hwloc does not accept it"),
        ("memcache:2 pu:2", "is not a type"),
        ("core:0 pu:2", "\"core:0\" is not"),
        ("pu:0x7fffffff", "a count from 1 to 512"),
        ("package:512 core:512 pu:512", "more than 4096 CPUs"),
        ("package:8 numa:256 pu:1", "more than 1024 NUMA nodes"),
        (&"group:1 ".repeat(200), "more than 16 levels"),
        ("pu:2(indexes=0,4000000000)", "a distinct id"),
        ("pu:2(indexes=1,1)", "a distinct id"),
        ("pu:4(indexes=1*2:1*2)", "a distinct id"),
    ] {
        assert_refused(synthetic(description), reason);
    }
}

const LEVELS: &[&str] = &[
    "package:2",
    "die:2",
    "numa:2",
    "numa:2(indexes=9,3)",
    "[numa]",
    "[numa(indexes=0)]",
    "[numa(indexes=1,0)]",
    "group:1",
    "l3:2",
    "l1i:1",
    "memcache:2",
    "core:2",
    "misc:2",
    "machine:1",
    "pu:1",
    "2",
    "[pu]",
    "(",
    "pci:1",
];

// A crash in the C library ends the whole test run, so these need no assertion.
proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn shuffled_xml_never_crashes_hwloc(edits in vec((any::<Index>(), any::<Index>(), any::<bool>()), 1..4)) {
        let unchecked = IRREGULAR.replace(r#"cpuset="0x00000003,0x00000037""#, "");
        let mut lines: Vec<_> = unchecked.lines().collect();
        for (from, to, keep) in edits {
            let line = lines.remove(from.index(lines.len()));
            if keep {
                lines.insert(to.index(lines.len()), line);
            }
        }
        let _ = xml(lines.join("\n"));
    }

    #[test]
    fn shuffled_descriptions_never_crash_hwloc(levels in vec(select(LEVELS), 0..5)) {
        let _ = synthetic(&format!("{} pu:2", levels.join(" ")));
    }
}
