//! What the runtime and the API server have said about the node's pods. None of it is stored.

mod activity;
mod assignments;
mod container;
mod live;
mod runtime;
mod watch;

pub(crate) use self::activity::{Activity, Generation};
pub(crate) use self::assignments::{Assignments, take_tokens};
pub use self::assignments::{ClaimAlignment, ClaimLookup};
pub use self::container::{Change, Container, Listed, Sandbox};
pub(crate) use self::live::{Live, LivePod, Resizing};
pub(crate) use self::runtime::Runtime;
pub(crate) use self::watch::{Watch, Watched};
