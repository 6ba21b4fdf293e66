//! What the daemon and the commands say to each other. Scripts depend on the JSON form of all but `control`.

mod class;
pub(crate) mod control;
mod layout;
mod policies;
mod room;
pub(crate) mod status;

pub(crate) use self::class::InClass;
pub(crate) use self::layout::Layout;
pub(crate) use self::policies::Policies;
pub(crate) use self::room::Room;
