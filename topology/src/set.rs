//! Sets of CPUs and of NUMA nodes, written in the kernel's list syntax.

use std::cmp::Ordering;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub, SubAssign};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smallvec::SmallVec;

/// The kernel's number for a hardware thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CpuId(pub u16);

/// The kernel's number for a NUMA node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u16);

/// A set of CPUs.
pub type CpuSet = IdSet<CpuId>;

/// A set of NUMA nodes.
pub type NodeSet = IdSet<NodeId>;

/// What an [`IdSet`] can hold.
pub trait Id: Copy + From<u16> + Into<u16> {}

/// A set of ids, which need not be dense. Sets are ordered as the numbers that their bitmasks spell.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct IdSet<T> {
    /// The last word is never zero, so that equal sets have equal words.
    words: SmallVec<[u64; 4]>,
    id: PhantomData<T>,
}

/// Text that is not a list such as `0-3,8`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{part:?} is not a number up to 65535 or a rising range; write a list such as \"0-3,8\"")]
pub struct ParseSetError {
    part: String,
}

impl<T: Id> IdSet<T> {
    /// The empty set.
    pub fn new() -> Self {
        Self { words: SmallVec::new(), id: PhantomData }
    }

    /// Adds one id.
    pub fn insert(&mut self, id: T) {
        let (word, bit) = position(id);
        self.grow(word + 1);
        self.words[word] |= bit;
    }

    /// Whether the set holds `id`.
    pub fn contains(&self, id: T) -> bool {
        let (word, bit) = position(id);
        self.words.get(word).is_some_and(|word| word & bit != 0)
    }

    /// The number of ids.
    pub fn len(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Whether the set holds nothing.
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The number of ids that both sets hold.
    pub fn overlap(&self, other: &Self) -> usize {
        self.words.iter().zip(&other.words).map(|(a, b)| (a & b).count_ones() as usize).sum()
    }

    /// Whether the sets have an id in common.
    pub fn intersects(&self, other: &Self) -> bool {
        self.words.iter().zip(&other.words).any(|(a, b)| a & b != 0)
    }

    /// Whether `other` holds every id of this set.
    pub fn is_subset(&self, other: &Self) -> bool {
        self.words.len() <= other.words.len() && self.words.iter().zip(&other.words).all(|(a, b)| a & !b == 0)
    }

    /// The lowest id.
    pub fn first(&self) -> Option<T> {
        self.iter().next()
    }

    /// The ids in rising order.
    pub fn iter(&self) -> impl Iterator<Item = T> + '_ {
        (0u16..).zip(&self.words).flat_map(|(index, &word)| {
            let mut rest = word;
            std::iter::from_fn(move || {
                let bit = u16::try_from(rest.trailing_zeros()).ok().filter(|_| rest != 0)?;
                rest &= rest - 1;
                Some(T::from(index * 64 + bit))
            })
        })
    }

    fn grow(&mut self, words: usize) {
        if self.words.len() < words {
            self.words.resize(words, 0);
        }
    }

    fn trim(&mut self) {
        while self.words.last() == Some(&0) {
            self.words.pop();
        }
    }

    /// Fills whole words at a time, so that a list of many wide ranges is still read quickly.
    fn insert_range(&mut self, first: u16, last: u16) {
        let (low, high) = (usize::from(first / 64), usize::from(last / 64));
        self.grow(high + 1);
        for word in low..=high {
            let from = if word == low { first % 64 } else { 0 };
            let to = if word == high { last % 64 } else { 63 };
            self.words[word] |= (u64::MAX << from) & (u64::MAX >> (63 - to));
        }
    }
}

fn position(id: impl Id) -> (usize, u64) {
    let id: u16 = id.into();
    (usize::from(id / 64), 1 << (id % 64))
}

impl<T: Id> Default for IdSet<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Id> FromIterator<T> for IdSet<T> {
    fn from_iter<I: IntoIterator<Item = T>>(ids: I) -> Self {
        let mut set = Self::new();
        ids.into_iter().for_each(|id| set.insert(id));
        set
    }
}

/// Collects the union of sets.
impl<'a, T: Id> FromIterator<&'a IdSet<T>> for IdSet<T> {
    fn from_iter<I: IntoIterator<Item = &'a Self>>(sets: I) -> Self {
        let mut union = Self::new();
        sets.into_iter().for_each(|set| union |= set);
        union
    }
}

impl<T: Id> BitOrAssign<&Self> for IdSet<T> {
    fn bitor_assign(&mut self, other: &Self) {
        self.grow(other.words.len());
        self.words.iter_mut().zip(&other.words).for_each(|(a, b)| *a |= b);
    }
}

