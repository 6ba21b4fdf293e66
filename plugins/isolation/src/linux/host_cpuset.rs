//! Host processes on cgroup v1. systemd leaves them all in the root cpuset, which cannot be narrowed, so berth makes
//! another and moves them there.

use std::fs;
use std::path::{Path, PathBuf};

use berth_cgroup::Hierarchy;
use berth_topology::CpuSet;

use super::Access;
use super::files::{self, FileError};
use crate::kernel::Fault;

/// The kernel gives the first PID namespace a fixed number.
const HOST_PIDS: &str = "pid:[4026531836]";

/// A process can fork while its siblings are moved, so the list is read again, up to this often.
const ROUNDS: usize = 10;

pub(super) fn directory(cgroups: &Hierarchy) -> PathBuf {
    cgroups.root().join("cpuset/berth-host")
}

pub(super) fn check(proc: &Path) -> Result<(), Fault> {
    let sees_host = fs::read_link(proc.join("self/ns/pid")).is_ok_and(|link| link == Path::new(HOST_PIDS));
    let reason = "on cgroup v1 processes are moved by their ids, which berth cannot see; set the chart's value \
                  isolation.hostPID";
    sees_host.then_some(()).ok_or_else(|| Fault::Failed(reason.into()))
}

/// With no CPUs, the processes go back and the cpuset is removed.
pub(super) fn set(Access { cgroups, proc, .. }: &Access, cpus: &CpuSet) -> Result<(), FileError> {
    let (root, own) = (cgroups.root().join("cpuset"), directory(cgroups));
    if cpus.is_empty() {
        if own.exists() {
            move_all(&own, &root, |_| true)?;
            fs::remove_dir(&own).map_err(FileError::during("remove", &own))?;
        }
        return Ok(());
    }
    fs::create_dir_all(&own).map_err(FileError::during("create", &own))?;
    files::write(
        &own.join("cpuset.mems"),
        files::read(&root.join("cpuset.mems"), |mems| Some(mems.to_owned()))?,
    )?;
    files::write(&own.join("cpuset.cpus"), cpus)?;
    // A kernel thread has no memory of its own, and may have been bound to its CPUs for a reason.
    let is_program = |pid: &str| {
        files::read(&proc.join(pid).join("statm"), |sizes| Some(!sizes.starts_with("0 "))).unwrap_or(false)
    };
    move_all(&root, &own, is_program)
}

fn move_all(from: &Path, to: &Path, is_moved: impl Fn(&str) -> bool) -> Result<(), FileError> {
    let mut outcome = Ok(());
    for _ in 0..ROUNDS {
        let listed = |all: &str| Some(all.lines().filter(|pid| is_moved(pid)).map(str::to_owned).collect());
        let pids: Vec<String> = files::read(&from.join("cgroup.procs"), listed)?;
        if pids.is_empty() {
            return Ok(());
        }
        // One that has ended meanwhile fails, and is not listed again.
        outcome =
            pids.iter().map(|pid| files::write(&to.join("cgroup.procs"), pid)).fold(Ok(()), Result::and);
    }
    outcome
}
