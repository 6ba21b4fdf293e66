//! `berth topology`, run as users run it.
#![cfg(test)]

use std::io;
use std::process::{Command, Output};

use serde_json::{Value, json};

const IRREGULAR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../topology/tests/data/irregular.xml");
const WITH_DEVICES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/devices/machine.xml");

fn topology(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.arg("topology").args(args);
    command
}

fn stdout(args: &[&str]) -> String {
    let Output { status, stdout, stderr } = topology(args).output().unwrap();
    assert!(status.success() && stderr.is_empty(), "{status}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[test]
fn an_irregular_machine_is_drawn_as_it_is() {
    assert_eq!(stdout(&["--topology", IRREGULAR]), include_str!("data/irregular.txt"));
}

#[test]
fn json_has_camel_case_keys_and_kernel_lists() {
    let report: Value = serde_json::from_str(&stdout(&["--topology", IRREGULAR, "-o", "json"])).unwrap();
    assert_eq!(report["cpus"], "0-2,4-5,32-33");
    assert_eq!(report["sockets"][0], json!({"id": 36, "cpus": "32-33"}));
    assert_eq!(report["l3Caches"][1], json!({"id": 6, "cpus": "2"}));
    assert_eq!(report["cores"][0], json!({"cpus": "0,4", "kind": 1}));
    assert_eq!(
        report["numaNodes"][1],
        json!({
            "id": 8,
            "cpus": "0-1,4-5",
            "memoryBytes": 8u64 << 30,
            "hugepages": [{"pageBytes": 65536, "count": 0}, {"pageBytes": 2097152, "count": 512}],
            "gpuMemory": false,
            "distances": [12, 10, 17, 80],
        })
    );
}

#[test]
fn the_chipsets_devices_are_in_json_and_not_in_the_drawing() {
    let report: Value = serde_json::from_str(&stdout(&["--topology", WITH_DEVICES, "-o", "json"])).unwrap();
    assert_eq!(
        report["pciDevices"][1],
        json!({
            "address": "0000:03:00.0",
            "vendor": "1a03",
            "device": "2000",
            "class": "0300",
            "driver": null,
            "nodes": "0",
            "names": ["card0"],
        })
    );
    let drawing = stdout(&["--topology", WITH_DEVICES]);
    assert!(!drawing.contains("0000:03:00.0") && !drawing.contains("0000:00:17.0"), "{drawing}");
}

#[test]
fn assumed_distances_are_not_reported_as_the_machines() {
    let report: Value = serde_json::from_str(&stdout(&["--synthetic", "numa:2 pu:1", "-o", "json"])).unwrap();
    assert_eq!(report["numaNodes"][0].get("distances"), Some(&Value::Null));
}

#[test]
fn a_failure_is_printed_once_with_its_cause_and_exits_1() {
    let output = topology(&["--topology", "absent.xml"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(
        String::from_utf8(output.stderr).unwrap(),
        "error: cannot load the topology in absent.xml: No such file or directory (os error 2)\n"
    );
}

#[test]
fn naming_two_machines_is_a_usage_error() {
    let output = topology(&["--topology", IRREGULAR, "--synthetic", "pu:1"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let output = topology(&[]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
