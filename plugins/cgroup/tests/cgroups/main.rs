//! The hierarchy and the enforcer, against a folder as cgroupfs and a scripted systemd.
#![cfg(test)]

mod cgroupfs;
mod crun;
mod enforcer;
mod hierarchy;
mod limits;
mod partitions;
mod restrictions;
mod systemd;
mod v1;
