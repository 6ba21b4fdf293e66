//! Reads and sets the cgroups of pods, on cgroup v1 and v2, under the cgroupfs and systemd drivers.
//!
//! [`PodCgroup`] and [`container_path`] turn the runtime's names into paths, a [`Hierarchy`] reads the files
//! at those paths, and an [`Enforcer`] changes them until they have the desired settings.

mod cgroup;
mod cpuset;
mod enforcer;
mod entry;
mod files;
mod hierarchy;
mod limits;
mod mailbox;
mod names;
mod parts;
mod systemd;
mod tracker;
mod version;
mod worker;

pub use enforcer::{Enforcer, Settled, StartError, Unmet};
pub use hierarchy::{Hierarchy, HierarchyError};
pub use limits::MemoryLimit;
pub use names::{PodCgroup, container_path};
pub use systemd::Bus;
pub use version::Version;
