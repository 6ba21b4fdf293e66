//! What the container runtime has said: the containers that exist now, by pod.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::{Duration, Instant};

use berth_managers::{
    CgroupPath, CgroupSettings, ContainerId, ContainerName, Grant, PodMetadata, PodUid, Qos,
};

use super::live::Told;
use super::{Container, Listed, Live, LivePod, Resizing, Sandbox};

#[derive(Debug, Default)]
pub(crate) struct Runtime {
    /// Only pods with a live container, so that a lost pod event leaks nothing.
    pods: BTreeMap<PodUid, LivePod>,
    /// The last events of a container may carry nothing but its id.
    owners: BTreeMap<ContainerId, (PodUid, ContainerName)>,
    qos_cgroups: BTreeSet<CgroupPath>,
    /// Of Guaranteed pods. Such a cgroup keeps its cpuset while none of its containers runs.
    pod_cgroups: BTreeMap<PodUid, CgroupPath>,
    is_synchronized: bool,
    /// Containers found to have started without their place, and not yet collected.
    missed: u64,
    /// The containers in the call under way that an update would rob of their devices.
    fragile: BTreeSet<ContainerId>,
    /// The namespace and metadata of the pods that may have a class, for want of their manifests.
    described: BTreeMap<PodUid, (String, PodMetadata)>,
}

impl Runtime {
    /// How long a creation or a resize may stay unconfirmed. The kubelet gives up on a runtime call after as long.
    pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(120);

    /// Whether the runtime has sent its list and is still connected.
    pub(crate) fn is_synchronized(&self) -> bool {
        self.is_synchronized
    }

