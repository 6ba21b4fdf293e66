//! The store's promises, on real folders.
#![cfg(test)]

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use berth_checkpoint::{Damage, Error, Loaded, MAX_FILE_BYTES, Store};
use serde_json::{Value, json};
use tempfile::TempDir;

const STATE: &[u8] = b"{\n  \"cpus\": \"2-3\"\n}";

fn empty() -> (TempDir, Store) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    (dir, store)
}

fn saved(version: u32) -> (TempDir, Store) {
    let (dir, mut store) = empty();
    store.save(version, STATE).unwrap();
    (dir, store)
}

fn found(version: u32) -> Loaded {
    Loaded::Found { version, state: STATE.to_vec() }
}

fn names(dir: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn grow_past_the_limit(path: &Path) {
    File::options().write(true).open(path).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
}

#[test]
fn a_saved_state_outlives_its_store() {
    let (dir, store) = saved(1);
    drop(store);
    assert_eq!(Store::open(&dir).unwrap().load(2).unwrap(), found(1));
    assert_eq!(names(&dir), ["state.json"]);
}

#[test]
fn the_file_is_one_json_document() {
    let (_dir, store) = saved(1);
    let document: Value = serde_json::from_slice(&fs::read(store.path()).unwrap()).unwrap();
    // The checksum is zlib's crc32(STATE, 1).
    let expected = json!({
        "format": "berth-checkpoint",
        "version": 1,
        "crc32": 1_776_605_905,
        "state": {"cpus": "2-3"},
    });
    assert_eq!(document, expected);
}

#[test]
fn space_around_the_state_is_not_damage() {
    let (_dir, mut store) = empty();
    store.save(1, &[b" ", STATE, b"\n"].concat()).unwrap();
    assert_eq!(store.load(1).unwrap(), found(1));
}

#[test]
fn a_new_folder_and_its_file_are_private() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("lib/berth");
    let mut store = Store::open(&dir).unwrap();
    assert_eq!(store.load(1).unwrap(), Loaded::Missing);
    store.save(1, STATE).unwrap();
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&dir), mode(store.path())), (0o700, 0o600));
}

#[test]
fn a_second_store_is_locked_out_until_the_first_is_gone() {
    let (dir, first) = empty();
    assert!(matches!(Store::open(&dir), Err(Error::Locked { dir: named }) if named == dir.path()));
    drop(first);
    Store::open(&dir).unwrap();
}

#[test]
fn a_reader_of_the_old_file_never_sees_the_new_state() {
    let (_dir, mut store) = saved(1);
    let (before, reader) = (fs::read_to_string(store.path()).unwrap(), File::open(store.path()).unwrap());
    store.save(1, b"[]").unwrap();
    assert_eq!(std::io::read_to_string(reader).unwrap(), before);
}

#[test]
fn a_crash_during_a_save_leaves_the_old_state() {
    let (dir, store) = saved(1);
    drop(store);
    fs::write(dir.path().join("state.json.new"), "{\"form").unwrap();
    assert_eq!(Store::open(&dir).unwrap().load(1).unwrap(), found(1));
    assert_eq!(names(&dir), ["state.json"]);
}

#[test]
fn a_failed_write_leaves_the_old_state_and_no_litter() {
    let (dir, mut store) = saved(1);
    // Unlike a file mode, this stops root too.
    symlink("absent/file", dir.path().join("state.json.new")).unwrap();
    assert!(matches!(store.save(1, b"[]"), Err(Error::Io { step: "write", .. })));
    assert_eq!(store.load(1).unwrap(), found(1));
    assert_eq!(names(&dir), ["state.json"]);
}

#[test]
fn a_failed_rename_leaves_no_litter() {
    let (dir, mut store) = empty();
    store.load(1).unwrap();
    fs::create_dir(store.path()).unwrap();
    assert!(matches!(store.save(1, STATE), Err(Error::Io { step: "replace", .. })));
    assert_eq!(names(&dir), ["state.json"]);
}

#[test]
fn a_file_cut_at_any_length_is_kept_aside() {
    let (_dir, mut store) = saved(1);
    let whole = fs::read(store.path()).unwrap();
    for length in 0..whole.trim_ascii_end().len() {
        fs::write(store.path(), &whole[..length]).unwrap();
        let Loaded::Damaged { kept, .. } = store.load(1).unwrap() else { panic!("{length} bytes loaded") };
        assert_eq!(fs::read(kept).unwrap(), &whole[..length]);
        assert_eq!(store.load(1).unwrap(), Loaded::Missing);
    }
}

#[test]
fn no_flipped_bit_goes_unnoticed() {
    let (_dir, mut store) = saved(3);
    let whole = fs::read(store.path()).unwrap();
    for bit in 0..whole.len() * 8 {
        let mut bytes = whole.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        fs::write(store.path(), bytes).unwrap();
        // A version that went up cannot be told from a later release's.
        let loaded = store.load(3);
        assert!(matches!(loaded, Ok(Loaded::Damaged { .. }) | Err(Error::Newer { .. })), "{bit}: {loaded:?}");
    }
}

#[test]
fn the_three_newest_damaged_files_are_kept() {
    let (dir, mut store) = empty();
    for round in 1..=5 {
        fs::write(store.path(), round.to_string()).unwrap();
        store.load(1).unwrap();
    }
    assert!(store.set_aside().is_err(), "there is nothing left to set aside");
    let names = names(&dir);
    assert_eq!(names, ["state.json.damaged", "state.json.damaged.1", "state.json.damaged.2"]);
    let kept: Vec<_> = names.iter().map(|name| fs::read_to_string(dir.path().join(name)).unwrap()).collect();
    assert_eq!(kept, ["5", "4", "3"]);
}

