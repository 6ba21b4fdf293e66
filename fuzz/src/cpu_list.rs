//! Lists such as `0-3,8`. The input is the text.

use std::ops::RangeInclusive;

use berth_topology::CpuSet;

/// A list holds what the model says, and is written back in the one shortest form.
pub(crate) fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    match (text.parse::<CpuSet>(), model(&text)) {
        (Ok(set), Some(ranges)) => {
            assert_eq!(set.len(), ranges.iter().map(|range| range.clone().count()).sum::<usize>());
            let written = set.to_string();
            assert_eq!(written, ranges.iter().map(write).collect::<Vec<_>>().join(","));
            assert_eq!(written.parse(), Ok(set));
            true
        }
        (Err(error), None) => {
            crate::assert_fit_for_a_log(&error);
            false
        }
        (parsed, expected) => panic!("{text:?} gave {parsed:?}, and the model {expected:?}"),
    }
}

/// The ranges of a list in rising order, with those that touch joined.
fn model(text: &str) -> Option<Vec<RangeInclusive<u32>>> {
    if text.chars().all(char::is_whitespace) {
        return Some(Vec::new());
    }
    let mut ranges = text.split(',').map(range).collect::<Option<Vec<_>>>()?;
    ranges.sort_by_key(|range| *range.start());
    ranges.dedup_by(|next, joined| {
        let touches = *next.start() <= joined.end() + 1;
        if touches {
            *joined = *joined.start()..=*joined.end().max(next.end());
        }
        touches
    });
    Some(ranges)
}

fn range(part: &str) -> Option<RangeInclusive<u32>> {
    let ends: Vec<u32> = part.split('-').map(|end| end.trim().parse().ok()).collect::<Option<_>>()?;
    let (first, last) = (*ends.first()?, *ends.last()?);
    (ends.len() <= 2 && first <= last && last <= 65_535).then_some(first..=last)
}

fn write(range: &RangeInclusive<u32>) -> String {
    let (first, last) = (range.start(), range.end());
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}
