//! Released names of types that have been renamed.

#[doc(hidden)]
pub use berth_model::{CgroupSettings as Goal, Requests as Figures, SettingsByCgroup as Goals};
