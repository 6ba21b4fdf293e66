//! All that berth knows of its node. It takes in events and commits plans, and never waits.
//!
//! A decision that needs the disk is made in two steps, with the save between them: a [`Planner`] returns the plan,
//! and [`Node::conclude`] commits or drops it.

mod devices;
mod lifecycle;
mod ownership;
mod queue;
mod reconcile;
mod resize;
mod watch;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use berth_managers::{
    Allocation, Allocator, ContainerName, Place, PodName, PodUid, SettingsByCgroup, Violation,
};

pub use self::lifecycle::Created;
use crate::desired::Desired;
use crate::planner::{Inputs, Planner};
use crate::pods::{Activity, Assignments, Runtime, Watch};
use crate::queue::Queue;
use crate::state::{Plan, PodState, State, Version};
use crate::{CgroupChanges, Container, Denied, Nesting, Notice, PodNotice, Sandbox, Saved, Update};

const FRAGILE: &str = "updating it would take away the GPUs that NVIDIA's legacy hook gave it, so it is only kept within its \
                       pod's CPUs until it restarts";

#[derive(Debug)]
pub(crate) struct Node {
    allocator: Arc<Allocator>,
    state: State,
    runtime: Runtime,
    watch: Watch,
    activity: Activity,
    queue: Queue,
    assignments: Assignments,
    desired: Desired,
    /// The conflicts that have been reported.
    conflicts: Vec<Violation>,
    notices: Vec<Notice>,
    /// Something has changed that could give a running container the place that it lacks.
    are_moves_due: bool,
    /// Counts the changes to the state, the machine and the live containers.
    changes: u64,
}

/// The parts that a decision reads, borrowed apart from those that it does not.
macro_rules! inputs {
    ($node:expr) => {
        Inputs {
            allocator: &$node.allocator,
            state: &$node.state,
            runtime: &$node.runtime,
            watch: &$node.watch,
            activity: &$node.activity,
            queue: &$node.queue,
            assignments: &$node.assignments,
        }
    };
}

impl Node {
    /// Goes on from `saved`, in the mode that it was in.
    pub(crate) fn new(allocator: Allocator, saved: Saved, now: Instant) -> Self {
        let (state, mut activity) = (State::new(saved), Activity::default());
        state.pods().for_each(|(uid, _)| activity.follow(uid));
        Self {
            allocator: Arc::new(allocator),
            state,
            runtime: Runtime::default(),
            watch: Watch::new(now),
            activity,
            queue: Queue::default(),
            assignments: Assignments::default(),
            desired: Desired::default(),
            conflicts: Vec::new(),
            notices: Vec::new(),
            are_moves_due: false,
            changes: 0,
        }
    }

    pub(crate) fn set_nesting(&mut self, nesting: Nesting) {
        self.desired.set_nesting(nesting);
    }

