//! What a container's cgroup says about it. A cgroup can vanish at any moment, so absence is no error.

use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use berth_model::CgroupPath;
use berth_topology::{CpuSet, Id, IdSet, NodeSet};

/// Where the node's cgroups are mounted.
#[derive(Clone)]
pub(super) struct Mounts {
    root: PathBuf,
    /// Each controller has a hierarchy of its own.
    is_v1: bool,
}

pub(super) struct Cgroup {
    mounts: Mounts,
    below_root: PathBuf,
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

impl Mounts {
    pub(super) fn detect(root: &Path) -> Self {
        Self { root: root.into(), is_v1: root.join("cpuset/cpuset.effective_cpus").exists() }
    }

    /// Whether counters can be opened on a cgroup. A mount point alone does not prove it.
    pub(super) fn has_perf_event(&self) -> bool {
        !self.is_v1 || self.of("perf_event").join("cgroup.procs").exists()
    }

    /// The root of the hierarchy that has `controller`.
    pub(super) fn of(&self, controller: &str) -> PathBuf {
        if self.is_v1 { self.root.join(controller) } else { self.root.clone() }
    }

    /// Returns `None` unless `path` leads below the root.
    pub(super) fn locate(&self, path: &CgroupPath) -> Option<Cgroup> {
        let below = Path::new(path.as_str().trim_start_matches('/'));
        let descends = below.components().all(|part| matches!(part, Component::Normal(_)));
        (descends && below.file_name().is_some())
            .then(|| Cgroup { mounts: self.clone(), below_root: below.into() })
    }
}

impl Cgroup {
    /// The directory on which counters are opened.
    pub(super) fn directory(&self) -> PathBuf {
        self.under("perf_event")
    }

    pub(super) fn usage(&self) -> Option<Usage> {
        let stat = self.read("cpu", "cpu.stat").unwrap_or_default();
        let field = |name| after(&stat, name)?.parse().ok();
        let throttled_periods = field("nr_throttled");
        Some(if self.mounts.is_v1 {
            Usage {
                cpu: Duration::from_nanos(self.read("cpuacct", "cpuacct.usage")?.trim().parse().ok()?),
                throttled: field("throttled_time").map(Duration::from_nanos),
                throttled_periods,
                stalls: Vec::new(),
            }
        } else {
            Usage {
                cpu: Duration::from_micros(field("usage_usec")?),
                throttled: field("throttled_usec").map(Duration::from_micros),
                throttled_periods,
                stalls: ["cpu", "memory", "io"]
                    .into_iter()
                    .flat_map(|resource| self.stalls(resource))
                    .collect(),
            }
        })
    }

    /// The online CPUs that its tasks may use, or `None` if it is gone.
    pub(super) fn cpus(&self) -> Option<CpuSet> {
        self.effective(if self.mounts.is_v1 { "cpuset.effective_cpus" } else { "cpuset.cpus.effective" })
    }

    pub(super) fn mems(&self) -> Option<NodeSet> {
        self.effective(if self.mounts.is_v1 { "cpuset.effective_mems" } else { "cpuset.mems.effective" })
    }

    fn under(&self, controller: &str) -> PathBuf {
        self.mounts.of(controller).join(&self.below_root)
    }

    fn read(&self, controller: &str, file: &str) -> Option<String> {
        fs::read_to_string(self.under(controller).join(file)).ok()
    }

    fn stalls(&self, resource: &'static str) -> impl Iterator<Item = Stall> {
        let text = self.read(resource, &format!("{resource}.pressure")).unwrap_or_default();
        ["some", "full"].into_iter().filter_map(move |kind| {
            let total = after(&text, kind)?.split(' ').find_map(|field| field.strip_prefix("total="))?;
            Some(Stall { resource, kind, total: Duration::from_micros(total.parse().ok()?) })
        })
    }

    /// Where the cpuset controller is not enabled, the nearest cgroup above that has it decides.
    fn effective<T: Id>(&self, file: &str) -> Option<IdSet<T>> {
        let own = self.under("cpuset");
        let mut up_to_root = own.ancestors().take(self.below_root.components().count() + 1);
        let nearest = up_to_root.find_map(|directory| match fs::read_to_string(directory.join(file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            outcome => Some(outcome),
        });
        // A removed cgroup lacks the file too, and inherits nothing.
        nearest?.ok()?.trim().parse().ok().filter(|_| own.is_dir())
    }
}

/// The rest of the line that starts with the word `key`.
fn after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))
}
