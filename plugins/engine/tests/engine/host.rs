//! The controller's host. Every job ends at once, but for a save on a slow disk.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use berth_engine::{
    Applied, CgroupChanges, ClaimLookup, DeviceLookup, Event, Host, Job, KubeletPlacements, KubeletPolicies,
    Quotas, Source,
};
use berth_managers::{
    Bandwidth, CgroupPath, CgroupSettings, FreeHugepages, Occupancy, PodUid, SettingsByCgroup,
};

use crate::common::Inbox;
use crate::pods::placement;

pub(crate) struct Fake {
    pub(crate) now: Instant,
    pub(crate) inbox: Inbox,
    pub(crate) disk: Disk,
    /// Settings stay in the kernel, whether or not the controller still states them.
    pub(crate) cgroups: SettingsByCgroup,
    /// How many changes of cgroups the controller has handed over.
    pub(crate) cgroup_changes: usize,
    /// A cgroup that is not listed is gone.
    pub(crate) occupancy: BTreeMap<CgroupPath, Occupancy>,
    /// What every look into a cgroup finds, in place of the truth.
    pub(crate) forced_look: Option<Option<Occupancy>>,
    pub(crate) quotas: BTreeMap<CgroupPath, Bandwidth>,
    pub(crate) free_hugepages: FreeHugepages,
    pub(crate) is_reconfiguring: bool,
    pub(crate) policies: KubeletPolicies,
    pub(crate) kubelet_files: Option<KubeletPlacements>,
    /// Without this the kubelet never answers.
    pub(crate) devices: Option<DeviceLookup>,
    pub(crate) device_lookups: usize,
    /// About other pods the API server never answers.
    pub(crate) claims: BTreeMap<PodUid, ClaimLookup>,
    pub(crate) claim_lookups: usize,
}

#[derive(Default)]
pub(crate) struct Disk {
    pub(crate) state: Option<Vec<u8>>,
    pub(crate) is_full: bool,
    /// How long a save takes.
    pub(crate) delay: Duration,
    pub(crate) saves: usize,
    /// With when it ends.
    pub(crate) under_way: Option<(Instant, Vec<u8>)>,
}

impl Fake {
    pub(crate) fn new() -> Self {
        Self {
            now: Instant::now(),
            inbox: Inbox::default(),
            disk: Disk::default(),
            cgroups: SettingsByCgroup::new(),
            cgroup_changes: 0,
            occupancy: BTreeMap::new(),
            forced_look: None,
            quotas: BTreeMap::new(),
            free_hugepages: FreeHugepages::new(),
            is_reconfiguring: false,
            policies: KubeletPolicies::None,
            kubelet_files: None,
            devices: None,
            device_lookups: 0,
            claims: BTreeMap::new(),
            claim_lookups: 0,
        }
    }

    /// Goes on to the end of the save under way, if that comes `by` then.
    pub(crate) fn finish_save(&mut self, by: Instant) {
        let Some((due, state)) = self.disk.under_way.take_if(|(due, _)| *due <= by) else { return };
        self.now = self.now.max(due);
        self.inbox.push(Event::Saved(if self.disk.is_full {
            Err("no space left on device".into())
        } else {
            self.disk.state = Some(state);
            Ok(())
        }));
    }
}

impl Quotas for Fake {
    fn bandwidth(&self, cgroup: &CgroupPath) -> Result<Option<Bandwidth>, String> {
        Ok(self.quotas.get(cgroup).copied())
    }

    fn set_bandwidth(&mut self, cgroup: &CgroupPath, bandwidth: Bandwidth) -> Result<(), String> {
        self.quotas.insert(cgroup.clone(), bandwidth);
        Ok(())
    }
}

impl Host for Fake {
    fn now(&self) -> Instant {
        self.now
    }

    fn occupancy(&self, cgroup: &CgroupPath) -> Option<Occupancy> {
        self.forced_look.unwrap_or(Some(self.occupancy.get(cgroup).copied().unwrap_or(Occupancy::Gone)))
    }

    fn free_hugepages(&self) -> FreeHugepages {
        self.free_hugepages.clone()
    }

    fn is_reconfiguring(&mut self) -> bool {
        self.is_reconfiguring
    }

    fn apply(&mut self, changes: CgroupChanges) {
        self.cgroup_changes += changes.len();
        self.cgroups.extend(changes.into_iter().filter_map(|(path, settings)| Some((path, settings?))));
    }

    fn start(&mut self, job: Job) {
        let event = match job {
            Job::Save(state) => {
                self.disk.saves += 1;
                self.disk.under_way = Some((self.now + self.disk.delay, state));
                return;
            }
            Job::AskKubelet => Event::KubeletPolicies { answer: Some(self.policies), is_at_work: true },
            Job::ListDevices(_) => {
                self.device_lookups += 1;
                let Some(devices) = self.devices.clone() else { return };
                Event::Devices(devices)
            }
            Job::ReadClaims { uid, .. } => {
                self.claim_lookups += 1;
                let Some(lookup) = self.claims.get(&uid).cloned() else { return };
                Event::Claims(uid, lookup)
            }
            Job::Settle(_) | Job::SettleForGood(_) => Event::Applied(Applied::Yes),
            Job::Recheck | Job::CheckSettings | Job::ListAllocatable => return,
            Job::ReadKubeletFiles => Event::KubeletFiles(Ok(self.kubelet_files.clone())),
            Job::SetAsideKubeletFiles(_) => {
                self.kubelet_files = None;
                Event::KubeletFilesChanged(Ok(String::new()))
            }
            Job::WriteKubeletFiles { residents, .. } => {
                let grants = residents
                    .iter()
                    .flat_map(|pod| pod.allocation.grants.iter().map(|grant| (&pod.spec.uid, grant)));
                let entries =
                    grants.map(|(uid, grant)| placement(uid, grant.container.as_str(), grant.cpus.clone()));
                self.kubelet_files = Some(entries.collect());
                Event::KubeletFilesChanged(Ok(String::new()))
            }
            Job::Restrict(cgroups, cpus) => {
                self.cgroups.extend(cgroups.into_iter().map(|path| (path, CgroupSettings::on(cpus.clone()))));
                Event::Restricted
            }
            _ => unreachable!("{job:?} is not modelled"),
        };
        self.inbox.push(event);
    }

    async fn wait(&mut self, source: Source, by: Instant) -> Option<Event> {
        if source == Source::Disk {
            self.finish_save(by);
        }
        let event = self.inbox.pop_from(source);
        if event.is_none() {
            self.now = self.now.max(by);
        }
        event
    }
}
