//! Kubernetes resource quantities, such as `500m` and `1Gi`.

use std::fmt;
use std::iter::Sum;
use std::ops::Add;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

const NANOS_PER_UNIT: u128 = 1_000_000_000;

/// Kubernetes holds no more than a signed 64-bit number of units.
const MAX_NANOS: u128 = i64::MAX as u128 * NANOS_PER_UNIT;

const DECIMAL_SUFFIXES: [(&str, i64); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
const BINARY_SUFFIXES: [(&str, u32); 6] =
    [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("Pi", 50), ("Ei", 60)];

/// An amount that is not negative, exact to a billionth as in Kubernetes. Sums saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity {
    nanos: u128,
}

/// Text that is not a usable quantity.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {fault}")]
pub struct QuantityError {
    text: String,
    fault: Fault,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error("is not a quantity; write a number with an optional suffix, such as 2, 500m or 1Gi")]
    Malformed,
    #[error("is not a quantity; write {0}")]
    Misspelt(String),
    #[error("is negative; write zero or more")]
    Negative,
    #[error("is too large; write less than 8Ei")]
    TooLarge,
}

impl Quantity {
    /// Thousandths, rounded up: the measure of CPU. Beyond `u64::MAX` it saturates.
    pub fn milli(self) -> u64 {
        u64::try_from(self.nanos.div_ceil(NANOS_PER_UNIT / 1000)).unwrap_or(u64::MAX)
    }

    /// Whole units, rounded up: the measure of memory.
    pub fn units(self) -> u64 {
        u64::try_from(self.nanos.div_ceil(NANOS_PER_UNIT)).unwrap_or(u64::MAX)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { nanos: self.nanos.saturating_add(other.nanos) }
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        parse(text.trim()).map_err(|fault| QuantityError { text: text.chars().take(40).collect(), fault })
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrNumber)
    }
}

fn parse(text: &str) -> Result<Quantity, Fault> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &unsigned[..unsigned.len() - suffix.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return Err(Fault::Malformed);
    }
    let (exponent, shift) = scale(suffix).ok_or_else(|| misspelling(number, suffix))?;
    let places = i64::try_from(fraction.len()).map_err(|_| Fault::Malformed)?;
    let digits = whole.bytes().chain(fraction.bytes()).map(|digit| u128::from(digit - b'0'));
    match multiply(digits, exponent + 9 - places, shift) {
        nanos if text.starts_with('-') && nanos != Some(0) => Err(Fault::Negative),
        Some(nanos @ ..=MAX_NANOS) => Ok(Quantity { nanos }),
        _ => Err(Fault::TooLarge),
    }
}

