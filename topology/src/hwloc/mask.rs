//! hwloc's notation for sets: 32-bit words in hexadecimal, highest first, as in `0x00000001,,0x0000ff00`.

use super::MAX_CPUS;
use crate::{Id, IdSet};

/// Returns `None` for a mask that is malformed or wider than any machine's.
pub(super) fn parse<T: Id>(mask: &str) -> Option<IdSet<T>> {
    let mut set = IdSet::new();
    let mut offsets = (0..MAX_CPUS).step_by(32);
    for word in mask.rsplit(',') {
        let offset = offsets.next()?;
        if !word.is_empty() {
            let bits = u32::from_str_radix(word.trim_start_matches("0x"), 16).ok()?;
            (0..32).filter(|bit| bits >> bit & 1 == 1).for_each(|bit| set.insert(T::from(offset + bit)));
        }
    }
    Some(set)
}

pub(super) fn format<T: Id>(set: &IdSet<T>) -> String {
    let mut words = vec![0u32];
    for id in set.iter().map(Into::<u16>::into) {
        let word = usize::from(id / 32);
        words.resize(word + 1, 0);
        words[word] |= 1 << (id % 32);
    }
    words.iter().rev().map(|word| format!("{word:#x}")).collect::<Vec<_>>().join(",")
}