    pub(crate) fn allocator(&self) -> &Arc<Allocator> {
        &self.allocator
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub(crate) fn planner(&self) -> Planner<'_> {
        Planner::new(inputs!(self))
    }

    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }

    /// What each pod holds, by name. A pod whose name has passed to a newer one is left out.
    pub(crate) fn allocations(&self) -> impl Iterator<Item = (&PodName, &Allocation)> {
        self.named_pods().map(|pod| (&pod.name, &pod.allocation))
    }

    /// Where a container of a Guaranteed pod runs, or would if it were restarted. `None` once the pod has gone.
    pub(crate) fn place(&self, uid: &PodUid, name: &ContainerName) -> Option<Place> {
        let (pod, running) = (self.state.pod(uid), self.runtime.pod(uid).map(|pod| &pod.sandbox));
        (pod.is_some() || running.is_some_and(|sandbox| self.planner().may_pin(sandbox))).then_some(())?;
        let resized = self.runtime.get(uid, name).and_then(|(_, live)| live.resized_grant());
        let class = pod.and_then(|pod| pod.classes.of(name));
        Some(self.allocator.place(class, resized.or(self.state.grant(uid, name))))
    }

    /// The pods in the state, but for those whose names have passed to newer ones.
    pub(crate) fn named_pods(&self) -> impl Iterator<Item = &PodState> {
        let watched: BTreeSet<&PodName> = self.watch.pods().map(|pod| &pod.spec.name).collect();
        let named = self.state.pods().filter(move |(uid, pod)| {
            pod.is_static || self.watch.get(uid).is_some() || !watched.contains(&pod.name)
        });
        named.map(|(_, pod)| pod)
    }

    /// The containers that have started and not ended.
    pub(crate) fn running(&self) -> impl Iterator<Item = (&Sandbox, &Container)> {
        self.runtime.pods().flat_map(|pod| {
            pod.containers().filter(|live| live.has_started()).map(|live| (&pod.sandbox, &live.container))
        })
    }

    /// Makes a plan's changes, and tells its notices. A plan that needs the disk goes through `conclude`.
    pub(crate) fn commit(&mut self, mut plan: Plan) {
        for (uid, name) in mem::take(&mut plan.ended) {
            self.forget(&uid, &name);
        }
        for (uid, pod) in &plan.pods {
            if pod.is_some() {
                self.activity.follow(uid)
            } else {
                self.activity.forget(uid)
            }
            self.runtime.pod(uid).inspect(|pod| self.desired.doubt_pod(pod));
            if let Some(before) = self.state.pod(uid) {
                self.queue.note_change(&before.allocation, pod.as_ref().map(|pod| &pod.allocation));
            }
        }
        if !plan.pods.is_empty() || plan.ownership.is_some() {
            self.desired.doubt_cgroups();
            self.changes += 1;
        }
        let notices = mem::take(&mut plan.notices);
        self.state.commit(plan);
        notices.into_iter().for_each(|notice| self.tell(notice));
    }

    /// Commits a plan whose save has succeeded, and drops one whose save has not.
    pub(crate) fn conclude(&mut self, plan: Plan, saved: Result<(), String>) -> Result<(), Denied> {
        if saved.is_ok() {
            self.commit(plan)
        } else {
            self.abandon(&plan)
        }
        saved.map_err(Denied::Unsaved)
    }

    /// Drops a plan that may be on disk, or on its way there.
    pub(crate) fn abandon(&mut self, plan: &Plan) {
        self.commit(self.planner().abandon(plan));
        self.state.outdate_disk();
        for (uid, tried) in plan.pods.iter().filter_map(|(uid, tried)| Some((uid, tried.as_ref()?))) {
            if self
                .state
                .pod(uid)
                .is_some_and(|held| !held.allocation.cpus().is_subset(&tried.allocation.cpus()))
            {
                self.state.outdate_grants(uid);
            }
        }
    }

    pub(crate) fn mark_saved(&mut self, version: Version) {
        self.state.mark_saved(version);
    }

    /// Queues a notice, unless it only repeats what was told of the same run of a container.
    pub(crate) fn tell(&mut self, mut notice: Notice) {
        self.changes += 1;
        if let Notice::Pod(_, uid, about) = &mut notice {
            if let PodNotice::Placed(_) | PodNotice::Moved(_) | PodNotice::Adopted(_) = about {
                self.queue.leave(uid);
            }
            if let PodNotice::Moved(grant) = about
                && self.runtime.get(uid, &grant.container).is_some_and(|(_, live)| live.is_fragile)
            {
                *about = PodNotice::Unpinned(grant.container.clone(), FRAGILE.into());
            }
            match &*about {
                PodNotice::Unpinned(name, why) if !self.runtime.note_unpinned(uid, name, why) => return,
                PodNotice::Misfit(name, _) if !self.runtime.note_misfit(uid, name) => return,
                PodNotice::Moved(grant) => self.runtime.note_placed(uid, &grant.container, true),
                PodNotice::Placed(grant) | PodNotice::Adopted(grant) | PodNotice::Resized(grant) => {
                    self.runtime.note_placed(uid, &grant.container, false);
                }
                _ => {}
            }
        }
        self.notices.push(notice);
    }

    /// A change that nothing waits for could not be saved.
    pub(crate) fn tell_unsaved(&mut self, why: &str) {
        self.notices.push(Notice::Unsaved(Denied::Unsaved(why.into()).to_string()));
    }

    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        mem::take(&mut self.notices)
    }

    /// How many containers were found to have started without their place, since the last call.
    pub(crate) fn take_missed(&mut self) -> u64 {
        self.runtime.take_missed()
    }

    /// The desired settings of all cgroups, as of the last [`take_cgroup_changes`](Self::take_cgroup_changes).
    pub(crate) fn cgroups(&self) -> &SettingsByCgroup {
        self.desired.cgroups()
    }

    pub(crate) fn take_cgroup_changes(&mut self) -> Option<CgroupChanges> {
        self.desired.refresh(inputs!(self))
    }

    /// The changes that bring the runtime's stored settings in line. They must ride on a reply to the runtime.
    pub(crate) fn take_updates(&mut self) -> Vec<Update> {
        let updates = self.desired.take_updates(inputs!(self));
        updates.iter().for_each(|update| self.runtime.sent(&update.id, &update.settings));
        updates
    }
}
