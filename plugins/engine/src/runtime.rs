//! What the container runtime has said: the containers that exist now, by pod.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use berth_managers::{
    Allocation, CgroupPath, CgroupSettings, ContainerId, ContainerName, ContainerSpec, Grant, PodName,
    PodSpec, PodUid, Qos, Requests, Role, SandboxId,
};

use crate::resize::Resizing;

/// A pod as the runtime shows it.
#[derive(Clone, Debug)]
pub struct Sandbox {
    /// Changes when the sandbox is recreated.
    pub id: SandboxId,
    /// The pod's UID.
    pub uid: PodUid,
    /// The pod's name.
    pub name: PodName,
    /// The pod's class.
    pub qos: Qos,
    /// The pod comes from the kubelet's own files, so the pod watch never shows it.
    pub is_static: bool,
    /// The pod's cgroup.
    pub cgroup: CgroupPath,
    /// The parents of all Burstable and of all BestEffort pods.
    pub tiers: [CgroupPath; 2],
    /// The most that the pod's containers use at one time.
    pub totals: Requests,
}

/// One run of a container, as the runtime shows it.
#[derive(Clone, Debug)]
pub struct Container {
    /// New for each run.
    pub id: ContainerId,
    /// The same for each run.
    pub name: ContainerName,
    /// Its cgroup, which exists from just before its start.
    pub cgroup: Option<CgroupPath>,
    /// What it asks for. The runtime has only limits for memory, which are the requests in a Guaranteed pod.
    pub figures: Requests,
    /// What the runtime has stored for it, and applies again at every update.
    pub settings: CgroupSettings,
}

/// A sandbox with its containers, from the runtime's list of all that exist.
#[derive(Clone, Debug)]
pub struct Listed {
    /// It may have stopped; the list does not say.
    pub sandbox: Sandbox,
    /// Containers that are running or paused.
    pub running: Vec<Container>,
    /// Containers that were created and have not started.
    pub created: Vec<Container>,
}

#[derive(Debug, Default)]
pub(crate) struct Runtime {
    /// Only pods with a live container, so that a lost pod event leaks nothing.
    pods: BTreeMap<PodUid, LivePod>,
    /// The last events of a container may carry nothing but its id.
    owners: BTreeMap<ContainerId, PodUid>,
    pub(crate) tiers: BTreeSet<CgroupPath>,
    /// Of Guaranteed pods. One keeps its cpuset while none of its containers runs.
    pub(crate) pod_cgroups: BTreeMap<PodUid, CgroupPath>,
}

#[derive(Debug)]
pub(crate) struct LivePod {
    pub(crate) sandbox: Sandbox,
    pub(crate) containers: Vec<Live>,
}

/// A container that is being created or is running.
#[derive(Debug)]
pub(crate) struct Live {
    pub(crate) container: Container,
    pub(crate) sandbox: SandboxId,
    /// Until the runtime confirms the start: when that stops protecting the pod from the sweep. The container is
    /// still reckoned with afterwards, since it may be running with its start unreported.
    pub(crate) pending_until: Option<Instant>,
    pub(crate) resizing: Option<Resizing>,
    /// What it held before a resize, to go back to if that has failed.
    pub(crate) former: Option<Grant>,
    /// This run of berth was not asked about its creation, and has not counted it as missed.
    pub(crate) unseen: bool,
    /// Another manager set its cpuset at creation, and berth keeps its hands off.
    pub(crate) foreign: bool,
    /// That it runs without its due has been said.
    pub(crate) reported: bool,
}

impl Container {
    /// The container as far as it is known without its pod's manifest. The runtime does not tell roles apart,
    /// and an app container's grant is the one that nothing else may overlap.
    pub(crate) fn guessed_spec(&self) -> ContainerSpec {
        ContainerSpec {
            name: self.name.clone(),
            role: Role::App,
            cpu: self.figures.cpu,
            memory: self.figures.memory.clone(),
            devices: BTreeMap::new(),
        }
    }
}

