//! The runtime's events for one container or sandbox.

use std::collections::BTreeSet;
use std::time::Instant;

use berth_managers::{CgroupSettings, ContainerId, ContainerName, PodMetadata, PodUid, Qos};
use berth_topology::CpuSet;

use super::Node;
use crate::pods::{Live, Runtime};
use crate::{Container, Denied, Mode, Nesting, Notice, PodNotice, Sandbox, Update};

/// The answer to a creation.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Created {
    /// For the new container.
    pub settings: CgroupSettings,
    /// For others.
    pub updates: Vec<Update>,
}

impl Node {
    pub(crate) fn expect_fragile(&mut self, containers: BTreeSet<ContainerId>) {
        self.runtime.expect_fragile(containers);
    }

    pub(crate) fn expect_metadata<'a>(&mut self, pods: impl Iterator<Item = (&'a Sandbox, PodMetadata)>) {
        let has_offers = !self.allocator.classes().offers.is_empty();
        let pods = pods
            .filter(|(pod, metadata)| pod.qos == Qos::Guaranteed && (has_offers || metadata.names_class()));
        let pods = pods.map(|(pod, metadata)| (pod.uid.clone(), (pod.name.namespace.clone(), metadata)));
        self.runtime.describe(pods, |uid| self.queue.get(uid).is_some());
    }

    /// The runtime is about to create a container in `sandbox`, so any earlier run of it has ended.
    pub(crate) fn begin_creation(&mut self, sandbox: &Sandbox, container: &Container) {
        self.activity.touch(&sandbox.uid);
        self.forget(&sandbox.uid, &container.name);
        self.forget_where(&sandbox.uid, |live| live.sandbox != sandbox.id);
        if self.is_foreign(container) {
            // It may have been given an init container's CPUs, which must be free before it is adopted on them.
            self.commit(self.planner().retire_before(&sandbox.uid, &container.name));
        }
    }

    /// Answers a creation, given how its admission ended and whether the pod `can_fit` on an idle machine.
    pub(crate) fn finish_creation(
        &mut self,
        sandbox: &Sandbox,
        container: Container,
        admitted: Result<(), Denied>,
        can_fit: bool,
        now: Instant,
    ) -> Result<Created, Denied> {
        let (id, name) = (container.id.clone(), container.name.clone());
        let is_foreign = self.is_foreign(&container);
        let unpinned = match admitted {
            // CRI-O's workload partitioning confines whole namespaces of pods that berth would never pin.
            _ if is_foreign && sandbox.qos != Qos::Guaranteed => None,
            _ if is_foreign => Some("the kubelet or another NRI plugin has set its cpuset".into()),
            Ok(()) => self.planner().shortfall(sandbox, &container).map(Into::into),
            Err(denied) if self.planner().must_start(sandbox, &denied, can_fit) => {
                self.commit(self.planner().retire_before(&sandbox.uid, &name));
                self.commit(self.planner().release_unusable(&sandbox.uid, &container));
                self.planner().shortfall(sandbox, &container).map(|_| denied.to_string())
            }
            Err(denied) => {
                self.tell(Notice::of(sandbox, PodNotice::Refused(name, denied.clone())));
                return Err(denied);
            }
        };
        let mut live =
            Live::new(sandbox, container, Some(now + Runtime::CALL_TIMEOUT)).left_alone(is_foreign);
        live.is_being_created = true;
        live.is_created_pinned =
            self.state.grant(&sandbox.uid, &name).is_some_and(|grant| !grant.cpus.is_empty());
        self.track(sandbox, live);
        if let Some(why) = unpinned {
            self.tell(Notice::of(sandbox, PodNotice::Unpinned(name.clone(), why)));
        }
        if is_foreign && self.state.grant(&sandbox.uid, &name).is_some() {
            self.runtime.note_placed(&sandbox.uid, &name, false);
        }

        let mut updates = self.take_updates();
        let own = updates.extract_if(.., |update| update.id == id).next();
        Ok(Created { settings: own.map(|update| update.settings).unwrap_or_default(), updates })
    }

    /// Whether the pod's cgroup may lack CPUs of its new container, given those that the pod `held` before.
    pub(crate) fn needs_wider_pod(
        &self,
        sandbox: &Sandbox,
        created: &Created,
        held: Option<&CpuSet>,
    ) -> bool {
        let is_outside = |held: &CpuSet| {
            !held.is_empty() && created.settings.cpus.as_ref().is_none_or(|cpus| !cpus.is_subset(held))
        };
        // On cgroup v1 the runtime would fail, so berth does not count on what the cgroup had.
        self.planner().may_pin(sandbox)
            && (self.desired.nesting() == Nesting::Subset || held.is_some_and(is_outside))
    }

    /// The container's cgroup exists and its program is about to run.
    pub(crate) fn starting(&mut self, sandbox: &Sandbox, container: Container, now: Instant) {
        self.activity.touch(&sandbox.uid);
        let pending_until = Some(now + Runtime::CALL_TIMEOUT);
        if self.runtime.find(&container.id).is_some() {
            return self.observe(container, pending_until);
        }
        // Older runtimes can create a container between their list and their first event.
        self.forget_where(&sandbox.uid, |live| live.sandbox != sandbox.id);
        self.track(sandbox, self.runtime.found(sandbox, container, pending_until));
        self.commit(self.planner().apply_manifest(&sandbox.uid));
        if self.planner().may_pin(sandbox) {
            self.commit(self.planner().strays());
            self.reconcile(now);
        }
    }

    /// The container is running, which ends its creation attempt.
    pub(crate) fn started(&mut self, sandbox: &Sandbox, container: Container) {
        // The end of a short-lived container can be reported first, and it must not come back to life.
        if self.runtime.find(&container.id).is_some() {
            self.activity.touch(&sandbox.uid);
            self.observe(container, None);
        }
    }

    /// A container has ended, or its creation has failed. Its grant stays, for its next run.
    pub(crate) fn ended(&mut self, id: &ContainerId) {
        let Some((pod, live)) = self.runtime.find(id) else { return };
        let (uid, name) = (pod.sandbox.uid.clone(), live.container.name.clone());
        self.forget(&uid, &name);
        // An init container whose end comes late may have been placed after those that follow it.
        self.commit(self.planner().apply_manifest(&uid));
    }

    /// A sandbox has stopped, and its containers with it. The pod may yet get another.
    pub(crate) fn sandbox_stopped(&mut self, sandbox: &Sandbox) {
        self.forget_where(&sandbox.uid, |live| live.sandbox == sandbox.id);
        // The pod's cgroup outlasts the sandbox, and may still have a cpuset to be cleared.
        if self.watch.get(&sandbox.uid).is_none() && !self.is_clearing() {
            self.runtime.forget_pod_cgroup(&sandbox.uid);
        }
        self.activity.set_stopped(&sandbox.uid, self.runtime.pod(&sandbox.uid).is_none());
    }

    pub(super) fn forget(&mut self, uid: &PodUid, name: &ContainerName) {
        let Some((pod, live)) = self.runtime.get(uid, name) else { return };
        // A short-lived container's end can be reported before its start, so one that seems pending counts too.
        let ran_unpinned = live.is_untold()
            && live.resizing.is_none()
            && self.planner().lacks_place(&pod.sandbox, &live.container);
        self.desired.forget_container(pod, live);
        if ran_unpinned {
            let why = "it ended before it could be placed".into();
            self.tell(Notice::of(&pod.sandbox, PodNotice::Unpinned(name.clone(), why)));
        }
        self.runtime.remove(uid, name);
        self.changes += 1;
    }

    pub(super) fn forget_where(&mut self, uid: &PodUid, has_ended: impl Fn(&Live) -> bool) {
        let ended = self.runtime.containers(uid).filter(|live| has_ended(live));
        let names: Vec<ContainerName> = ended.map(|live| live.container.name.clone()).collect();
        names.iter().for_each(|name| self.forget(uid, name));
    }

    /// Whether another manager has set the cpuset of a container that is being created.
    fn is_foreign(&self, container: &Container) -> bool {
        self.state.mode() == Mode::Enforce && container.settings.cpus.is_some()
    }

    /// Records a container in place of any earlier run of it, whose end may be reported late or never.
    fn track(&mut self, sandbox: &Sandbox, live: Live) {
        let id = live.container.id.clone();
        self.forget(&sandbox.uid, &live.container.name);
        self.queue.note_created(&sandbox.uid, &live.container.name);
        if self.runtime.learn_cgroups(sandbox) {
            self.desired.doubt_cgroups();
        }
        self.runtime.insert(sandbox, live);
        self.doubt(&id);
    }

    fn observe(&mut self, container: Container, pending_until: Option<Instant>) {
        let id = container.id.clone();
        let changed =
            self.runtime.find(&id).filter(|(_, Live { container: known, is_being_created, .. })| {
                *is_being_created || known.settings != container.settings || known.cgroup != container.cgroup
            });
        let has_changed = changed.inspect(|(pod, live)| self.desired.forget_container(pod, live)).is_some();
        self.runtime.observe(container, pending_until);
        self.changes += 1;
        if has_changed {
            self.doubt(&id);
        } else if self.desired.nesting() == Nesting::Subset {
            self.runtime.find(&id).inspect(|(pod, _)| self.desired.doubt_pod_cgroup(pod));
        }
    }

    pub(super) fn doubt(&mut self, id: &ContainerId) {
        self.runtime.find(id).inspect(|(pod, live)| self.desired.doubt_container(pod, live));
    }
}
