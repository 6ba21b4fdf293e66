//! The kubelet's state files. Those in `data` were written by kubelet 1.34.3.

#![cfg(test)]

use std::fmt::Debug;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use berth_checkpoint::kubelet::{CpuEntries, CpuState, MemoryState, ReadError, StateFile};
use berth_checkpoint::{Damage, MAX_FILE_BYTES};

const CPU: [&str; 2] =
    [include_str!("data/one-node.cpu_manager_state"), include_str!("data/four-nodes.cpu_manager_state")];
const MEMORY: [&str; 2] = [
    include_str!("data/one-node.memory_manager_state"),
    include_str!("data/four-nodes.memory_manager_state"),
];

fn round_trip<T: StateFile>(text: &str) -> T {
    let state = T::decode(text.as_bytes()).unwrap();
    assert_eq!(String::from_utf8(state.encode().unwrap()).unwrap(), text);
    state
}

#[test]
fn the_kubelets_files_come_back_byte_for_byte() {
    assert!(CPU.map(round_trip::<CpuState>).iter().all(CpuState::is_static));
    assert!(MEMORY.map(round_trip::<MemoryState>).iter().all(MemoryState::is_static));
}

#[test]
fn files_of_managers_that_are_off_are_not_static() {
    let cpu: CpuState = round_trip(r#"{"policyName":"none","defaultCpuSet":"","checksum":1353318690}"#);
    let memory: MemoryState = round_trip(r#"{"policyName":"None","machineState":{},"checksum":4236770233}"#);
    assert!(!cpu.is_static() && !memory.is_static());
}

#[test]
fn cpu_versions_1_and_3_are_verified() {
    let first: CpuState = round_trip(
        r#"{"policyName":"none","defaultCpuSet":"1-3","entries":{"containerID1":"4-6","containerID2":"1-3"},"checksum":3680390589}"#,
    );
    assert!(matches!(first.entries, CpuEntries::ById(ids) if ids.len() == 2));
    let third: CpuState = round_trip(
        r#"{"policyName":"none","defaultCpuSet":"1-3","entries":{"pod":{"container1":"4-6","container2":"1-3"}},"podEntries":{"pod":{"cpuSet":"4-6"}},"checksum":2649431787}"#,
    );
    assert_eq!(third.pod_entries.unwrap()["pod"].cpu_set.to_string(), "4-6");
}

#[test]
fn versions_that_differ_only_in_empty_fields_are_told_apart_by_their_checksums() {
    fn survives<T: StateFile + PartialEq + Debug>(state: &T) {
        assert_eq!(&T::decode(&state.encode().unwrap()).unwrap(), state);
    }
    let second = CpuState::new("0-3".parse().unwrap(), [].into());
    survives(&CpuState { entries: CpuEntries::ById([].into()), ..second.clone() });
    survives(&CpuState { pod_entries: Some([].into()), ..second });
    survives(&MemoryState { pod_entries: Some([].into()), ..round_trip(MEMORY[0]) });
}

#[test]
fn a_checksum_of_zero_passes_only_in_the_cpu_file() {
    assert!(CpuState::decode(br#"{"policyName":"static","defaultCpuSet":"0","checksum":0}"#).is_ok());
    let memory = MemoryState::decode(br#"{"policyName":"None","machineState":{},"checksum":0}"#);
    assert_eq!(memory, Err(Damage::Checksum { stored: 0, computed: 4_236_770_233 }));
}

#[test]
fn the_accounts_follow_from_the_entries_as_in_the_kubelet() {
    for state in MEMORY.map(round_trip::<MemoryState>) {
        let mut idle = state.machine_state.clone();
        for (&id, node) in &mut idle {
            (node.number_of_assignments, node.cells) = (0, vec![id]);
            node.memory_map
                .values_mut()
                .for_each(|table| (table.reserved, table.free) = (0, table.allocatable));
        }
        assert_eq!(MemoryState::new(idle, state.entries.clone()), state);
    }
}

#[test]
fn changed_and_truncated_files_are_damaged() {
    let cpu = CpuState::decode(CPU[0].replace(r#""c0":"3""#, r#""c0":"4""#).as_bytes());
    assert!(matches!(cpu, Err(Damage::Checksum { stored: 231_582_096, .. })));
    let memory = MemoryState::decode(MEMORY[0].replace("[0]", "[1]").as_bytes());
    assert!(matches!(memory, Err(Damage::Checksum { .. })));
    for end in 0..CPU[0].len() {
        assert!(matches!(CpuState::decode(&CPU[0].as_bytes()[..end]), Err(Damage::Malformed(_))));
    }
}

#[test]
fn an_oversized_file_is_refused_by_its_size() {
    let dir = tempfile::tempdir().unwrap();
    File::create(dir.path().join(CpuState::NAME)).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    let error = CpuState::read(dir.path()).unwrap_err();
    assert!(matches!(error, ReadError::Damaged { damage: Damage::TooLarge(_), .. }), "{error}");
}

#[test]
fn a_written_file_is_private_and_leaves_no_draft() {
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(CpuState::read(dir.path()).unwrap(), None);
    let state: CpuState = round_trip(CPU[1]);
    let path = state.write(dir.path()).unwrap();
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    assert_eq!(CpuState::read(dir.path()).unwrap(), Some(state));
}

#[test]
fn setting_aside_overwrites_no_earlier_copy() {
    let dir = tempfile::tempdir().unwrap();
    let kept = CPU.map(|text| {
        fs::write(dir.path().join(CpuState::NAME), text).unwrap();
        CpuState::set_aside(dir.path()).unwrap()
    });
    assert_eq!(kept.map(|path| fs::read_to_string(path).unwrap()), CPU);
    assert_eq!(CpuState::read(dir.path()).unwrap(), None);
}
