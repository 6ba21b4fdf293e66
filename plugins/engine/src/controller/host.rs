//! How the controller reaches the node: what it can read at once, the jobs that it starts, and the events that it gets.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_managers::{
    Allocator, CgroupPath, ContainerId, Devices, FreeHugepages, MilliCpu, Occupancy, PodClaim, PodClasses,
    PodEvent, PodName, PodUid, Resident,
};
use berth_topology::CpuSet;

use super::Command;
use crate::{
    CgroupChanges, ClaimLookup, Container, DeviceAsk, DeviceLookup, Inventory, KubeletPlacements, Quotas,
    Sandbox,
};

/// The node around the controller. Only [`wait`](Self::wait) may take time.
pub trait Host: Quotas {
    /// The present time.
    fn now(&self) -> Instant;

    /// Whether anything runs in a cgroup. `None` is a look that failed.
    fn occupancy(&self, cgroup: &CgroupPath) -> Option<Occupancy>;

    /// The kernel's counts of free hugepages.
    fn free_hugepages(&self) -> FreeHugepages;

    /// Whether the allocator may no longer describe the machine. If so, an [`Event::Reconfigured`] follows.
    fn is_reconfiguring(&mut self) -> bool;

    /// Begins to bring cgroups to their new settings.
    fn apply(&mut self, changes: CgroupChanges);

    /// Begins a job, in place of an unanswered one of the same kind.
    fn start(&mut self, job: Job);

    /// The next event from `source`, or `None` once it is `by`. Events from elsewhere stay queued.
    fn wait(&mut self, source: Source, by: Instant) -> impl Future<Output = Option<Event>>;
}

/// Work that takes time. Saves and jobs on the kubelet's files each come one at a time.
#[derive(Debug)]
#[non_exhaustive]
pub enum Job {
    /// Replace the state file with these bytes, all or nothing, so that it survives a power cut: [`Event::Saved`].
    Save(Vec<u8>),
    /// Ask the kubelet for its policies while it is working on a container: [`Event::KubeletPolicies`].
    AskKubelet,
    /// Ask the kubelet who holds which devices, for at most this long: [`Event::Devices`].
    ListDevices(Duration),
    /// Ask the kubelet which devices are healthy: [`Event::Allocatable`], if it answers.
    ListAllocatable,
    /// Read a pod's claims, and find out where their devices are: [`Event::Claims`].
    ReadClaims {
        /// The pod's name.
        pod: PodName,
        /// A claim counts only if it is reserved for this pod.
        uid: PodUid,
        /// Its claims.
        claims: Vec<PodClaim>,
    },
    /// Wait until the cgroups read back right, and write them directly after this long: [`Event::Applied`].
    Settle(Duration),
    /// The same, but wait up to twice as long for systemd to know the settings too.
    SettleForGood(Duration),
    /// Read every cgroup again, and repair what differs. There is no answer.
    Recheck,
    /// Look for new settings or hardware: [`Event::Reconfigured`], if there is any.
    CheckSettings,
    /// Read the kubelet's state files: [`Event::KubeletFiles`].
    ReadKubeletFiles,
    /// Move the files of static policies out of the kubelet's way: [`Event::KubeletFilesChanged`].
    /// The report says how the kubelet's settings differ from this allocator's.
    SetAsideKubeletFiles(Arc<Allocator>),
    /// Write files on which a kubelet admits every pod where it runs: [`Event::KubeletFilesChanged`].
    WriteKubeletFiles {
        /// The machine, and the settings unless `kubelet_config` states others.
        allocator: Arc<Allocator>,
        /// The configuration that the kubelet is going to start with.
        kubelet_config: Option<PathBuf>,
        /// The pods.
        residents: Vec<Resident>,
        /// The classes of those that have any.
        classes: BTreeMap<PodUid, PodClasses>,
    },
    /// Write these CPUs to the cpusets of these cgroups, as far as that works: [`Event::Restricted`].
    Restrict(Vec<CgroupPath>, CpuSet),
}

/// What an answer to the runtime can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// [`Event::Pods`].
    Watch,
    /// [`Event::KubeletPolicies`].
    Kubelet,
    /// [`Event::Devices`].
    Devices,
    /// [`Event::Claims`].
    Claims,
    /// [`Event::Reconfigured`].
    Settings,
    /// [`Event::Saved`].
    Disk,
    /// [`Event::Applied`].
    Cgroups,
}

/// Something that has happened, and that the runtime does not wait for. An error is a sentence for the operator.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A container's program is running.
    Started(Box<(Sandbox, Container)>),
    /// The runtime has carried out a container's latest change.
    Resized(ContainerId),
    /// A container was deleted.
    Removed(ContainerId),
    /// A sandbox was stopped or deleted.
    SandboxStopped(Sandbox),
    /// The runtime has gone. Its containers run on.
    Disconnected,
    /// News from the API server. It must come before any call of the runtime that it precedes.
    Pods(PodEvent),
    /// The kubelet was asked, by [`Job::AskKubelet`] or in the regular poll.
    KubeletPolicies {
        /// `None` if it did not answer.
        answer: Option<KubeletPolicies>,
        /// It was known to be running containers at the time, so its managers have started.
        is_at_work: bool,
    },
    /// Who holds which devices.
    Devices(DeviceLookup),
    /// The healthy devices of all plugins, held or not.
    Allocatable(Devices),
    /// The devices of a pod's claims.
    Claims(PodUid, ClaimLookup),
    /// The settings and the machine were loaded again. `None` if that failed.
    Reconfigured(Option<Box<Allocator>>),
    /// A save has ended.
    Saved(Result<(), String>),
    /// A wait for the cgroups has ended.
    Applied(Applied),
    /// What the kubelet has placed, or `None` if neither of its files belongs to a static policy.
    KubeletFiles(Result<Option<KubeletPlacements>, String>),
    /// The kubelet's files were changed, as these lines tell.
    KubeletFilesChanged(Result<String, String>),
    /// A [`Job::Restrict`] has ended.
    Restricted,
    /// The kubelet asks which devices to pick, with what it knows of all devices if it told in time. The next
    /// question must wait for the [`Output::Advice`](super::Output::Advice).
    DeviceQuestion(DeviceAsk, Option<Inventory>),
    /// A container is to be limited to this much CPU for this long. The next request must wait for the
    /// [`Output::Throttled`](super::Output::Throttled).
    Throttle(CgroupPath, MilliCpu, Duration),
    /// The operator gives a command. The next must wait for the [`Output::Command`](super::Output::Command).
    Command(Command),
}

/// What the kubelet says of its CPU and memory managers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KubeletPolicies {
    /// Neither pins anything, or neither has started yet.
    None,
    /// At least one has a static policy.
    Static,
}

/// How far the cgroups have their desired settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Applied {
    /// Some do not, or that is not known.
    No,
    /// All do, but systemd's next reload would undo some.
    Directly,
    /// All do, for good.
    Yes,
}