/// The powers of ten and of two that a suffix stands for.
fn scale(suffix: &str) -> Option<(i64, u32)> {
    if let Some(&(_, exponent)) = DECIMAL_SUFFIXES.iter().find(|(name, _)| *name == suffix) {
        return Some((exponent, 0));
    }
    if let Some(&(_, shift)) = BINARY_SUFFIXES.iter().find(|(name, _)| *name == suffix) {
        return Some((0, shift));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((exponent.into(), 0))
}

/// `digits` × 10^`exponent` × 2^`shift`, rounded up, or `None` on overflow. Any number of digits is exact.
fn multiply(mut digits: impl DoubleEndedIterator<Item = u128>, exponent: i64, shift: u32) -> Option<u128> {
    // Long multiplication of the digits after the point, keeping only what carries into the whole part.
    let (mut carry, mut inexact) = (0, false);
    for _ in exponent..0 {
        let product = match digits.next_back() {
            None if carry == 0 => break,
            digit => (digit.unwrap_or(0) << shift) + carry,
        };
        inexact |= product % 10 != 0;
        carry = product / 10;
    }
    let mut whole = digits.try_fold(0u128, |sum, digit| sum.checked_mul(10)?.checked_add(digit))?;
    if whole > 0 && exponent > 0 {
        whole = whole.checked_mul(10u128.checked_pow(exponent.try_into().ok()?)?)?;
    }
    whole.checked_mul(1 << shift)?.checked_add(carry + u128::from(inexact))
}

/// Recognises the ways in which sizes are written elsewhere: `1GB`, `1 GiB`, `512mi`, `4K`.
fn misspelling(number: &str, suffix: &str) -> Fault {
    let unit = suffix.trim_start();
    if unit == "m" {
        return Fault::Misspelt(format!("{number}m"));
    }
    let unit = unit.trim_end_matches(['b', 'B']);
    for (binary, _) in BINARY_SUFFIXES {
        let letter = &binary[..1];
        if unit.eq_ignore_ascii_case(binary) {
            return Fault::Misspelt(format!("{number}{binary}"));
        }
        if unit.eq_ignore_ascii_case(letter) {
            return Fault::Misspelt(format!("{number}{} or {number}{binary}", letter.replace('K', "k")));
        }
    }
    Fault::Malformed
}

/// YAML and JSON let a quantity without a suffix be written as a number.
struct TextOrNumber;

impl de::Visitor<'_> for TextOrNumber {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 2, 500m or 1Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    /// The shortest decimal form of a float is what its author wrote: 0.1, not the binary fraction near it.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&format!("{number:?}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde::de::IntoDeserializer;

    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    fn refusal(text: &str) -> String {
        text.parse::<Quantity>().unwrap_err().to_string()
    }

    #[test]
    fn every_notation_gives_the_same_amount() {
        for text in ["0.5", ".5", "+0.50", "5e-1", "500000u", "500000000n", "0.0005k", " 500m\n"] {
            assert_eq!(quantity(text), quantity("500m"), "{text}");
        }
        let sizes = ["129e6", "129E6", "129M", "1.5Gi", "1E", "2.", "-0"];
        let bytes = [129_000_000, 129_000_000, 129_000_000, 3 << 29, 10u64.pow(18), 2, 0];
        assert_eq!(sizes.map(|text| quantity(text).units()), bytes);
    }

    #[test]
    fn fractions_round_up() {
        assert_eq!(["100n", "1.0001", "1e-2000000000"].map(|text| quantity(text).milli()), [1, 1001, 1]);
        assert_eq!(["100m", "0.1Ki"].map(|text| quantity(text).units()), [1, 103]);
        assert_eq!(quantity(&format!("1.{}1", "0".repeat(100))).milli(), 1001);
    }

    #[test]
    fn sums_are_taken_before_rounding() {
        assert_eq!(
            ["0.1", "0.2", "699500u", "500u"].map(quantity).into_iter().sum::<Quantity>(),
            quantity("1")
        );
    }

    #[test]
    fn numbers_are_read_as_they_were_written() {
        fn read(number: impl IntoDeserializer<'static>) -> Option<Quantity> {
            Quantity::deserialize(number.into_deserializer()).ok()
        }
        assert_eq!(read(0.1), Some(quantity("100m")));
        assert_eq!(read(1e17), Some(quantity("100P")));
        assert_eq!(read(2u64), Some(quantity("2")));
        assert_eq!([read(-1i64), read(f64::NAN), read(f64::INFINITY)], [None; 3]);
    }

    #[test]
    fn refusals_say_what_to_write() {
        for (text, remedy) in [
            ("1GB", "write 1G or 1Gi"),
            ("4K", "write 4k or 4Ki"),
            ("512 MiB", "write 512Mi"),
            ("500 m", "write 500m"),
            ("-1", "write zero or more"),
            ("8Ei", "write less than 8Ei"),
            ("1e2000000000", "write less than 8Ei"),
        ] {
            assert!(refusal(text).ends_with(remedy), "{}", refusal(text));
        }
        for text in ["", ".", "Gi", "1.2.3", "1,5", "1e+", "1e3Mi", "--1"] {
            assert!(refusal(text).ends_with("such as 2, 500m or 1Gi"), "{}", refusal(text));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn binary_fractions_agree_with_integer_arithmetic(whole in 0u128..8, fraction in 0u128..10u128.pow(15)) {
            let nanos = ((whole * 10u128.pow(15) + fraction) << 60).div_ceil(10u128.pow(6));
            prop_assert_eq!(quantity(&format!("{whole}.{fraction:015}Ei")), Quantity { nanos });
        }

        #[test]
        fn no_text_causes_a_panic(text in "[-+]?[0-9.]{0,50}[eEKkMimné ]{0,2}-?[0-9]{0,11}") {
            let _ = text.parse::<Quantity>();
        }
    }
}
