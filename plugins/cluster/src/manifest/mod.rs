//! Manifests: a pod's `spec` for the watch, and users' files of objects for `berth plan`.

mod claims;
mod custom;
mod field;
mod object;
mod remark;
mod script;
mod spec;
#[cfg(test)]
mod tests;
mod validate;

pub(crate) use self::claims::{Alias, Extended};
pub use self::field::ManifestError;
pub use self::object::Object;
pub use self::script::{Script, Step, TooManyPods};
pub(crate) use self::spec::Spec;
