//! Checks that a synthetic description is one that hwloc can build quickly and safely.

use std::collections::BTreeSet;

use super::{MAX_CPUS, MAX_NODES};

// hwloc's time grows with the cube of a level's count: `pu:8192` takes it a quarter of a minute.
const MAX_COUNT: u32 = 512;
const MAX_SYNTHETIC_CPUS: u32 = 4096;
const MAX_LEVELS: usize = 16;

/// How the names of the usable types begin. hwloc aborts on some others, such as `memcache`.
const TYPES: [&str; 13] = ["pa", "so", "di", "gr", "nu", "no", "l1", "l2", "l3", "l4", "l5", "co", "pu"];

const EXAMPLE: &str = "write levels from the outside in, such as \"package:2 numa:2 l3:1 core:8 pu:2\"";

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("\"{0:.40}\" is not a type and a count from 1 to {MAX_COUNT}; {EXAMPLE}")]
    Level(String),
    #[error("\"{0:.40}\" is not `memory=`, `size=`, or `indexes=` with a distinct id for each object")]
    Attribute(String),
    #[error("it has more than {0} {1}")]
    TooMany(usize, &'static str),
    #[error("hwloc does not accept it; {EXAMPLE}")]
    Rejected,
}

/// Returns the description on one line, if it is within the limits. hwloc judges the order of the levels.
pub(super) fn screen(description: &str) -> Result<String, Fault> {
    let levels = split_levels(description);
    at_most(MAX_LEVELS, levels.len(), "levels")?;
    let (mut objects, mut nodes) = (1, 0);
    for (index, level) in levels.iter().enumerate() {
        let malformed = || Fault::Level(level.clone());
        // `[numa]` attaches a node to each object of the level before it.
        let attached = level.strip_prefix('[').and_then(|level| level.strip_suffix(']'));
        let (head, attributes) = split_attributes(attached.unwrap_or(level)).ok_or_else(malformed)?;
        let (kind, count) = match attached {
            Some(_) => (head, "1"),
            None => head.split_once(':').unwrap_or(("", head)),
        };
        let count = count.parse().ok().filter(|count| (1..=MAX_COUNT).contains(count));
        objects *= count.filter(|_| is_type(kind)).ok_or_else(malformed)?;
        at_most(MAX_SYNTHETIC_CPUS as usize, objects as usize, "CPUs")?;

        let is_node = kind.starts_with(['n', 'N']);
        if is_node {
            nodes += objects as usize;
            at_most(MAX_NODES.into(), nodes, "NUMA nodes")?;
        }
        let is_cpu = index + 1 == levels.len() && attached.is_none();
        let is_safe = |attribute: &str| match attribute.split_once('=') {
            Some(("memory" | "size", size)) => size.chars().all(|c| c.is_ascii_alphanumeric()),
            Some(("indexes", ids)) if is_cpu => {
                is_list(ids, objects, MAX_CPUS) || is_interleaving(ids, objects)
            }
            Some(("indexes", ids)) => is_list(ids, objects, if is_node { MAX_NODES } else { u16::MAX }),
            _ => false,
        };
        if let Some(attribute) = attributes.split_whitespace().find(|attribute| !is_safe(attribute)) {
            return Err(Fault::Attribute(attribute.to_owned()));
        }
    }
    if levels.is_empty() { Err(Fault::Rejected) } else { Ok(levels.join(" ")) }
}

/// Splits at white space, except inside parentheses.
fn split_levels(description: &str) -> Vec<String> {
    let mut inside = false;
    let ends_level = |c: char| {
        inside = c == '(' || (inside && c != ')');
        c.is_whitespace() && !inside
    };
    let tidy = |level: &str| level.split_whitespace().collect::<Vec<_>>().join(" ");
    description.split(ends_level).filter(|level| !level.is_empty()).map(tidy).collect()
}

fn split_attributes(level: &str) -> Option<(&str, &str)> {
    match level.split_once('(') {
        Some((head, rest)) => Some((head, rest.strip_suffix(')')?)),
        None => Some((level, "")),
    }
}

/// hwloc accepts abbreviations, and chooses a type for a level that names none.
fn is_type(name: &str) -> bool {
    let known = TYPES.iter().any(|start| name.to_ascii_lowercase().starts_with(start));
    name.is_empty() || (known && name.chars().all(|c| c.is_ascii_alphanumeric()))
}

fn at_most(limit: usize, count: usize, what: &'static str) -> Result<(), Fault> {
    if count <= limit { Ok(()) } else { Err(Fault::TooMany(limit, what)) }
}

/// Whether `ids` is a list such as `0,2,1,3`, with a distinct id below `limit` for each object.
fn is_list(ids: &str, objects: u32, limit: u16) -> bool {
    let distinct: BTreeSet<u16> =
        ids.split(',').filter_map(|id| id.parse().ok()).filter(|&id| id < limit).collect();
    distinct.len() == objects as usize && ids.split(',').count() == distinct.len()
}

/// Whether `loops` is a nest of `STEP*COUNT` loops, such as `2*16:1*2`, that visits each object once.
fn is_interleaving(loops: &str, objects: u32) -> bool {
    let parse = |text: &str| {
        let (step, count) = text.split_once('*')?;
        Some((step.parse::<u32>().ok()?, count.parse::<u32>().ok()?))
    };
    let Some(mut loops) = loops.split(':').map(parse).collect::<Option<Vec<_>>>() else { return false };
    loops.sort_unstable();
    let cover =
        |covered: u32, (step, count): (u32, u32)| covered.checked_mul(count).filter(|_| step == covered);
    loops.into_iter().try_fold(1, cover) == Some(objects)
}
