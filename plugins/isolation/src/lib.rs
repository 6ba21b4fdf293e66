//! Keeps the rest of the machine off the CPUs that containers hold, for as long as they hold them.
//!
//! The daemon states a [`Goal`], and an [`Isolator`] brings the kernel to it. Every setting is worked out from the
//! goal and the setting's original value, so no order of events can lose an update or undo one twice. A
//! [`NoiseMeter`] tells what still runs there.
//!
//! | Module | Job |
//! |---|---|
//! | `isolator` | A thread for each part, and the handle on them |
//! | `parts` | What each part wants of the kernel. They reach it through the trait in `kernel` |
//! | `knobs`, `units`, `journal` | Read, record the original, write, and read back |
//! | `linux` | The files and sockets behind that trait |

mod goal;
mod isolator;
mod journal;
mod kernel;
mod knobs;
mod linux;
mod noise;
mod parts;
#[cfg(test)]
mod simulation;
mod units;
mod wishes;

pub use goal::{Goal, Holder};
pub use isolator::Isolator;
pub use linux::Access;
pub use noise::{Metered, Noise, NoiseMeter};
pub use parts::{Cause, Unmet};
pub use wishes::{Part, Partition, Wishes};
