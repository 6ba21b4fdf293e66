//! The plugin side of the Node Resource Interface, through which containerd and CRI-O let a
//! plugin adjust containers before they start.
//!
//! [`serve`] keeps a connection to the runtime and turns its calls into [`Event`]s on a
//! channel, so that one task can own the plugin's state.
//!
//! ```no_run
//! use berth_nri::{Adjustment, Created, Event, Plugin};
//!
//! # async fn example() {
//! let plugin = Plugin { socket: "/var/run/nri/nri.sock".into(), name: "pin".into(), index: 50 };
//! let (sender, mut events) = tokio::sync::mpsc::channel(16);
//! tokio::spawn(berth_nri::serve(plugin, sender));
//! while let Some(event) = events.recv().await {
//!     if let Event::Create { reply, .. } = event {
//!         let adjust = Adjustment { cpus: Some("2-3".into()), ..Adjustment::default() };
//!         reply.send(Created { adjust, updates: Vec::new() });
//!     }
//! }
//! # }
//! ```
//!
//! Containers can be changed only in a reply. NRI's unsolicited `UpdateContainers` is left out
//! on purpose: up to NRI v0.12.0 it can deadlock the runtime.
//!
//! A [`Gatekeeper`] is a second, much smaller kind of plugin, which holds back what the first has not answered for.
//!
//! The feature `testing` adds a mock runtime.

mod convert;
mod error;
mod event;
mod fragile;
mod gatekeeper;
mod link;
mod mux;
mod proto;
mod reply;
mod serve;
mod service;
mod session;
mod snapshot;
#[cfg(feature = "testing")]
pub mod testing;
mod ttrpc;
mod types;

pub use event::Event;
pub use gatekeeper::Gatekeeper;
pub use reply::Reply;
pub use serve::{Plugin, serve};
pub use types::{
    Additions, Adjustment, Container, ContainerState, Created, Labels, Pod, Resources, RuntimeInfo, Update,
};
