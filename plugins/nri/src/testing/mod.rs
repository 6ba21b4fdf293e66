//! A mock container runtime on a real Unix socket, for testing plugins.
//!
//! [`Runtime`] plays containerd's side. It keeps pods and containers, applies what the plugin
//! answers, and is strict wherever a real runtime is: about frame sizes, the event mask, the
//! chunks of Synchronize, and fields claimed twice.

mod connection;
mod convert;
mod runtime;
pub mod wire;

use std::io;
use std::time::Duration;

pub use runtime::Runtime;

/// Which runtime to imitate.
#[derive(Clone, Debug)]
pub struct Options {
    /// How events with an empty reply are sent.
    pub form: EventForm,
    /// The most pods and containers in one chunk of Synchronize.
    pub chunk_size: usize,
    /// How long a call may take before the plugin is dropped.
    pub request_timeout: Duration,
    /// The mask of the events that the runtime knows.
    pub known_events: i32,
    /// `NAME=value` entries for the container of each event, to give requests a real size.
    pub env: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            form: EventForm::StateChange,
            chunk_size: usize::MAX,
            request_timeout: Duration::from_secs(2),
            known_events: 0x7FF,
            env: Vec::new(),
        }
    }
}

/// The two ways in which runtimes send events whose reply is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventForm {
    /// All through one method, as before NRI v0.12.
    StateChange,
    /// Each through a method of its own.
    Dedicated,
}

/// Why an operation of the [`Runtime`] did not go as planned.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The plugin answered with an error, and stays connected.
    #[error("the plugin answered with status {code}: {message}")]
    Refused {
        /// The gRPC status code.
        code: i32,
        /// The plugin's explanation.
        message: String,
    },
    /// The plugin's answer failed the operation, and it stays connected.
    #[error("the plugin's answer is invalid: {0}")]
    Invalid(String),
    /// The plugin timed out, hung up or broke the protocol. The operation went on without it.
    #[error("the plugin was dropped: {0}")]
    Dropped(String),
    /// The test named a container that does not exist.
    #[error("there is no container {0:?}")]
    NoSuchContainer(String),
    /// The socket could not be set up.
    #[error("cannot listen for plugins")]
    Listen(#[source] io::Error),
}

impl Error {
    fn dropped(reason: impl ToString) -> Self {
        Self::Dropped(reason.to_string())
    }
}
