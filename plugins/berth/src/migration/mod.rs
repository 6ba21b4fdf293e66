//! The kubelet's side of takeover and handback: its state files, in berth's terms.

mod handback;
mod takeover;
#[cfg(test)]
mod tests;

pub(crate) use berth_managers::Resident;

#[allow(unused_imports)]
pub(crate) use self::{
    handback::{Files, prepare},
    takeover::{Placements, read, set_aside},
};
