//! The daemon's logic, with no I/O, clock or async runtime of its own.
//!
//! A [`Controller`] takes every step in the order that keeps berth's promises, and reaches the node through a
//! [`Host`]. The daemon's host is Linux, and the simulation's is a model.
//!
//! | Module | Job |
//! |---|---|
//! | `controller` | What to wait for, for how long, and in which order |
//! | `node` | Takes in events and commits plans, without waiting |
//! | `planner` | Decides, and changes nothing |
//! | `desired` | The cgroup settings that follow from the state |
//! | `state` | What is stored, and the only way to change it |
//! | `queue` | The pods that wait for room, and their rescue |
//! | `pods` | What the runtime, the API server and the kubelet have said |

mod compat;
mod controller;
mod desired;
mod node;
mod notice;
mod planner;
mod pods;
mod queue;
mod state;

pub use compat::*;
pub use controller::{
    Applied, Command, CommandError, Controller, Done, Event, Exclusive, Host, Job, KubeletPolicies, NodeView,
    Output, Source, Unplaced,
};
pub use desired::{CgroupChanges, Nesting, Update};
pub use node::Created;
pub use notice::{Denied, Notice, PodNotice};
pub use planner::{DeviceAsk, DeviceLookup, Inventory, KubeletPlacements, Lookups};
pub use pods::{Change, ClaimAlignment, ClaimLookup, Container, Listed, Sandbox};
pub use queue::{QueueSettings, Rescue, RescueStep};
pub use state::{DecodeError, FORMAT_VERSION, Mode, Quotas, Saved, Successor, Throttle};
