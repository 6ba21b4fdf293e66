//! The controller's host on a real node. Whatever can block runs on another thread, and whatever waits in a task.

mod cgroups;
mod claims;
mod disk;
mod hugepages;
mod kubelet;
mod kubelet_files;
mod settings;
mod sources;
mod watch;

use std::future::pending;
use std::time::Instant;

use berth_engine::{CgroupChanges, Event, Host, Job, Quotas, Source};
use berth_managers::{Bandwidth, CgroupPath, FreeHugepages, Occupancy};
use tokio::task::JoinSet;
use tokio::time::timeout_at;
use tracing::error;

pub(super) use self::cgroups::Cgroups;
pub(super) use self::claims::Claims;
pub(super) use self::disk::StateFile;
pub(super) use self::kubelet::{Devices, Kubelet};
pub(super) use self::kubelet_files::KubeletFiles;
pub(super) use self::settings::LiveSettings;
pub(super) use self::sources::Sources;
pub(super) use self::watch::{DaemonSet, PodWatch};

pub(super) struct LinuxHost {
    pub(super) watch: PodWatch,
    pub(super) disk: StateFile,
    pub(super) cgroups: Cgroups,
    pub(super) kubelet: Kubelet,
    pub(super) devices: Devices,
    pub(super) claims: Claims,
    pub(super) kubelet_files: KubeletFiles,
    pub(super) settings: LiveSettings,
}

impl LinuxHost {
    /// The next event from any source. Loses nothing when cancelled.
    pub(super) async fn next_event(&mut self) -> Event {
        tokio::select! {
            biased;
            event = self.disk.next() => event,
            event = self.cgroups.next() => event,
            event = self.kubelet.next() => event,
            event = self.devices.next() => event,
            event = self.claims.next() => event,
            event = self.kubelet_files.next() => event,
            event = self.settings.next() => event,
            event = self.watch.next() => event,
        }
    }
}

impl Host for LinuxHost {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn occupancy(&self, cgroup: &CgroupPath) -> Option<Occupancy> {
        self.cgroups.occupancy(cgroup)
    }

    fn free_hugepages(&self) -> FreeHugepages {
        self.settings.free_hugepages()
    }

    fn is_reconfiguring(&mut self) -> bool {
        self.settings.is_outdated()
    }

    fn apply(&mut self, changes: CgroupChanges) {
        self.cgroups.apply(changes);
    }

    fn start(&mut self, job: Job) {
        match job {
            Job::Save(state) => self.disk.save(state),
            Job::AskKubelet => self.kubelet.ask_now(),
            Job::ListDevices(timeout) => self.devices.list(timeout),
            Job::ListAllocatable => self.devices.list_allocatable(),
            Job::ReadClaims { pod, uid, claims } => self.claims.read(pod, uid, claims),
            Job::Settle(timeout) => self.cgroups.settle(timeout, None),
            Job::SettleForGood(timeout) => self.cgroups.settle(timeout, Some(timeout * 2)),
            Job::Recheck => self.cgroups.recheck(),
            Job::Restrict(cgroups, cpus) => self.cgroups.restrict(cgroups, cpus),
            Job::CheckSettings => self.settings.check(),
            Job::ReadKubeletFiles => self.kubelet_files.read(),
            Job::SetAsideKubeletFiles(allocator) => self.kubelet_files.set_aside(allocator),
            Job::WriteKubeletFiles { allocator, kubelet_config, residents, classes } => {
                self.kubelet_files.write(allocator, kubelet_config, residents, classes);
            }
            unknown => error!("the daemon cannot carry out {unknown:?}"),
        }
    }

    async fn wait(&mut self, source: Source, by: Instant) -> Option<Event> {
        let next = async {
            match source {
                Source::Watch => self.watch.next().await,
                Source::Kubelet => self.kubelet.next().await,
                Source::Devices => self.devices.listed().await,
                Source::Claims => self.claims.next().await,
                Source::Settings => self.settings.next().await,
                Source::Disk => self.disk.next().await,
                Source::Cgroups => self.cgroups.settled().await,
                _ => pending().await,
            }
        };
        timeout_at(by.into(), next).await.ok()
    }
}

impl Quotas for LinuxHost {
    fn bandwidth(&self, cgroup: &CgroupPath) -> Result<Option<Bandwidth>, String> {
        self.cgroups.bandwidth(cgroup)
    }

    fn set_bandwidth(&mut self, cgroup: &CgroupPath, bandwidth: Bandwidth) -> Result<(), String> {
        self.cgroups.set_bandwidth(cgroup, bandwidth)
    }
}

/// The one job of its kind that is under way, if any. Starting another cancels it.
struct Slot<T>(JoinSet<T>);

impl<T: Send + 'static> Slot<T> {
    fn new() -> Self {
        Self(JoinSet::new())
    }

    fn start(&mut self, job: impl Future<Output = T> + Send + 'static) {
        self.0 = JoinSet::new();
        self.0.spawn(job);
    }

    /// A job on a thread runs to its end even if it is cancelled.
    fn start_blocking(&mut self, job: impl FnOnce() -> T + Send + 'static) {
        self.0 = JoinSet::new();
        self.0.spawn_blocking(job);
    }

    async fn outcome(&mut self) -> T {
        or_never(self.0.join_next().await.and_then(Result::ok)).await
    }
}

/// A source that has nothing more to say stays silent.
async fn or_never<T>(received: Option<T>) -> T {
    match received {
        Some(value) => value,
        None => pending().await,
    }
}
