//! Watching cpusets from inside the guest, for changes that are undone before a case could look.

use std::thread;

use anyhow::{Result, anyhow, ensure};

use super::census::{CPUS, Census, MEMS};
use crate::node::Node;
use crate::wait;

/// The watch goes on while this file exists. The script creates it after its first look.
const FLAG: &str = "/run/cpuset-poller";

/// Prints each file, and again whenever it changes. It forks nothing, which emulation makes costly.
const SCRIPT: &str = r#"
declare -A last
look() {
  for file in "${files[@]}"; do
    read -r now <"$file" || now=gone
    [[ $now == "${last[$file]-}" ]] || echo "after $SECONDS s: $now in $file"
    last[$file]=$now
  done
}
exec 3<> <(:)
look
: >"$flag"
while [[ -e $flag ]]; do
  read -r -t 0.2 -u 3
  look
done
"#;

/// Cgroup files that must not change.
pub(crate) struct CpusetPoller(Vec<String>);

impl CpusetPoller {
    /// The CPUs of every test pod's container, and so the shared pool too.
    pub(crate) fn over_all_cpus(census: &Census) -> Self {
        Self(census.seats().map(|(_, seat)| format!("{}/{CPUS}", seat.cgroup)).collect())
    }

    /// The CPUs and memory nodes of the pinned containers.
    pub(crate) fn over_pinned(census: &Census) -> Self {
        let pinned = census.seats().filter(|(_, seat)| seat.is_pinned());
        Self(
            pinned.flat_map(|(_, seat)| [CPUS, MEMS].map(|file| format!("{}/{file}", seat.cgroup))).collect(),
        )
    }

    /// Runs `work`, and fails if a file changed meanwhile. The guest looks five times a second.
    pub(crate) fn during(&self, node: &Node, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let end = || node.ssh(&format!("rm -f {FLAG}"));
        end()?;
        let script = format!("flag={FLAG} files=({}){SCRIPT}", self.0.join(" "));
        let seen = thread::scope(|scope| {
            let watcher = scope.spawn(|| node.ssh(&script));
            let begun = wait::until("the guest is watching", || node.ssh(&format!("test -e {FLAG}")));
            let outcome = begun.and_then(|_| work());
            outcome.and(end())?;
            watcher.join().map_err(|_| anyhow!("the watching thread panicked"))?
        })?;
        ensure!(seen.lines().count() == self.0.len(), "a cpuset changed for a while:\n{seen}");
        Ok(())
    }
}
