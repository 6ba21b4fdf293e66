//! The kubelet's side of takeover and handback: its state files, in berth's terms.

mod differences;
mod handback;
mod takeover;
#[cfg(test)]
mod tests;

pub(crate) use self::differences::differences;
pub(crate) use self::handback::{Files, prepare};
pub(crate) use self::takeover::{read, set_aside};
