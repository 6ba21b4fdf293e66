//! Entering refused pods in the queue, and keeping it up to date.

use std::time::Instant;

use berth_managers::{PodUid, Refusal};

use super::Node;
use crate::pods::Watched;
use crate::queue::{Attempt, Queue, QueueSettings};
use crate::{Container, Lookups, Sandbox};

impl Node {
    pub(crate) fn queue(&self) -> &Queue {
        &self.queue
    }

    pub(crate) fn configure_queue(&mut self, settings: QueueSettings) {
        self.queue.configure(settings);
    }

    pub(crate) fn expire_queue(&mut self, now: Instant) {
        self.queue.expire(now);
    }

    /// Notes a creation for which there was no room, and adds the pod's position to the refusal. Returns whether
    /// the pod would fit on an idle machine.
    pub(crate) fn enqueue(
        &mut self,
        sandbox: &Sandbox,
        container: &Container,
        lookups: &Lookups,
        refusal: &mut Refusal,
        now: Instant,
    ) -> bool {
        let (uid, attempt, planner) =
            (&sandbox.uid, Attempt::new(sandbox, container, lookups), self.planner());
        let (seniority, need) =
            (planner.seniority(uid, sandbox.is_static), planner.need(uid, Some(&attempt)));
        let can_fit = need.is_some();
        if self.watch.get(uid).is_some_and(|pod| pod.finished || pod.is_terminating) {
            return can_fit;
        }
        let ahead = self.queue.ahead_of(uid, seniority).count();
        let is_held_up = ahead > 0 && planner.try_out(uid, Some(&attempt), &lookups.free_hugepages).is_some();
        self.queue.join(uid, seniority, Some(attempt), need, now);
        if is_held_up {
            self.queue.note_held_up(uid, now);
        }
        if can_fit {
            refusal.message = format!("{}. Position in the node's queue: {}", refusal.message, ahead + 1);
        }
        can_fit
    }

    /// Enters a pod that was being refused before berth started, so that it is not overtaken until its next try.
    pub(crate) fn enqueue_untried(&mut self, uid: &PodUid, now: Instant) {
        let is_due = |pod: &Watched| pod.spec.is_pinnable() && !pod.finished && !pod.is_terminating;
        if !self.watch.get(uid).is_some_and(is_due)
            || self.state.pod(uid).is_some()
            || self.queue.get(uid).is_some()
        {
            return;
        }
        let (seniority, need) = (self.planner().seniority(uid, false), self.planner().need(uid, None));
        if need.as_ref().is_some_and(|need| !need.grants.is_empty()) {
            self.queue.join(uid, seniority, None, need, now);
        }
    }
}