impl<T: Id> SubAssign<&Self> for IdSet<T> {
    fn sub_assign(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(a, b)| *a &= !b);
        self.trim();
    }
}

impl<T: Id> BitOr for &IdSet<T> {
    type Output = IdSet<T>;

    fn bitor(self, other: Self) -> IdSet<T> {
        let mut union = self.clone();
        union |= other;
        union
    }
}

impl<T: Id> Sub for &IdSet<T> {
    type Output = IdSet<T>;

    fn sub(self, other: Self) -> IdSet<T> {
        let mut rest = self.clone();
        rest -= other;
        rest
    }
}

impl<T: Id> BitAnd for &IdSet<T> {
    type Output = IdSet<T>;

    fn bitand(self, other: Self) -> IdSet<T> {
        let words = self.words.iter().zip(&other.words).map(|(a, b)| a & b).collect();
        let mut common = IdSet { words, id: PhantomData };
        common.trim();
        common
    }
}

impl<T: Id + Eq> Ord for IdSet<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_top_word = self.words.len().cmp(&other.words.len());
        by_top_word.then_with(|| self.words.iter().rev().cmp(other.words.iter().rev()))
    }
}

impl<T: Id + Eq> PartialOrd for IdSet<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Id> FromStr for IdSet<T> {
    type Err = ParseSetError;

    fn from_str(list: &str) -> Result<Self, ParseSetError> {
        let mut set = Self::new();
        if list.trim().is_empty() {
            return Ok(set);
        }
        for part in list.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.trim().parse(), last.trim().parse()) {
                (Ok(first), Ok(last)) if first <= last => set.insert_range(first, last),
                _ => return Err(ParseSetError { part: part.chars().take(40).collect() }),
            }
        }
        Ok(set)
    }
}

impl<T: Id> fmt::Display for IdSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut ids = self.iter().map(Into::<u16>::into).peekable();
        let mut separator = "";
        while let Some(first) = ids.next() {
            let mut last = first;
            while let Some(next) = ids.next_if(|&next| next - 1 == last) {
                last = next;
            }
            write!(f, "{separator}{first}")?;
            if last != first {
                write!(f, "-{last}")?;
            }
            separator = ",";
        }
        Ok(())
    }
}

impl<T: Id> fmt::Debug for IdSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

impl<T: Id> Serialize for IdSet<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, T: Id> Deserialize<'de> for IdSet<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

macro_rules! id_type {
    ($name:ident) => {
        impl Id for $name {}

        impl From<u16> for $name {
            fn from(id: u16) -> Self {
                Self(id)
            }
        }

        impl From<$name> for u16 {
            fn from(id: $name) -> u16 {
                id.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id_type!(CpuId);
id_type!(NodeId);

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::btree_set;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn set(list: &str) -> CpuSet {
        list.parse().unwrap()
    }

    #[test]
    fn lists_are_read_as_people_write_them() {
        assert_eq!(set(" 8, 0-3 ,2\n").to_string(), "0-3,8");
        assert_eq!(set("\n"), CpuSet::new());
        assert_eq!(set("0-65535").len(), 65536);
        assert_eq!(set("63-64,65535").to_string(), "63-64,65535");
    }

    #[test]
    fn a_bad_list_names_its_bad_part() {
        for (list, part) in [("0,3-1", "3-1"), ("0,,1", ""), ("a", "a"), ("65536", "65536"), ("1-", "1-")] {
            assert_eq!(list.parse::<CpuSet>(), Err(ParseSetError { part: part.into() }));
        }
    }

    #[test]
    fn sets_are_ordered_as_bitmasks() {
        assert!(set("1,2") < set("0,3"));
        assert!(set("0-63") < set("64"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn operations_agree_with_a_plain_set(a in btree_set(0u16..400, 0..60), b in btree_set(0u16..400, 0..60)) {
            let ours = |ids: &BTreeSet<u16>| ids.iter().copied().map(CpuId).collect::<CpuSet>();
            let (x, y) = (ours(&a), ours(&b));
            prop_assert_eq!(&x | &y, ours(&(&a | &b)));
            prop_assert_eq!(&x & &y, ours(&(&a & &b)));
            prop_assert_eq!(&x - &y, ours(&(&a - &b)));
            prop_assert_eq!(x.overlap(&y), (&a & &b).len());
            prop_assert_eq!(x.intersects(&y), !a.is_disjoint(&b));
            prop_assert_eq!(x.is_subset(&y), a.is_subset(&b));
            prop_assert_eq!(set(&x.to_string()), x);
        }
    }
}