#[test]
fn the_caller_can_set_an_intact_file_aside() {
    let (_dir, mut store) = saved(1);
    let whole = fs::read(store.path()).unwrap();
    assert_eq!(fs::read(store.set_aside().unwrap()).unwrap(), whole);
    assert_eq!(store.load(1).unwrap(), Loaded::Missing);
}

#[test]
fn a_read_error_is_not_damage() {
    let (dir, mut store) = empty();
    fs::create_dir(store.path()).unwrap();
    assert!(matches!(store.load(1), Err(Error::Io { step: "read", .. })));
    assert_eq!(names(&dir), ["state.json"]);
}

#[test]
fn a_newer_file_of_any_layout_is_never_touched() {
    for text in [
        r#"{"format": "berth-checkpoint", "version": 2, "crc32": 0, "state": {}}"#,
        r#"{"parts": [{"version": 1}], "version": 2, "sha256": "00"}"#,
        "{\"version\": 2}\n\0not JSON",
    ] {
        let (dir, mut store) = empty();
        fs::write(store.path(), text).unwrap();
        assert!(matches!(store.save(1, STATE), Err(Error::Newer { .. })), "before a load");
        assert!(matches!(store.load(1), Err(Error::Newer { found: 2, known: 1, .. })));
        assert!(matches!(store.save(1, STATE), Err(Error::Newer { .. })), "after a load");
        assert!(matches!(store.set_aside(), Err(Error::NotLoaded { .. })));
        assert_eq!(fs::read_to_string(store.path()).unwrap(), text);
        assert_eq!(names(&dir), ["state.json"]);
    }
}

#[test]
fn the_error_for_a_newer_file_names_a_remedy_that_works() {
    let (dir, mut store) = saved(2);
    let message = store.load(1).unwrap_err().to_string();
    assert!(message.contains(store.path().to_str().unwrap()) && message.contains("move the file away"));
    fs::rename(store.path(), dir.path().join("away")).unwrap();
    store.save(1, STATE).unwrap();
}

#[test]
fn an_oversized_file_is_damaged() {
    let (_dir, mut store) = saved(1);
    grow_past_the_limit(store.path());
    assert!(matches!(store.load(1), Ok(Loaded::Damaged { reason: Damage::TooLarge(_), .. })));
}

#[test]
fn an_oversized_newer_file_is_still_newer() {
    let (_dir, mut store) = saved(2);
    grow_past_the_limit(store.path());
    assert!(matches!(store.load(1), Err(Error::Newer { .. })));
}

#[test]
fn a_state_too_large_to_load_is_not_saved() {
    let (_dir, mut store) = saved(1);
    let state = vec![b'1'; MAX_FILE_BYTES.try_into().unwrap()];
    assert!(matches!(store.save(1, &state), Err(Error::TooLarge { .. })));
    assert_eq!(store.load(1).unwrap(), found(1));
}

#[test]
fn a_folder_that_went_is_made_or_taken_and_locked_by_the_next_save() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("lib/berth");
    let mut store = Store::open(&dir).unwrap();
    let faults: [&dyn Fn() -> std::io::Result<()>; 4] = [
        &|| fs::remove_dir_all(&dir),
        &|| fs::remove_dir_all(root.path().join("lib")),
        &|| fs::remove_dir_all(&dir).and_then(|()| fs::create_dir(&dir)),
        &|| fs::rename(&dir, root.path().join("old")),
    ];
    for fault in faults {
        assert!(!store.is_lost());
        fault().unwrap();
        assert!(store.is_lost());
        store.save(1, STATE).unwrap();
        assert!(matches!(Store::open(&dir), Err(Error::Locked { .. })));
        assert_eq!(names(&dir), ["state.json"]);
    }
    Store::open(root.path().join("old")).unwrap();
}

#[test]
fn a_new_folder_that_another_store_has_is_not_written_to() {
    let (dir, mut store) = saved(1);
    fs::remove_dir_all(&dir).unwrap();
    let mut other = Store::open(&dir).unwrap();
    other.save(1, STATE).unwrap();
    assert!(matches!(store.save(1, b"[]"), Err(Error::Locked { .. })));
    assert!(matches!(store.set_aside(), Err(Error::Locked { .. })));
    assert_eq!(other.load(1).unwrap(), found(1));

    drop(other);
    assert!(store.is_lost());
    store.save(1, b"[]").unwrap();
    assert!(!store.is_lost());
}

#[test]
fn a_file_that_someone_else_removed_replaced_or_wrote_to_is_lost_until_the_next_save() {
    let (dir, store) = saved(1);
    drop(store);
    let mut store = Store::open(&dir).unwrap();
    store.load(1).unwrap();
    let (file, copy) = (store.path().to_owned(), dir.path().join("copy"));
    let faults: [&dyn Fn() -> std::io::Result<()>; 3] = [
        &|| fs::remove_file(&file),
        &|| fs::copy(&file, &copy).and_then(|_| fs::rename(&copy, &file)),
        &|| fs::write(&file, "garbage"),
    ];
    for fault in faults {
        assert!(!store.is_lost());
        fault().unwrap();
        assert!(store.is_lost());
        store.save(1, STATE).unwrap();
    }
    store.set_aside().unwrap();
    assert!(!store.is_lost());
}

#[test]
fn a_newer_file_that_takes_the_place_of_a_saved_one_is_not_replaced() {
    let ((_dir, mut store), (_other, newer)) = (saved(1), saved(2));
    fs::rename(newer.path(), store.path()).unwrap();
    assert!(matches!(store.save(1, STATE), Err(Error::Newer { .. })));
    assert_eq!(store.load(2).unwrap(), found(2));
}
