//! The daemon's logic: events in, effects out.
//!
//! One [`Engine`] owns the ledger. It is told what the runtime, the pod watch and the kubelet say, and answers
//! with container settings, cgroup goals and notices. It has no I/O, clock or async code: time is an argument,
//! and the state is saved through a [`Storage`] before any answer that depends on it.

mod adoption;
mod advice;
mod books;
mod catch_up;
mod devices;
mod engine;
mod figures;
mod format;
mod goals;
mod handover;
mod lifecycle;
mod notice;
mod placement;
mod reconfigure;
mod resize;
mod runtime;
mod sweep;
mod throttle;
mod watch;

pub use advice::{DeviceAsk, Inventory};
pub use books::{SaveError, Storage};
pub use devices::Learnt;
pub use engine::{Engine, Mode};
pub use format::{DecodeError, FORMAT_VERSION, Saved};
pub use goals::Nesting;
pub use handover::{KubeletPlacements, Successor};
pub use lifecycle::{Created, Denied, Facts, Update};
pub use notice::{News, Notice};
pub use resize::Change;
pub use runtime::{Container, Listed, Sandbox};
pub use sweep::Survey;
pub use throttle::Throttle;
