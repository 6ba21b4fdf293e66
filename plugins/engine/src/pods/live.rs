//! A container that is being created or is running, and its pod.

use std::collections::BTreeMap;
use std::time::Instant;

use berth_managers::{ContainerName, Grant, PodSpec, Qos, Requests, SandboxId};
use berth_topology::CpuSet;

use super::{Container, Sandbox};

#[derive(Debug)]
pub(crate) struct LivePod {
    pub(crate) sandbox: Sandbox,
    /// Boxed, since a map's smallest node has room for eleven.
    pub(super) containers: BTreeMap<ContainerName, Box<Live>>,
}

#[derive(Debug)]
pub(crate) struct Live {
    pub(crate) container: Container,
    pub(crate) sandbox: SandboxId,
    /// Until the runtime confirms the start: when that stops protecting the pod from the sweep. The container is
    /// still reckoned with afterwards, since it may be running with its start unreported.
    pub(crate) pending_until: Option<Instant>,
    pub(crate) resizing: Option<Resizing>,
    /// The grant from before a resize, to go back to if the resize has failed.
    pub(crate) former: Option<Grant>,
    /// Another manager set the cpuset at creation, and berth leaves the container alone.
    pub(crate) is_foreign: bool,
    /// It was found without a place of its own, and an update of its cgroup would take its devices away. Only its
    /// pod's cgroup may confine it.
    pub(crate) is_fragile: bool,
    /// berth has answered its creation and heard nothing since, so the runtime may still be setting up its cgroup.
    /// runc fails if systemd replaces the device filter meanwhile, as it does at any change of the scope.
    pub(crate) is_being_created: bool,
    /// berth gave it exclusive CPUs in the answer to its creation.
    pub(crate) is_created_pinned: bool,
    /// The stored cpuset is a shared one that berth has sent, so it is no pin whatever its size.
    pub(super) is_on_pool: bool,
    /// The container was created without berth's answer, and has not been counted as missed.
    pub(super) is_unseen: bool,
    pub(super) told: Told,
    /// Whether the Misfit notice has been sent for the container's present size.
    pub(super) is_misfit_told: bool,
}

/// The latest notice about a container's place.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Told {
    #[default]
    Nothing,
    Unpinned(String),
    Placed,
}

/// A change of requests that the runtime has yet to confirm.
#[derive(Debug)]
pub(crate) struct Resizing {
    pub(crate) requests: Requests,
    /// What the container is to hold afterwards, if it is pinned now or then. It may hold more meanwhile.
    pub(crate) grant: Option<Grant>,
    /// When the resize counts as failed.
    pub(crate) until: Instant,
}

impl LivePod {
    pub(crate) fn containers(&self) -> impl Iterator<Item = &Live> {
        self.containers.values().map(Box::as_ref)
    }

    /// The pod as far as it is known without its manifest.
    pub(crate) fn guessed_spec(&self) -> PodSpec {
        PodSpec {
            uid: self.sandbox.uid.clone(),
            name: self.sandbox.name.clone(),
            qos: self.sandbox.qos,
            containers: self.containers().map(|live| live.container.guessed_spec()).collect(),
            pod_level_resources: false,
            node_critical: false,
        }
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
            is_foreign: false,
            is_fragile: false,
            is_being_created: false,
            is_created_pinned: false,
            is_on_pool: false,
            is_unseen: false,
            told: Told::Nothing,
            is_misfit_told: false,
        }
    }

    pub(crate) fn left_alone(self, is_foreign: bool) -> Self {
        Self { is_foreign, ..self }
    }

    pub(crate) fn has_started(&self) -> bool {
        self.pending_until.is_none()
    }

    /// Whether the container needs settings of its own. All others follow their QoS cgroup, and cost nothing.
    pub(crate) fn has_own_settings(&self, qos: Qos) -> bool {
        qos == Qos::Guaranteed || self.container.settings.cpus.is_some()
    }

    /// The stored cpuset, if that has just as many CPUs as the container requests and may be its own.
    pub(crate) fn pin(&self) -> Option<&CpuSet> {
        let count = self.container.figures.cpu.whole()?.get();
        self.container.settings.cpus.as_ref().filter(|cpus| cpus.len() == count && !self.is_on_pool)
    }

    /// Where it is to run during a resize, which may be less than it holds.
    pub(crate) fn resized_grant(&self) -> Option<&Grant> {
        self.resizing.as_ref()?.grant.as_ref()
    }

    /// Whether no notice has said where the container runs.
    pub(crate) fn is_untold(&self) -> bool {
        self.told == Told::Nothing
    }

    /// Why the container runs without the place that it should have, if it does.
    pub(crate) fn why_unpinned(&self) -> Option<&str> {
        if let Told::Unpinned(why) = &self.told { Some(why) } else { None }
    }
}
