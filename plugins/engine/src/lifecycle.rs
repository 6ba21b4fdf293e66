//! The runtime's events for one container or sandbox.

use std::time::{Duration, Instant};

use berth_managers::{CgroupSettings, ContainerId, FreeHugepages, PodUid, Qos, Refusal, describe};

use crate::runtime::Live;
use crate::{Container, Engine, Learnt, Mode, News, Notice, Sandbox, SaveError, Storage};

/// How long a creation or a resize may stay unconfirmed. The kubelet gives up on a runtime call after as long.
pub(crate) const CALL_LIMIT: Duration = Duration::from_secs(120);

/// What was looked up just now, for a decision.
#[derive(Debug, Default)]
pub struct Facts {
    /// The kernel's counts.
    pub free_hugepages: FreeHugepages,
    /// The kubelet's answer, if [`needs_devices`](Engine::needs_devices) called for one.
    pub devices: Option<Learnt>,
}

/// The answer to a creation.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Created {
    /// For the new container.
    pub settings: CgroupSettings,
    /// For others.
    pub updates: Vec<Update>,
}

/// New settings for an existing container, to be carried by a reply to the runtime.
#[derive(Debug, PartialEq, Eq)]
pub struct Update {
    /// The container.
    pub id: ContainerId,
    /// What changes.
    pub settings: CgroupSettings,
}

/// Why the runtime must not go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    /// The pod does not fit.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The policy demands alignment, and it is not known with what.
    #[error(
        "TopologyAffinityError: cannot learn which devices the pod has: {0}. It starts once the kubelet's pod-resources API tells"
    )]
    DevicesUnknown(String),
    /// The decision could not be stored.
    #[error("cannot save berth's state: {0}")]
    Unsaved(String),
}

impl Denied {
    pub(crate) fn unsaved(error: &SaveError) -> Self {
        Self::Unsaved(describe(error.as_ref()))
    }
}

impl<S: Storage> Engine<S> {
    /// The runtime is about to create a container. Whatever the answer grants is stored before it is returned.
    pub fn create(
        &mut self,
        sandbox: &Sandbox,
        container: Container,
        facts: &Facts,
        now: Instant,
    ) -> Result<Created, Denied> {
        self.books.touch(&sandbox.uid);
        self.forget(&sandbox.uid, |live| live.sandbox != sandbox.id);
        let mut live = Live::new(sandbox, container, Some(now + CALL_LIMIT));
        let (id, name) = (live.container.id.clone(), live.container.name.clone());
        let unpinned = |why: String| Notice::of(sandbox, News::Unpinned(name.clone(), why));

        if self.mode() == Mode::Enforce && live.container.settings.cpus.is_some() {
            live.foreign = true;
            self.notices.push(unpinned("the kubelet or another NRI plugin has set its cpuset".into()));
            if self.may_pin(sandbox) && self.grant(&sandbox.uid, &name).is_none() {
                // So that its CPUs are not given to another.
                self.adopt(sandbox, &live.container);
                self.save_or_report();
            }
        } else if self.may_pin(sandbox) {
            match self.admit(sandbox, &live.container, facts) {
                Ok(())
                    if self.grant(&sandbox.uid, &name).is_none()
                        && self.seems_due(sandbox, &live.container) =>
                {
                    self.notices.push(unpinned(
                        "its pod's manifest is not known, and its figures exceed the pod's".into(),
                    ));
                }
                Ok(()) => {}
                Err(denied @ (Denied::Unsaved(_) | Denied::DevicesUnknown(_))) if self.is_vital(sandbox) => {
                    self.release_unusable(&sandbox.uid, &live.container);
                    live.reported = true;
                    self.notices.push(unpinned(denied.to_string()));
                }
                Err(denied) => {
                    self.notices.push(Notice::of(sandbox, News::Refused(name, denied.clone())));
                    return Err(denied);
                }
            }
        }

        self.track(sandbox, live);
        let mut updates = self.take_updates();
        let own = updates.extract_if(.., |update| update.id == id).next();
        Ok(Created { settings: own.map(|update| update.settings).unwrap_or_default(), updates })
    }

    /// The container's cgroup exists and its program is about to run. Returns whether that must wait until the
    /// cgroups have met their goals.
    pub fn starting(&mut self, sandbox: &Sandbox, container: Container, now: Instant) -> bool {
        self.observe(sandbox, container, Some(now + CALL_LIMIT), now);
        self.may_pin(sandbox)
    }

