//! What has happened in a run: in words for a failure, and in numbers to show that a pass means something.

use std::collections::BTreeMap;
use std::fmt;

pub(crate) struct Story {
    lines: Option<Vec<String>>,
    pub(crate) tally: Tally,
}

/// How often each step was taken, and each situation came about.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) steps: u64,
    counts: BTreeMap<&'static str, u64>,
}

impl Story {
    pub(crate) fn counted() -> Self {
        Self { lines: None, tally: Tally::default() }
    }

    pub(crate) fn written() -> Self {
        Self { lines: Some(Vec::new()), ..Self::counted() }
    }

    pub(crate) fn tell(&mut self, what: fmt::Arguments<'_>) {
        if let Some(lines) = &mut self.lines {
            lines.push(format!("{:5} {what}", self.tally.steps));
        }
    }

    /// Notes a chance for `what` to happen, and whether it did.
    pub(crate) fn count(&mut self, what: &'static str, happened: bool) {
        *self.tally.counts.entry(what).or_default() += u64::from(happened);
    }

    pub(crate) fn into_lines(self) -> Vec<String> {
        self.lines.unwrap_or_default()
    }
}

impl Tally {
    pub(crate) fn add(&mut self, other: Self) {
        self.steps += other.steps;
        for (what, count) in other.counts {
            *self.counts.entry(what).or_default() += count;
        }
    }

    /// What had its chances and never happened.
    pub(crate) fn missing(&self) -> Vec<&'static str> {
        self.counts.iter().filter(|(_, count)| **count == 0).map(|(what, _)| *what).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.iter().try_for_each(|(what, count)| writeln!(f, "{count:10} {what}"))?;
        write!(f, "{} steps, no violation", self.steps)
    }
}
