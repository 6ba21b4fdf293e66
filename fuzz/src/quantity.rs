//! Quantities such as `500m` and `1Gi`. The input is the text.

use berth_managers::Quantity;

const MAX_NANOS: u128 = i64::MAX as u128 * 1_000_000_000;

/// A quantity is what pencil-and-paper arithmetic gives, and equals the same amount written in billionths.
pub(crate) fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    match (text.parse::<Quantity>(), model(text.trim())) {
        (Ok(quantity), Some(nanos)) => {
            assert_eq!(u128::from(quantity.units()), nanos.div_ceil(1_000_000_000));
            assert_eq!(u128::from(quantity.milli()), nanos.div_ceil(1_000_000).min(u64::MAX.into()));
            assert_eq!(format!("{nanos}n").parse(), Ok(quantity));
            true
        }
        (Err(error), None) => {
            crate::assert_fit_for_a_log(&error);
            false
        }
        (parsed, expected) => panic!("{text:?} gave {parsed:?}, and the model {expected:?}"),
    }
}

/// The amount in billionths, rounded up.
fn model(text: &str) -> Option<u128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c| !matches!(c, '0'..='9' | '.')).unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    // Lowest first.
    let mut digits: Vec<u32> =
        whole.chars().chain(fraction.chars()).rev().map(|c| c.to_digit(10)).collect::<Option<_>>()?;
    if digits.is_empty() {
        return None;
    }
    let (tens, twos) = powers(suffix)?;
    (0..twos).for_each(|_| double(&mut digits));

    let lowest_place = tens + 9 - i64::try_from(fraction.len()).ok()?;
    let (mut nanos, mut inexact) = (0u128, false);
    for (place, digit) in (lowest_place..).zip(digits).filter(|&(_, digit)| digit != 0) {
        match place {
            ..0 => inexact = true,
            0..30 => nanos += u128::from(digit) * 10u128.pow(place.try_into().ok()?),
            _ => return None,
        }
    }
    nanos += u128::from(inexact);
    (nanos <= if text.starts_with('-') { 0 } else { MAX_NANOS }).then_some(nanos)
}

/// The powers of ten and of two in a suffix.
fn powers(suffix: &str) -> Option<(i64, i64)> {
    let decimal =
        (-3..).zip(["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).map(|(n, name)| (name, (3 * n, 0)));
    let binary = (1..).zip(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|(n, name)| (name, (0, 10 * n)));
    match decimal.chain(binary).find(|&(name, _)| name == suffix) {
        Some((_, powers)) => Some(powers),
        None => Some((suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(), 0)),
    }
}

fn double(digits: &mut Vec<u32>) {
    let mut carry = 0;
    for digit in digits.iter_mut() {
        let sum = *digit * 2 + carry;
        (*digit, carry) = (sum % 10, sum / 10);
    }
    digits.push(carry);
}