    /// The container is running, which ends its creation attempt.
    pub fn started(&mut self, sandbox: &Sandbox, container: Container, now: Instant) {
        // The end of a short-lived container can be reported first, and it must not come back to life.
        if self.runtime.owner(&container.id).is_some() {
            self.observe(sandbox, container, None, now);
        }
    }

    /// A container has ended, or its creation has failed. Its grant stays, for its next run.
    pub fn ended(&mut self, id: &ContainerId) {
        if let Some(uid) = self.runtime.owner(id).cloned() {
            self.forget(&uid, |live| live.container.id == *id);
            // An init container whose end comes late may have been placed after those that follow it.
            self.apply_manifest(&uid);
        }
    }

    /// A sandbox has stopped, and its containers with it. The pod may yet get another.
    pub fn sandbox_stopped(&mut self, sandbox: &Sandbox) {
        self.forget(&sandbox.uid, |live| live.sandbox == sandbox.id);
        if self.watch.get(&sandbox.uid).is_none() {
            self.runtime.pod_cgroups.remove(&sandbox.uid);
        }
        if let Some(record) = self.books.record_mut(&sandbox.uid) {
            record.stopped = self.runtime.pod(&sandbox.uid).is_none();
        }
    }

    pub(crate) fn track(&mut self, sandbox: &Sandbox, live: Live) {
        self.learn_cgroups(sandbox);
        // The containers of other classes follow their tier's cgroup, and cost nothing here.
        if sandbox.qos == Qos::Guaranteed || live.container.settings.cpus.is_some() {
            self.mark_stale(&sandbox.uid);
        }
        self.runtime.insert(sandbox, live);
    }

    pub(crate) fn learn_cgroups(&mut self, sandbox: &Sandbox) {
        for tier in &sandbox.tiers {
            self.goals_changed |= self.runtime.tiers.insert(tier.clone());
        }
        if sandbox.qos == Qos::Guaranteed {
            self.runtime.pod_cgroups.insert(sandbox.uid.clone(), sandbox.cgroup.clone());
        }
    }

    pub(crate) fn forget(&mut self, uid: &PodUid, ended: impl Fn(&Live) -> bool) {
        let had_goals = self.runtime.pod(uid).is_some_and(|pod| pod.has_goals());
        self.goals_changed |= self.runtime.remove_where(uid, ended) && had_goals;
    }

    /// Takes the runtime's word for a container's settings, since an update to a starting one can be lost.
    fn observe(
        &mut self,
        sandbox: &Sandbox,
        container: Container,
        pending_until: Option<Instant>,
        now: Instant,
    ) {
        self.books.touch(&sandbox.uid);
        let Some(live) = self.runtime.find_mut(&container.id) else {
            // Older runtimes can create a container between their list and their first event.
            self.forget(&sandbox.uid, |live| live.sandbox != sandbox.id);
            self.track(sandbox, Live::found(sandbox, container, pending_until));
            self.apply_manifest(&sandbox.uid);
            return self.catch_up(None, now);
        };
        let changed =
            live.container.settings != container.settings || live.container.cgroup != container.cgroup;
        (live.container, live.pending_until) = (container, pending_until);
        if changed {
            self.mark_stale(&sandbox.uid);
        }
    }

    /// Whether this container is about to be given a new place, and is one that can wait for it.
    pub fn is_due_anew(&self, sandbox: &Sandbox, container: &Container) -> bool {
        self.may_pin(sandbox)
            && !self.is_vital(sandbox)
            && self.allocator.pins(&container.guessed_spec())
            && self.grant(&sandbox.uid, &container.name).is_none()
    }

    /// Whether the runtime's figures alone, which are all there is, call for a grant.
    fn seems_due(&self, sandbox: &Sandbox, container: &Container) -> bool {
        let is_rerun = self.books.entry(&sandbox.uid).is_some_and(|entry| entry.whole);
        self.watch.spec(&sandbox.uid).is_none() && !is_rerun && self.allocator.pins(&container.guessed_spec())
    }

    /// Whether the node needs this pod more than the pod needs its place.
    fn is_vital(&self, sandbox: &Sandbox) -> bool {
        sandbox.is_static || self.watch.spec(&sandbox.uid).is_some_and(|spec| spec.node_critical)
    }
}
