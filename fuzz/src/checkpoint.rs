//! The document around the state, read from a real file.

use std::fs;

use berth_checkpoint::{Error, Loaded, Store};

use crate::scratch;

const NEWEST_VERSION: u32 = 3;

/// The input is the file. What loads can be saved and loaded again, and no byte of any other file is lost.
pub(crate) fn any_file(input: &[u8]) -> bool {
    let dir = scratch();
    let mut store = Store::open(&dir).expect("a new store");
    let Some((version, state)) = load(&mut store, input) else { return false };
    assert!(version <= NEWEST_VERSION, "version {version} was loaded");
    store.save(version, &state).expect("a save");
    assert_eq!(store.load(NEWEST_VERSION).expect("a load"), Loaded::Found { version, state });
    true
}

/// The input is an offset of two bytes, four bytes to write there, and a state to save first. The damage must be
/// noticed or harmless. CRC-32 promises that for four bytes in a row; a fuzzer could forge a longer change.
pub(crate) fn damaged_file(input: &[u8]) -> bool {
    let Some((&[high, low, ref damage @ ..], state)) = input.split_first_chunk::<6>() else { return false };
    let dir = scratch();
    let mut store = Store::open(&dir).expect("a new store");
    store.save(NEWEST_VERSION, state).expect("a save");
    let mut file = fs::read(store.path()).expect("the saved file");
    // A store leaves it to its caller to save JSON.
    let Some(intact) = load(&mut store, &file) else { return false };
    assert_eq!(intact, (NEWEST_VERSION, state.trim_ascii().to_vec()));

    let offset = usize::from(u16::from_be_bytes([high, low])) % file.len();
    let cut = load(&mut store, &file[..offset]);
    file[offset..].iter_mut().zip(damage).for_each(|(byte, new)| *byte = *new);
    for loaded in [cut, load(&mut store, &file)].into_iter().flatten() {
        assert_eq!(loaded, intact, "damage at byte {offset} passed for another state");
    }
    true
}

/// The version and the state that a file holds. One that is refused must be kept whole.
fn load(store: &mut Store, file: &[u8]) -> Option<(u32, Vec<u8>)> {
    fs::write(store.path(), file).expect("a written file");
    let kept = match store.load(NEWEST_VERSION) {
        Ok(Loaded::Found { version, state }) => return Some((version, state)),
        Ok(Loaded::Damaged { kept, .. }) => {
            assert!(!store.path().exists(), "a damaged file stayed in the way");
            kept
        }
        Err(Error::Newer { .. }) => {
            assert!(store.save(NEWEST_VERSION, b"{}").is_err(), "a later release's file was replaced");
            store.path().to_owned()
        }
        other => panic!("a readable file gave {other:?}"),
    };
    assert_eq!(fs::read(kept).expect("the kept file"), file);
    None
}
