//! The checksum, and the parts of the printout that it covers.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::limits::{self, Strings, malformed};
use crate::Damage;

const FNV_OFFSET: u32 = 2_166_136_261;
const FNV_PRIME: u32 = 16_777_619;

/// The JSON of `state`, with `checksum` as its last field.
pub(super) fn seal(state: &impl Serialize, checksum: u32) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Sealed<T> {
        #[serde(flatten)]
        state: T,
        checksum: u32,
    }
    serde_json::to_vec(&Sealed { state, checksum })
}

/// The state of a file from Kubernetes 1.37 on, which has its JSON in the string `data`. The fields beside that are
/// for older kubelets, and lack what is set aside for whole pods.
pub(super) fn unwrap<T: DeserializeOwned>(bytes: &[u8], strings: Strings) -> Result<Option<T>, Damage> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Wrapper {
        data: Option<String>,
        #[serde(default)]
        data_checksum: u32,
    }
    limits::check(bytes, Strings::Names)?;
    let Wrapper { data, data_checksum: stored } = serde_json::from_slice(bytes).map_err(malformed)?;
    let Some(data) = data else { return Ok(None) };
    let computed = fnv(&format!("(string){data}"));
    if computed != stored {
        return Err(Damage::Checksum { stored, computed });
    }
    limits::check(data.as_bytes(), strings)?;
    serde_json::from_str(&data).map_err(malformed)
}

/// A file's state and the checksum that it states.
pub(super) fn unseal<'a, T: Deserialize<'a>>(bytes: &'a [u8], strings: Strings) -> Result<(T, u32), Damage> {
    #[derive(Deserialize)]
    struct Seal {
        checksum: u32,
    }
    limits::check(bytes, strings)?;
    let Seal { checksum } = serde_json::from_slice(bytes).map_err(malformed)?;
    Ok((serde_json::from_slice(bytes).map_err(malformed)?, checksum))
}

/// The first reading of `state` that has the `stored` checksum. Layouts differ in fields that are left out when
/// empty, so only the checksum tells which was meant. Each of `rereadings` turns one reading into the next.
pub(super) fn verify<T>(
    mut state: T,
    stored: u32,
    checksum: fn(&T) -> u32,
    rereadings: &[fn(&mut T)],
) -> Result<T, Damage> {
    let computed = checksum(&state);
    let matches = computed == stored
        || rereadings.iter().any(|reread| {
            reread(&mut state);
            checksum(&state) == stored
        });
    if matches { Ok(state) } else { Err(Damage::Checksum { stored, computed }) }
}

/// That of the printout of a checkpoint with these fields.
pub(super) fn of(type_name: &str, fields: &str) -> u32 {
    fnv(&format!("(*state.{type_name}){{{fields} Checksum:(checksum.Checksum)0}}"))
}

/// 32-bit FNV-1a. The `fnv` crate has only the 64-bit one.
fn fnv(printout: &str) -> u32 {
    printout.bytes().fold(FNV_OFFSET, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME))
}

pub(super) fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" "))
}

pub(super) fn map<K: Display, V>(entries: &BTreeMap<K, V>, print: impl Fn(&V) -> String) -> String {
    format!("map{}", list(entries.iter().map(|(key, value)| format!("{key}:{}", print(value)))))
}

pub(super) fn has_none<V>(entries: &Option<BTreeMap<String, V>>) -> bool {
    entries.as_ref().is_none_or(BTreeMap::is_empty)
}
