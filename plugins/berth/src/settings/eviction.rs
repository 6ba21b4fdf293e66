//! The hard eviction threshold for memory, which `reservedMemory` has to cover.

use berth_managers::Quantity;

use super::Kind;
use super::fields::{FieldError, Fields};

const SECTION: &str = "evictionHard";
const SIGNAL: &str = "memory.available";

/// The kubelet's other signals. They play no part in placement, but a block copied from the kubelet has them.
const OTHER_SIGNALS: [&str; 8] = [
    "allocatableMemory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];

const KUBELET_DEFAULT: u64 = 100 << 20;

/// `evictionHard.memory.available`.
#[derive(Clone, Copy)]
pub(super) enum Threshold {
    /// The file does not state it, so it is this many bytes.
    Implied(u64),
    Bytes(u64),
    /// Of the machine's memory, which the file does not tell.
    Percentage,
}

impl Threshold {
    pub(super) fn take(fields: &mut Fields, kind: Kind) -> Result<Self, FieldError> {
        // In the kubelet any `evictionHard`, even an empty one, replaces all the defaults unless it is merged.
        let is_merged = fields.switch("mergeDefaultEvictionSettings")?.unwrap_or(false);
        let implied = if is_merged || !fields.has(SECTION) { KUBELET_DEFAULT } else { 0 };
        let mut signals = fields.section(SECTION)?;
        let text = signals.text(SIGNAL)?;
        if kind == Kind::Berth {
            OTHER_SIGNALS.into_iter().for_each(|signal| signals.ignore(signal));
            signals.refuse_unknown()?;
        }
        let Some(text) = text else { return Ok(Self::Implied(implied)) };
        match text.strip_suffix('%') {
            // The kubelet's two ways of turning a threshold off.
            Some("0" | "100") => Ok(Self::Bytes(0)),
            Some(number) if number.parse().is_ok_and(|percent: f64| (0.0..=100.0).contains(&percent)) => {
                Ok(Self::Percentage)
            }
            Some(_) => {
                Err(signals.error(SIGNAL, format!("\"{text:.60}\" is not a percentage; write 0% to 100%")))
            }
            None => match text.parse::<Quantity>() {
                Ok(amount) => Ok(Self::Bytes(amount.units())),
                Err(error) => Err(signals.error(SIGNAL, error)),
            },
        }
    }
}