impl LivePod {
    /// The pod as far as it is known without its manifest.
    pub(crate) fn guessed_spec(&self) -> PodSpec {
        PodSpec {
            uid: self.sandbox.uid.clone(),
            name: self.sandbox.name.clone(),
            qos: self.sandbox.qos,
            containers: self.containers.iter().map(|live| live.container.guessed_spec()).collect(),
            pod_level_resources: false,
            node_critical: false,
        }
    }
}

impl Runtime {
    pub(crate) fn pod(&self, uid: &PodUid) -> Option<&LivePod> {
        self.pods.get(uid)
    }

    pub(crate) fn pod_mut(&mut self, uid: &PodUid) -> Option<&mut LivePod> {
        self.pods.get_mut(uid)
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &LivePod> {
        self.pods.values()
    }

    /// A pod's live containers.
    pub(crate) fn containers(&self, uid: &PodUid) -> &[Live] {
        self.pod(uid).map_or(&[], |pod| &pod.containers)
    }

    pub(crate) fn containers_mut(&mut self) -> impl Iterator<Item = (&PodUid, &mut Live)> {
        self.pods.iter_mut().flat_map(|(uid, pod)| pod.containers.iter_mut().map(move |live| (uid, live)))
    }

    pub(crate) fn is_live(&self, uid: &PodUid, name: &ContainerName) -> bool {
        self.containers(uid).iter().any(|live| live.container.name == *name)
    }

    pub(crate) fn owner(&self, id: &ContainerId) -> Option<&PodUid> {
        self.owners.get(id)
    }

    pub(crate) fn sandbox_of(&self, id: &ContainerId) -> Option<&Sandbox> {
        self.pod(self.owner(id)?).map(|pod| &pod.sandbox)
    }

    pub(crate) fn find(&self, id: &ContainerId) -> Option<&Live> {
        self.containers(self.owner(id)?).iter().find(|live| live.container.id == *id)
    }

    pub(crate) fn find_mut(&mut self, id: &ContainerId) -> Option<&mut Live> {
        let pod = self.pods.get_mut(self.owners.get(id)?)?;
        pod.containers.iter_mut().find(|live| live.container.id == *id)
    }

    /// Records a container in place of any earlier run of it, whose end may be reported late or never.
    pub(crate) fn insert(&mut self, sandbox: &Sandbox, live: Live) {
        self.remove_where(&sandbox.uid, |other| other.container.name == live.container.name);
        self.owners.insert(live.container.id.clone(), sandbox.uid.clone());
        let pod = self.pods.entry(sandbox.uid.clone());
        let pod = pod.or_insert_with(|| LivePod { sandbox: sandbox.clone(), containers: Vec::new() });
        pod.containers.push(live);
    }

    /// Forgets a pod's containers that have `ended`, and says whether there were any.
    pub(crate) fn remove_where(&mut self, uid: &PodUid, ended: impl Fn(&Live) -> bool) -> bool {
        let Some(pod) = self.pods.get_mut(uid) else { return false };
        let before = self.owners.len();
        for live in pod.containers.extract_if(.., |live| ended(live)) {
            self.owners.remove(&live.container.id);
        }
        if pod.containers.is_empty() {
            self.pods.remove(uid);
        }
        self.owners.len() < before
    }
}

impl Live {
    pub(crate) fn new(sandbox: &Sandbox, container: Container, pending_until: Option<Instant>) -> Self {
        Self {
            container,
            sandbox: sandbox.id.clone(),
            pending_until,
            resizing: None,
            former: None,
            unseen: false,
            foreign: false,
            reported: false,
        }
    }

    /// A container that was created without berth being asked.
    pub(crate) fn found(sandbox: &Sandbox, container: Container, pending_until: Option<Instant>) -> Self {
        Self { unseen: true, ..Self::new(sandbox, container, pending_until) }
    }

    /// Whether it has started, and no change to it is under way.
    pub(crate) fn is_settled(&self) -> bool {
        self.pending_until.is_none() && self.resizing.is_none()
    }

    /// Where it is to run, out of what its pod holds.
    pub(crate) fn grant<'a>(&'a self, allocation: Option<&'a Allocation>) -> Option<&'a Grant> {
        let resized = self.resizing.as_ref().and_then(|resizing| resizing.grant.as_ref());
        resized.or_else(|| allocation?.grant(&self.container.name))
    }
}
