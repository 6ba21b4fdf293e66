//! The hierarchy and the enforcer, against a folder as cgroupfs and a scripted systemd.
#![cfg(test)]

mod cgroupfs;
mod enforcer;
mod fences;
mod hierarchy;
mod limits;
mod systemd;
mod v1;
