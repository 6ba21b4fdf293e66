//! Reads and sets the cgroups of pods, on cgroup v1 and v2, under the cgroupfs and systemd drivers.
//!
//! [`PodCgroup`] and [`container_path`] turn the runtime's names into paths, a [`Hierarchy`] reads the files
//! at those paths, and an `Enforcer` changes them until they have the desired settings.
//!
//! The `Enforcer` needs tokio and zbus. A user that only reads can turn off the default feature `enforcer`.

#![cfg_attr(not(feature = "enforcer"), allow(dead_code, reason = "only the enforcer compares settings"))]

mod cgroup;
mod cpuset;
#[cfg(feature = "enforcer")]
mod enforcer;
mod files;
mod hierarchy;
mod limits;
mod names;
mod parts;
mod usage;
mod version;

#[cfg(feature = "enforcer")]
pub use enforcer::{Bus, Enforcer, Settled, StartError, UnitError, Units, Unmet};
pub use hierarchy::{Hierarchy, HierarchyError};
pub use limits::MemoryLimit;
pub use names::{PodCgroup, container_path};
pub use usage::{Stall, Usage};
pub use version::Version;