    pub(crate) fn pod(&self, uid: &PodUid) -> Option<&LivePod> {
        self.pods.get(uid)
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &LivePod> {
        self.pods.values()
    }

    pub(crate) fn containers(&self, uid: &PodUid) -> impl Iterator<Item = &Live> {
        self.pod(uid).into_iter().flat_map(LivePod::containers)
    }

    pub(crate) fn is_live(&self, uid: &PodUid, name: &ContainerName) -> bool {
        self.get(uid, name).is_some()
    }

    pub(crate) fn get(&self, uid: &PodUid, name: &ContainerName) -> Option<(&LivePod, &Live)> {
        let pod = self.pod(uid)?;
        Some((pod, pod.containers.get(name)?))
    }

    pub(crate) fn find(&self, id: &ContainerId) -> Option<(&LivePod, &Live)> {
        let (uid, name) = self.owners.get(id)?;
        self.get(uid, name)
    }

    pub(crate) fn qos_cgroups(&self) -> impl Iterator<Item = &CgroupPath> {
        self.qos_cgroups.iter()
    }

    pub(crate) fn pod_cgroups(&self) -> impl Iterator<Item = &CgroupPath> {
        self.pod_cgroups.values()
    }

    pub(crate) fn expect_fragile(&mut self, containers: BTreeSet<ContainerId>) {
        self.fragile = containers;
    }

    pub(crate) fn described(&self, uid: &PodUid) -> Option<&(String, PodMetadata)> {
        self.described.get(uid)
    }

    /// Adds the pods of the call under way, and forgets the others that neither run nor wait.
    pub(crate) fn describe(
        &mut self,
        pods: impl Iterator<Item = (PodUid, (String, PodMetadata))>,
        is_waiting: impl Fn(&PodUid) -> bool,
    ) {
        self.described.retain(|uid, _| self.pods.contains_key(uid) || is_waiting(uid));
        self.described.extend(pods);
    }

    /// A container that was created without berth being asked.
    pub(crate) fn found(
        &self,
        sandbox: &Sandbox,
        container: Container,
        pending_until: Option<Instant>,
    ) -> Live {
        let mut live = Live::new(sandbox, container, pending_until);
        live.is_unseen = true;
        live.is_fragile = self.fragile.contains(&live.container.id) && live.pin().is_none();
        live
    }

    /// Starts over from the runtime's list. What has been told of a container is not told again.
    pub(crate) fn synchronize(&mut self, pods: Vec<Listed>, now: Instant) {
        let (missed, described) = (self.missed, mem::take(&mut self.described));
        let before = mem::replace(self, Self { is_synchronized: true, missed, described, ..Self::default() });
        let mut insert = |sandbox: &Sandbox, container: Container, pending_until| {
            let known = before.find(&container.id).map(|(_, known)| known);
            let mut live = before.found(sandbox, container, pending_until);
            live.is_on_pool = known
                .is_some_and(|known| known.is_on_pool && known.container.settings == live.container.settings);
            if let Some(known) = known.filter(|known| !known.is_untold() && !known.is_foreign) {
                (live.told, live.is_unseen) = (known.told.clone(), false);
            }
            self.insert(sandbox, live);
        };
        // Running containers come last, so that they replace any namesake that never started.
        for Listed { sandbox, created, .. } in &pods {
            created
                .iter()
                .for_each(|container| insert(sandbox, container.clone(), Some(now + Self::CALL_TIMEOUT)));
        }
        for Listed { sandbox, running, .. } in &pods {
            running.iter().for_each(|container| insert(sandbox, container.clone(), None));
        }
        pods.iter().for_each(|pod| _ = self.learn_cgroups(&pod.sandbox));
    }

    pub(crate) fn disconnected(&mut self) {
        self.is_synchronized = false;
    }

    /// Returns whether a QoS cgroup was new.
    pub(crate) fn learn_cgroups(&mut self, sandbox: &Sandbox) -> bool {
        if sandbox.qos == Qos::Guaranteed {
            self.pod_cgroups.insert(sandbox.uid.clone(), sandbox.cgroup.clone());
        }
        let known = self.qos_cgroups.len();
        self.qos_cgroups.extend(sandbox.tiers.iter().cloned());
        self.qos_cgroups.len() > known
    }

    pub(crate) fn forget_pod_cgroup(&mut self, uid: &PodUid) {
        self.pod_cgroups.remove(uid);
    }

    /// Records a container in place of any earlier run of it.
    pub(crate) fn insert(&mut self, sandbox: &Sandbox, live: Live) {
        let (id, name) = (live.container.id.clone(), live.container.name.clone());
        let pod = self.pods.entry(sandbox.uid.clone());
        let pod = pod.or_insert_with(|| LivePod { sandbox: sandbox.clone(), containers: BTreeMap::new() });
        if let Some(earlier) = pod.containers.insert(name.clone(), Box::new(live)) {
            self.owners.remove(&earlier.container.id);
        }
        self.owners.insert(id, (sandbox.uid.clone(), name));
    }

    pub(crate) fn remove(&mut self, uid: &PodUid, name: &ContainerName) {
        let Some(pod) = self.pods.get_mut(uid) else { return };
        if let Some(live) = pod.containers.remove(name) {
            self.owners.remove(&live.container.id);
        }
        if pod.containers.is_empty() {
            self.pods.remove(uid);
        }
    }

    /// Takes the runtime's word for a container, since an update to a starting one can be lost.
    pub(crate) fn observe(&mut self, container: Container, pending_until: Option<Instant>) {
        if let Some(live) = self.find_mut(&container.id) {
            (live.container, live.pending_until) = (container, pending_until);
            live.is_being_created = false;
        }
    }

    /// Ends the creations of which nothing more was heard in time, and returns their containers.
    pub(crate) fn expire_creations(&mut self, now: Instant) -> Vec<ContainerId> {
        let all = self.pods.values_mut().flat_map(|pod| pod.containers.values_mut());
        all.filter(|live| live.pending_until.is_some_and(|until| until <= now))
            .filter_map(|live| mem::take(&mut live.is_being_created).then(|| live.container.id.clone()))
            .collect()
    }

    /// A reply carries this change of a container's settings.
    pub(crate) fn sent(&mut self, id: &ContainerId, change: &CgroupSettings) {
        if let Some(live) = self.find_mut(id) {
            let settings = &mut live.container.settings;
            settings.overlay(change);
            live.is_on_pool = (live.is_on_pool || change.cpus.is_some()) && !settings.no_quota;
        }
    }

    /// Drops any earlier resize, which may have failed. `fitting` is the grant to go back to if the next fails.
    pub(crate) fn begin_resize(&mut self, container: Container, fitting: Option<Grant>) {
        if let Some(live) = self.find_mut(&container.id) {
            live.former = fitting.or(live.former.take());
            (live.container, live.resizing, live.is_misfit_told) = (container, None, false);
        }
    }

    /// The runtime goes on with a resize, after which it has `settings` for the container.
    pub(crate) fn allow_resize(&mut self, id: &ContainerId, settings: CgroupSettings, resizing: Resizing) {
        if let Some(live) = self.find_mut(id) {
            (live.container.settings, live.resizing) = (settings, Some(resizing));
            // The kubelet's own update does whatever harm there is to do.
            live.is_fragile = false;
        }
    }

    /// Ends a container's resize as a success. Returns `None` if there was none, and else the grant that it leads to.
    pub(crate) fn confirm_resize(&mut self, id: &ContainerId) -> Option<Option<Grant>> {
        let live = self.find_mut(id)?;
        let Resizing { requests, grant, .. } = live.resizing.take()?;
        (live.container.figures, live.former) = (requests, None);
        Some(grant)
    }

    /// Ends the resizes that were not confirmed in time, and returns their pods.
    pub(crate) fn expire_resizes(&mut self, now: Instant) -> Vec<PodUid> {
        let mut expired = Vec::new();
        for (uid, pod) in &mut self.pods {
            for live in pod.containers.values_mut() {
                expired.extend(live.resizing.take_if(|resizing| resizing.until <= now).map(|_| uid.clone()));
            }
        }
        expired
    }

    pub(crate) fn take_former(&mut self, id: &ContainerId) -> Option<Grant> {
        self.find_mut(id)?.former.take()
    }

    /// Notes why a container lacks its place, and returns whether that it lacks one is news.
    pub(crate) fn note_unpinned(&mut self, uid: &PodUid, name: &ContainerName, why: &str) -> bool {
        !matches!(self.note(uid, name, Told::Unpinned(why.into()), true), Some(Told::Unpinned(_)))
    }

    /// Notes that a container has a place, which it ran without if it `is_late`.
    pub(crate) fn note_placed(&mut self, uid: &PodUid, name: &ContainerName, is_late: bool) {
        self.note(uid, name, Told::Placed, is_late);
    }

    /// Notes that a container's place cannot follow its size, and returns whether that is news.
    pub(crate) fn note_misfit(&mut self, uid: &PodUid, name: &ContainerName) -> bool {
        self.live_mut(uid, name).is_some_and(|live| !mem::replace(&mut live.is_misfit_told, true))
    }

    /// Nothing that was told in one mode holds in the other.
    pub(crate) fn forget_told(&mut self) {
        let all = self.pods.values_mut().flat_map(|pod| pod.containers.values_mut());
        all.for_each(|live| (live.told, live.is_misfit_told) = (Told::Nothing, false));
    }

    pub(crate) fn take_missed(&mut self) -> u64 {
        mem::take(&mut self.missed)
    }

    fn note(&mut self, uid: &PodUid, name: &ContainerName, told: Told, ran_unpinned: bool) -> Option<Told> {
        let live = self.live_mut(uid, name)?;
        let (before, was_unseen) = (mem::replace(&mut live.told, told), mem::take(&mut live.is_unseen));
        self.missed += u64::from(was_unseen && ran_unpinned);
        Some(before)
    }

    fn live_mut(&mut self, uid: &PodUid, name: &ContainerName) -> Option<&mut Live> {
        self.pods.get_mut(uid)?.containers.get_mut(name).map(Box::as_mut)
    }

    fn find_mut(&mut self, id: &ContainerId) -> Option<&mut Live> {
        let (uid, name) = self.owners.get(id)?.clone();
        self.live_mut(&uid, &name)
    }
}
