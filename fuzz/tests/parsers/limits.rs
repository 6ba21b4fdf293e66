//! Oversized input is refused before memory is allocated for it. The allocator counts each thread's bytes.

use std::fs::File;

use berth_checkpoint::kubelet::{CpuState, MemoryState, ReadError, StateFile};
use berth_checkpoint::{Damage, Loaded, Store};
use berth_managers::Quantity;
use berth_nri::Event;
use berth_nri::testing::wire::{self, Service};
use berth_topology::CpuSet;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// The field of a Synchronize which says that another chunk follows.
const MORE: &[u8] = &[3 << 3, 1];

/// Runs `work`, which may hold no more than `limit` bytes at any time.
#[track_caller]
fn within<T>(limit: u64, work: impl FnOnce() -> T) -> T {
    let mut result = None;
    let peak = allocation_counter::measure(|| result = Some(work())).bytes_max;
    assert!(peak <= limit, "{peak} bytes were held, and the limit is {limit}");
    result.unwrap()
}

/// A protobuf field that has a length.
fn field(number: u8, body: &[u8]) -> Vec<u8> {
    let (mut bytes, mut length) = (vec![number << 3 | 2], body.len());
    while length >= 0x80 {
        bytes.push(length.to_le_bytes()[0] | 0x80);
        length >>= 7;
    }
    [&bytes, &length.to_le_bytes()[..1], body].concat()
}

fn chunk(items: &[u8]) -> Vec<u8> {
    wire::request("Synchronize", [items, MORE].concat())
}

#[test]
fn a_frame_or_message_that_claims_4_gib_is_refused_from_its_header() {
    let frame: &[u8] = &[0, 0, 0, 1, 0xFF, 0xFF, 0xFF, 0xFF];
    let message: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 10, 0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 1, 1, 0];
    for header in [frame, message] {
        let (_, end) = within(KIB, || wire::receive([header]));
        assert!(end.unwrap_err().to_string().contains("4294967295 bytes is over the limit"));
    }
}

#[test]
fn a_length_within_the_limit_takes_no_memory_until_its_bytes_arrive() {
    let frame: &[u8] = &[0, 0, 0, 1, 0, 0x40, 0, 0];
    let message: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 10, 0, 0x40, 0, 0, 0, 0, 0, 1, 1, 0];
    for header in [frame, message] {
        within(KIB, || wire::receive([header])).1.unwrap();
    }
}

#[test]
fn a_field_that_claims_4_gib_is_refused() {
    let envelope = [3 << 3 | 2, 0xFF, 0xFF, 0xFF, 0xFF, 0x0F];
    let mut service = Service::default();
    within(KIB, || service.call(1, &envelope)).unwrap_err();
}

#[test]
fn a_million_empty_containers_are_refused_before_they_are_decoded() {
    let envelope = chunk(&field(2, &[]).repeat(1_000_000));
    let error =
        within(envelope.len() as u64 + 16 * KIB, || Service::default().call(1, &envelope)).unwrap_err();
    assert!(error.to_string().contains("over the limit"), "{error}");
}

#[test]
fn a_synchronize_without_end_is_cut_off_well_within_the_daemons_memory_limit() {
    let static_pod = field(1, &field(6, &field(1, b"kubernetes.io/config.source")));
    let long_id = field(2, &field(1, &vec![b'a'; 1 << 20]));
    for items in [Vec::new(), field(2, &[]).repeat(1000), static_pod.repeat(1000), long_id] {
        let (envelope, mut service) = (chunk(&items), Service::default());
        let error =
            within(80 * MIB, || (0..100_000).find_map(|stream| service.call(stream, &envelope).err()));
        assert!(error.unwrap().to_string().contains("over the limit"));
    }
}

#[test]
fn annotations_and_environments_neither_pile_up_nor_end_a_synchronize() {
    let annotation =
        |key: u32| field(6, &[field(1, key.to_string().as_bytes()), field(2, &[b'a'; 2000])].concat());
    let pod = field(1, &(0..125).flat_map(annotation).collect::<Vec<_>>());
    let container = field(2, &field(8, &vec![b'a'; 1 << 20]));
    let (envelope, mut service) = (chunk(&[pod, container].concat()), Service::default());
    let last = within(4 * MIB, || {
        (0..500).for_each(|stream| assert!(service.call(stream, &envelope).unwrap().is_none()));
        service.call(500, &wire::request("Synchronize", Vec::new())).unwrap()
    });
    assert!(matches!(last, Some(Event::Synchronize { pods, .. }) if pods.len() == 500));
}

#[test]
fn a_state_file_of_8_gib_is_set_aside_unread() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(&dir).unwrap();
    File::create(store.path()).unwrap().set_len(8 << 30).unwrap();
    let loaded = within(32 * KIB, || store.load(1)).unwrap();
    assert!(matches!(loaded, Loaded::Damaged { reason: Damage::TooLarge(size), .. } if size == 8 << 30));
}

#[test]
fn a_kubelet_file_of_8_gib_is_refused_unread() {
    fn check<T: StateFile>() {
        let dir = tempfile::tempdir().unwrap();
        File::create(dir.path().join(T::NAME)).unwrap().set_len(8 << 30).unwrap();
        let read = within(KIB, || T::read(dir.path()));
        assert!(matches!(read, Err(ReadError::Damaged { damage: Damage::TooLarge(_), .. })));
    }
    check::<CpuState>();
    check::<MemoryState>();
}

#[test]
fn wide_cpu_lists_in_a_kubelet_file_take_little_memory_on_either_side_of_the_limits() {
    for (count, list, limit, is_read) in [(15_000, "0-65535", KIB, false), (4000, "8160-8191", 8 * MIB, true)]
    {
        let entries: Vec<_> = (0..count).map(|name| format!(r#""{name}":"{list}""#)).collect();
        let entries = entries.join(",");
        let file = format!(
            r#"{{"policyName":"static","defaultCpuSet":"0","entries":{{"p":{{{entries}}}}},"checksum":1}}"#
        );
        let damage = within(limit, || CpuState::decode(file.as_bytes())).unwrap_err();
        assert_eq!(matches!(damage, Damage::Checksum { .. }), is_read, "{damage}");
    }
}

#[test]
fn a_cpu_list_past_the_last_id_is_refused_and_the_widest_takes_8_kib() {
    for list in ["0-4294967295", "0-65536", &"9".repeat(1 << 20)] {
        within(KIB, || list.parse::<CpuSet>()).unwrap_err();
    }
    let widest = ["0-65535"; 1000].join(",");
    assert_eq!(within(8 * KIB, || widest.parse::<CpuSet>()).unwrap().len(), 65_536);
}

#[test]
fn a_huge_quantity_is_refused_without_being_worked_out() {
    for text in ["1e2147483647", &"9".repeat(1 << 20)] {
        within(KIB, || text.parse::<Quantity>()).unwrap_err();
    }
}
