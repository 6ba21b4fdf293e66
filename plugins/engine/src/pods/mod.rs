//! What the runtime and the API server have said about the node's pods. None of it is stored.

mod activity;
mod container;
mod live;
mod runtime;
mod watch;

pub(crate) use self::activity::{Activity, Generation};
pub use self::container::{Change, Container, Listed, Sandbox};
pub(crate) use self::live::{Live, LivePod, Resizing};
pub(crate) use self::runtime::Runtime;
pub(crate) use self::watch::{Watch, Watched};
