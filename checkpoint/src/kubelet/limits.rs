//! Refuses a file that would take far more memory or time than any real one, before anything is built from it.
//!
//! A checksum is no protection: verifying one takes the parsed state, and whoever writes a file can compute it.

use std::fmt;

use serde::Deserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::Damage;

/// A node of 1,000 containers, each with three kinds of memory, has a file of about 300 KiB.
pub(super) const MAX_BYTES: usize = 1 << 20;
const MAX_VALUES: usize = 100_000;
/// Objects and arrays, each of which takes an allocation.
const MAX_COLLECTIONS: usize = 20_000;

const MAX_CPU_LISTS: usize = 4096;
/// In all lists together. Init containers and whole pods name the same CPUs again.
const MAX_CPUS_NAMED: usize = 131_072;
/// The most that Linux can be built for.
const CPU_IDS: usize = 8192;

/// What a file's strings are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strings {
    Names,
    /// A few bytes of these can stand for thousands of CPUs.
    CpuLists,
}

pub(super) fn check(bytes: &[u8], strings: Strings) -> Result<(), Damage> {
    at_most(bytes.len(), MAX_BYTES, "bytes").map_err(malformed)?;
    let mut census = Census { strings, values: 0, collections: 0, cpu_lists: 0, cpus_named: 0 };
    census.deserialize(&mut serde_json::Deserializer::from_slice(bytes)).map_err(malformed)
}

/// serde quotes a mistyped value in full, so the text is cut.
pub(super) fn malformed(error: serde_json::Error) -> Damage {
    Damage::Malformed(format!("{:.300}", error.to_string()))
}

/// Counts a document's parts, and stops at the first limit that is passed.
struct Census {
    strings: Strings,
    values: usize,
    collections: usize,
    cpu_lists: usize,
    cpus_named: usize,
}

impl Census {
    fn count_collection<E: de::Error>(&mut self) -> Result<(), E> {
        self.collections += 1;
        at_most(self.collections, MAX_COLLECTIONS, "objects and arrays")
    }

    /// Text that is not a list is left for the parser to refuse.
    fn count_cpus<E: de::Error>(&mut self, list: &str) -> Result<(), E> {
        self.cpu_lists += 1;
        at_most(self.cpu_lists, MAX_CPU_LISTS, "CPU lists")?;
        for range in list.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (Ok(first), Ok(last)) = (first.trim().parse::<usize>(), last.trim().parse()) else { break };
            at_most(last, CPU_IDS - 1, "for a CPU's number")?;
            self.cpus_named += last.saturating_sub(first) + 1;
            at_most(self.cpus_named, MAX_CPUS_NAMED, "CPUs in all lists together")?;
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Census {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.values += 1;
        at_most(self.values, MAX_VALUES, "values")?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Census {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        self.count_collection()?;
        while map.next_key::<IgnoredAny>()?.is_some() {
            map.next_value_seed(&mut *self)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        self.count_collection()?;
        while seq.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        if self.strings == Strings::CpuLists { self.count_cpus(text) } else { Ok(()) }
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

fn at_most<E: de::Error>(count: usize, limit: usize, what: &str) -> Result<(), E> {
    if count <= limit { Ok(()) } else { Err(E::custom(format_args!("over berth's limit of {limit} {what}"))) }
}
