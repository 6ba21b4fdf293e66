//! Bringing the state in line with what runs, with the settings and with the machine.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use berth_managers::{Allocator, ContainerId, PodUid};

use super::Node;
use crate::planner::Survey;
use crate::state::Plan;
use crate::{Denied, Listed, Lookups, Mode, Notice, PodNotice};

impl Node {
    /// The runtime has connected and lists all that it has.
    pub(crate) fn synchronize(&mut self, pods: Vec<Listed>, now: Instant) {
        let listed = pods.iter().flat_map(|pod| pod.running.iter().chain(&pod.created));
        let listed: BTreeSet<&ContainerId> = listed.map(|container| &container.id).collect();
        for uid in self.runtime.pods().map(|pod| pod.sandbox.uid.clone()).collect::<Vec<PodUid>>() {
            self.forget_where(&uid, |live| !listed.contains(&live.container.id));
        }
        self.activity.stop_all();
        pods.iter().for_each(|pod| self.activity.set_stopped(&pod.sandbox.uid, false));
        self.runtime.synchronize(pods, now);
        self.resync(now);
    }

    /// The runtime has gone. Its containers run on.
    pub(crate) fn disconnected(&mut self) {
        self.runtime.disconnected();
        self.changes += 1;
    }

    /// Goes on with another policy, another machine, or both.
    pub(crate) fn reconfigure(&mut self, allocator: Allocator, now: Instant) {
        // Running pods were admitted without the first classes.
        if !allocator.classes().offers.is_empty() {
            self.commit(self.planner().enter_all());
        }
        self.allocator = Arc::new(allocator);
        self.review();
        self.reconcile(now);
    }

    /// Frees the pods that `survey` shows to be over.
    pub(crate) fn sweep(&mut self, survey: Survey, now: Instant) {
        let plan = self.planner().sweep(survey, now);
        if !plan.pods.is_empty() {
            self.commit(plan);
            // An admission may be waiting, and as a rule no running container has a use for the room.
            if !self.planner().are_all_in_place() {
                self.reconcile(now);
            }
        }
    }

    /// Records the facts about running containers, and makes [`plan_moves`](Self::plan_moves) due for the rest.
    pub(crate) fn reconcile(&mut self, now: Instant) {
        // All adoptions come first, or a placement could take the CPUs of a container not yet looked at.
        self.commit(self.planner().adopt_all());
        self.undo_failed_resizes(now);
        self.runtime.expire_creations(now).iter().for_each(|id| self.doubt(id));
        self.want_moves();
    }

    pub(crate) fn want_moves(&mut self) {
        self.are_moves_due = true;
    }

    pub(crate) fn are_moves_due(&self) -> bool {
        self.are_moves_due
    }

    /// Plans for the running containers that lack their place, and tells of those that stay without. Returns the
    /// plan if it needs the disk, and commits it otherwise.
    pub(crate) fn plan_moves(&mut self, lookups: &Lookups, now: Instant) -> Option<Plan> {
        self.are_moves_due = false;
        let (plan, complaints) = self.planner().moves(lookups, now);
        complaints.into_iter().for_each(|notice| self.tell(notice));
        if plan.needs_disk() {
            return Some(plan);
        }
        self.commit(plan);
        None
    }

    /// Tells each container in a plan of moves that the plan could not be saved.
    pub(crate) fn tell_unmoved(&mut self, plan: &Plan, why: &str) {
        let why = Denied::Unsaved(why.into()).to_string();
        for notice in &plan.notices {
            let Notice::Pod(name, uid, about) = notice else { continue };
            let failure = match about {
                PodNotice::Moved(grant) => PodNotice::Unpinned(grant.container.clone(), why.clone()),
                PodNotice::Resized(grant) => PodNotice::Misfit(grant.container.clone(), why.clone()),
                _ => continue,
            };
            self.tell(Notice::Pod(name.clone(), uid.clone(), failure));
        }
    }

    /// Starts over from what is running.
    pub(super) fn resync(&mut self, now: Instant) {
        self.commit(self.planner().drop_contradicted());
        if self.runtime.is_synchronized() {
            self.commit(Plan::of_ownership(self.state.ownership().resynced()));
        }
        for uid in self.state.pods().map(|(uid, _)| uid.clone()).collect::<Vec<PodUid>>() {
            self.commit(self.planner().apply_manifest(&uid));
        }
        // Before the review, so that conflicts of adopted containers are reported too.
        self.commit(self.planner().adopt_all());
        self.review();
        self.commit(self.planner().strays());
        self.reconcile(now);
    }

    /// Holds the ledger against the settings and the machine. Each conflict is told once.
    fn review(&mut self) {
        self.runtime.pods().for_each(|pod| self.desired.doubt_pod(pod));
        self.desired.doubt_cgroups();
        self.changes += 1;
        if self.runtime.is_synchronized() && self.state.mode() == Mode::Enforce {
            let found = self.planner().audit();
            self.commit(self.planner().review(found.iter().filter(|found| !self.conflicts.contains(found))));
            self.conflicts = found;
        }
    }
}
