//! What a container's cgroup says about it. A cgroup can vanish at any moment, so absence is no error.

use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use berth_managers::CgroupPath;
use berth_topology::{CpuSet, Id, IdSet, NodeSet};

pub(super) struct Cgroup {
    directory: PathBuf,
    /// How far below the root it is.
    depth: usize,
}

/// Totals since the cgroup was made.
#[derive(Clone, Debug)]
pub(super) struct Usage {
    pub(super) cpu: Duration,
    /// Both are absent without the cpu controller.
    pub(super) throttled: Option<Duration>,
    pub(super) throttled_periods: Option<u64>,
    pub(super) stalls: Vec<Stall>,
}

/// One line of a pressure file.
#[derive(Clone, Debug)]
pub(super) struct Stall {
    pub(super) resource: &'static str,
    pub(super) kind: &'static str,
    pub(super) total: Duration,
}

impl Cgroup {
    /// Returns `None` unless `path` leads below `root`.
    pub(super) fn locate(root: &Path, path: &CgroupPath) -> Option<Self> {
        let below = Path::new(path.as_str().trim_start_matches('/'));
        let depth = below.components().count();
        let descends = below.components().all(|part| matches!(part, Component::Normal(_)));
        (descends && depth > 0).then(|| Self { directory: root.join(below), depth })
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(super) fn usage(&self) -> Option<Usage> {
        let stat = fs::read_to_string(self.directory.join("cpu.stat")).ok()?;
        let field = |name| after(&stat, name)?.parse().ok();
        Some(Usage {
            cpu: Duration::from_micros(field("usage_usec")?),
            throttled: field("throttled_usec").map(Duration::from_micros),
            throttled_periods: field("nr_throttled"),
            stalls: ["cpu", "memory", "io"].into_iter().flat_map(|resource| self.stalls(resource)).collect(),
        })
    }

    /// The online CPUs that its tasks may use, or `None` if it is gone.
    pub(super) fn cpus(&self) -> Option<CpuSet> {
        self.effective("cpuset.cpus.effective")
    }

    pub(super) fn mems(&self) -> Option<NodeSet> {
        self.effective("cpuset.mems.effective")
    }

    fn stalls(&self, resource: &'static str) -> impl Iterator<Item = Stall> {
        let text =
            fs::read_to_string(self.directory.join(format!("{resource}.pressure"))).unwrap_or_default();
        ["some", "full"].into_iter().filter_map(move |kind| {
            let total = after(&text, kind)?.split(' ').find_map(|field| field.strip_prefix("total="))?;
            Some(Stall { resource, kind, total: Duration::from_micros(total.parse().ok()?) })
        })
    }

    /// Where the cpuset controller is not enabled, the nearest cgroup above that has it decides.
    fn effective<T: Id>(&self, file: &str) -> Option<IdSet<T>> {
        let mut up_to_root = self.directory.ancestors().take(self.depth + 1);
        let nearest = up_to_root.find_map(|directory| match fs::read_to_string(directory.join(file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            outcome => Some(outcome),
        });
        // A removed cgroup lacks the file too, and inherits nothing.
        nearest?.ok()?.trim().parse().ok().filter(|_| self.directory.is_dir())
    }
}

/// The rest of the line that starts with the word `key`.
fn after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))
}
