//! The kubelet's state files. Those in `data` were written by kubelet 1.34.3.

#![cfg(test)]

use std::fmt::Debug;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use berth_checkpoint::kubelet::{CpuEntries, CpuState, MemoryState, ReadError, StateFile};
use berth_checkpoint::{Damage, MAX_FILE_BYTES};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use serde_json::{Value, json};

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

/// An object of so many copies of `value`.
fn numbered(count: usize, value: Value) -> Value {
    (0..count).map(|key| (key.to_string(), value.clone())).collect()
}

#[track_caller]
fn expect_over<T: StateFile>(file: &[u8], limit: &str) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(T::NAME), file).unwrap();
    let error = T::read(dir.path()).err().unwrap().to_string();
    assert!([T::NAME, "over berth's limit", limit].iter().all(|part| error.contains(part)), "{error}");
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
fn a_cpu_file_past_a_limit_is_refused_whatever_its_checksum() {
    for (field, content, limit) in [
        ("entries", json!({"pod": numbered(15_000, json!("0-65535"))}), "8191 for a CPU's number"),
        ("entries", json!({"pod": numbered(100, json!("0-8191"))}), "CPUs in all lists"),
        ("entries", numbered(5000, json!("8191")), "CPU lists"),
        ("entries", numbered(25_000, json!({})), "objects and arrays"),
        ("podEntries", numbered(100, json!({"cpuSet": "0-8191"})), "CPUs in all lists"),
        ("defaultCpuSet", json!("0-8191,".repeat(100) + "0"), "CPUs in all lists"),
        ("policyName", json!("x".repeat(1 << 20)), "1048576 bytes"),
    ] {
        let mut file = json!({"policyName": "static", "defaultCpuSet": "0", "checksum": 0});
        file[field] = content;
        expect_over::<CpuState>(file.to_string().as_bytes(), limit);
    }
    let wide = CpuState::new("0-65535".parse().unwrap(), [].into());
    expect_over::<CpuState>(&wide.encode().unwrap(), "for a CPU's number");
}

#[test]
fn a_memory_file_past_a_limit_is_refused_with_a_valid_checksum() {
    let block = |nodes| json!({"numaAffinity": vec![0; nodes], "type": "memory", "size": 1});
    for (field, content, limit) in [
        ("entries", json!({"pod": {"app": [block(200_000)]}}), "values"),
        ("entries", json!({"pod": {"app": vec![block(0); 11_000]}}), "objects and arrays"),
        ("podEntries", numbered(11_000, json!({"memoryBlocks": []})), "objects and arrays"),
    ] {
        let mut state = json!({"policyName": "Static", "machineState": {}});
        state[field] = content;
        expect_over::<MemoryState>(
            &serde_json::from_value::<MemoryState>(state).unwrap().encode().unwrap(),
            limit,
        );
    }
}

#[test]
fn the_files_of_a_very_large_node_are_within_the_limits() {
    let cpu = json!({"policyName": "static", "defaultCpuSet": "0-8191", "entries": numbered(1000, json!({"app": "8176-8191"}))});
    let blocks =
        vec![json!({"numaAffinity": Vec::from_iter(0..16), "type": "hugepages-2Mi", "size": 1 << 30}); 3];
    let memory = json!({"policyName": "Static", "machineState": {}, "entries": numbered(1000, json!({"app": blocks}))});
    CpuState::decode(&serde_json::from_value::<CpuState>(cpu).unwrap().encode().unwrap()).unwrap();
    MemoryState::decode(&serde_json::from_value::<MemoryState>(memory).unwrap().encode().unwrap()).unwrap();
}

#[test]
fn a_fifo_a_device_or_a_folder_is_refused_unopened() {
    let makers: [fn(&Path); 3] = [
        |path| mkfifo(path, Mode::S_IRWXU).unwrap(),
        |path| symlink("/dev/zero", path).unwrap(),
        |path| fs::create_dir(path).unwrap(),
    ];
    for make in makers {
        let dir = tempfile::tempdir().unwrap();
        make(&dir.path().join(CpuState::NAME));
        let error = CpuState::read(dir.path()).unwrap_err();
        assert!(
            matches!(error, ReadError::Io { source, .. } if source.to_string() == "it is not a regular file")
        );
    }
}

#[test]
fn a_fifo_in_place_of_the_draft_does_not_block_a_write() {
    let dir = tempfile::tempdir().unwrap();
    mkfifo(&dir.path().join(".cpu_manager_state.new"), Mode::S_IRWXU).unwrap();
    round_trip::<CpuState>(CPU[0]).write(dir.path()).unwrap();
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

/// The checksums are those that Kubernetes 1.37 gives these strings.
#[test]
fn from_1_37_on_the_state_is_that_in_data() {
    let decode = |mut outer: Value, data: &str, checksum: u32| {
        (outer["data"], outer["dataChecksum"]) = (data.into(), checksum.into());
        CpuState::decode(outer.to_string().as_bytes())
    };
    let plain = r#"{"policyName":"none","defaultCPUSet":"4-6"}"#;
    for outer in [json!({}), serde_json::from_str(CPU[0]).unwrap()] {
        assert_eq!(decode(outer, plain, 657_950_972).unwrap().default_cpu_set.to_string(), "4-6");
    }
    assert!(matches!(decode(json!({}), plain, 1), Err(Damage::Checksum { stored: 1, .. })));

    let whole_pods = r#"{"policyName":"static","defaultCPUSet":"1-3","entries":{"pod":{"container1":"4-6","container2":"7-9"}},"podEntries":{"pod":{"cpuSet":"4-10"}},"baselines":{"pod":{"container1":{"baseline":"4-5"},"container2":{"baseline":"7-8"}}}}"#;
    assert_eq!(decode(json!({}), whole_pods, 1_032_795_074).unwrap().pod_entries.unwrap().len(), 1);

    let Err(Damage::Checksum { computed, .. }) =
        MemoryState::decode(json!({"data": MEMORY[1]}).to_string().as_bytes())
    else {
        panic!("a missing checksum was accepted");
    };
    let wrapped = json!({"data": MEMORY[1], "dataChecksum": computed}).to_string();
    assert_eq!(MemoryState::decode(wrapped.as_bytes()).unwrap(), round_trip(MEMORY[1]));
}
