//! Names from earlier releases.

#[doc(hidden)]
pub use crate::ApiClient as Actor;
