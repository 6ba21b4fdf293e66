//! The hierarchy and the enforcer, against a folder as cgroupfs and a scripted systemd.
#![cfg(test)]

mod cgroupfs;
mod enforcer;
mod hierarchy;
mod systemd;
