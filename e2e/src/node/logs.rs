//! Evidence from the guest, whose disk is gone once a run ends.

use anyhow::Result;

use super::Node;
use crate::files;

const FROM_THE_GUEST: [(&str, &str); 4] = [
    ("berth.log", "tail -v -n +1 /var/log/pods/berth-system_*/*/*.log"),
    ("berth-state.txt", "find /var/lib/berth -type f -exec tail -v -n +1 {} +"),
    (
        "cgroups.txt",
        "shopt -s nullglob; cd /sys/fs/cgroup && grep -rs . {,cpuset/,cpu/}kubepods* \
         --include={cpuset.{cpus,mems}{,.effective},cpuset.effective_{cpus,mems},cpu.max,cpu.cfs_quota_us}",
    ),
    ("journal.log", "journalctl --no-pager --output=short-precise"),
];

const FROM_THE_API: [(&str, &[&str]); 2] = [
    ("pods.yaml", &["get", "pods", "--all-namespaces", "--output=yaml"]),
    ("events.txt", &["events", "--all-namespaces"]),
];

impl Node {
    /// Saves what can still be had of a failure under `logs/LABEL`, and says where.
    pub(crate) fn save_logs(&self, label: &str) {
        let folder = self.folder.join("logs").join(label);
        let save = |name, text: Result<String>| {
            files::write(&folder.join(name), text.unwrap_or_else(|error| format!("unavailable: {error:#}\n")))
        };
        let saved = files::recreate(&folder).and_then(|()| {
            FROM_THE_GUEST.iter().try_for_each(|(name, script)| save(name, self.ssh(script)))?;
            FROM_THE_API.iter().try_for_each(|(name, args)| save(name, self.kubectl(args)))
        });
        match saved {
            Ok(()) => eprintln!("logs are in {}", folder.display()),
            Err(error) => eprintln!("cannot save the logs: {error:#}"),
        }
    }
}
