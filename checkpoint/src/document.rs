//! The bytes of the file.

use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The largest file that is saved or loaded.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// Every version states its number within this many bytes of the start.
pub(crate) const HEAD_BYTES: u64 = 4096;

const FORMAT: &str = "berth-checkpoint";

/// What is wrong with a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    /// It has this many bytes, more than a store ever writes.
    #[error("it has {0} bytes, and the limit is {MAX_FILE_BYTES}")]
    TooLarge(u64),
    /// It is cut short, not JSON, or lacks a field.
    #[error("it cannot be parsed: {0}")]
    Malformed(String),
    /// It names another format.
    #[error("its format is not {FORMAT:?}")]
    Foreign,
    /// Its content changed after it was written.
    #[error("its checksum is {stored}, but its content gives {computed}")]
    Checksum {
        /// The checksum in the file.
        stored: u32,
        /// The checksum of what is there now.
        computed: u32,
    },
}

pub(crate) fn encode(version: u32, state: &[u8]) -> Vec<u8> {
    // A JSON parser does not count the space around a value as part of it.
    let state = state.trim_ascii();
    let crc32 = checksum(version, state);
    let head = format!(
        "{{\n  \"format\": \"{FORMAT}\",\n  \"version\": {version},\n  \"crc32\": {crc32},\n  \"state\": "
    );
    [head.as_bytes(), state, b"\n}\n"].concat()
}

/// Returns the version and the state of an intact document.
pub(crate) fn decode(bytes: &[u8]) -> Result<(u32, &[u8]), Damage> {
    let document: Document =
        serde_json::from_slice(bytes).map_err(|error| Damage::Malformed(error.to_string()))?;
    // serde would also take an array, in which no version could be seen beforehand.
    if document.format != FORMAT || stated_version(bytes).is_none() {
        return Err(Damage::Foreign);
    }
    let state = document.state.get().as_bytes();
    let computed = checksum(document.version, state);
    if computed != document.crc32 {
        return Err(Damage::Checksum { stored: document.crc32, computed });
    }
    Ok((document.version, state))
}

/// The version that a document states, whatever follows it.
pub(crate) fn stated_version(bytes: &[u8]) -> Option<u64> {
    let mut version = None;
    // The visitor stops early, which the parser reports as an error.
    let _ = serde_json::Deserializer::from_slice(bytes).deserialize_map(FindVersion(&mut version));
    version
}

#[derive(Deserialize)]
struct Document<'a> {
    format: String,
    version: u32,
    crc32: u32,
    #[serde(borrow)]
    state: &'a RawValue,
}

/// Starts from the version, so that a damaged one cannot pass for an older layout.
fn checksum(version: u32, state: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(version);
    hasher.update(state);
    hasher.finalize()
}

struct FindVersion<'a>(&'a mut Option<u64>);

impl<'de> Visitor<'de> for FindVersion<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a version")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "version" {
                *self.0 = Some(map.next_value()?);
                break;
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}
