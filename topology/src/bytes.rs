//! Sizes, for people and for Kubernetes.

use std::fmt;

/// Each binary suffix with its size, largest first.
const UNITS: [(&str, u64); 6] =
    [("Ei", 1 << 60), ("Pi", 1 << 50), ("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];

/// A size. It displays rounded to one decimal place, as in `31.2Gi` and `512Mi`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl Bytes {
    /// The size as a Kubernetes quantity that loses nothing, as in `1124Mi` and `1000`.
    pub fn exact(self) -> impl fmt::Display {
        let unit = UNITS.into_iter().find(|&(_, size)| self.0 >= size && self.0.is_multiple_of(size));
        let (suffix, size) = unit.unwrap_or(("", 1));
        fmt::from_fn(move |f| f.pad(&format!("{}{suffix}", self.0 / size)))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A size that would round to 1024 of one unit is shown as 1 of the next.
        let unit = UNITS.into_iter().find(|&(_, size)| self.0 >= size - size / 20_480);
        let (suffix, size) = unit.unwrap_or(("", 1));
        let tenths = (u128::from(self.0) * 10 + u128::from(size / 2)) / u128::from(size);
        f.pad(&match (tenths / 10, tenths % 10) {
            (whole, 0) => format!("{whole}{suffix}"),
            (whole, tenth) => format!("{whole}.{tenth}{suffix}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_rounded_for_people() {
        let sizes = [0, 1023, 512 << 20, (1 << 30) - 1, 33_500_000_000, u64::MAX];
        assert_eq!(
            sizes.map(|size| Bytes(size).to_string()),
            ["0", "1023", "512Mi", "1Gi", "31.2Gi", "16Ei"]
        );
    }

    #[test]
    fn exact_sizes_use_the_largest_unit_that_divides_them() {
        let sizes = [0, 1000, 2 << 20, 1124 << 20];
        assert_eq!(sizes.map(|size| Bytes(size).exact().to_string()), ["0", "1000", "2Mi", "1124Mi"]);
    }
}
