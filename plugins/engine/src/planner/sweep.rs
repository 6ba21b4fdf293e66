//! Freeing what pods no longer need, and nothing else.
//!
//! An allocation goes when its pod has ended **and** its cgroup shows that nothing runs. Two guards protect a pod
//! in admission: a creation attempt is pending until the runtime reports its outcome or a deadline passes, and an
//! observation counts only if it was begun after the pod's latest step. Neither outlasts its cause.

use std::time::Instant;

use berth_managers::{CgroupPath, Occupancy, PodUid};

use super::Planner;
use crate::PodNotice;
use crate::pods::Generation;
use crate::state::{Plan, PodState};

/// The cgroups that a sweep has to look into, dated by when it began.
#[derive(Debug)]
pub struct Survey {
    begun_at: Generation,
    pods: Vec<(PodUid, CgroupPath, Option<Occupancy>)>,
}

impl Survey {
    /// Looks into each cgroup. `None` is a look that failed, and frees nothing.
    pub fn look(&mut self, mut occupancy: impl FnMut(&CgroupPath) -> Option<Occupancy>) {
        for (_, cgroup, found) in &mut self.pods {
            *found = occupancy(cgroup);
        }
    }
}

/// How sure it is that a pod will start no more containers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ended {
    No,
    /// The API server cannot say. The kubelet removes a pod's cgroup when it is done with it, so that decides.
    Perhaps,
    Yes,
}

impl Planner<'_> {
    /// Begins a sweep. Other events may come before its [`sweep`](Self::sweep).
    pub(crate) fn survey(&self, now: Instant) -> Survey {
        let ending = self.state.pods().filter(|(uid, pod)| self.has_ended(uid, pod, now) != Ended::No);
        Survey {
            begun_at: self.activity.generation(),
            pods: ending.map(|(uid, pod)| (uid.clone(), pod.cgroup.clone(), None)).collect(),
        }
    }

    /// Frees the pods that `survey` shows to be over.
    pub(crate) fn sweep(mut self, survey: Survey, now: Instant) -> Plan {
        for (uid, _, occupancy) in survey.pods {
            let Some(pod) = self.state.pod(&uid) else { continue };
            let is_over = matches!(
                (self.has_ended(&uid, pod, now), occupancy),
                (Ended::Yes, Some(Occupancy::Empty | Occupancy::Gone))
                    | (Ended::Perhaps, Some(Occupancy::Gone))
            );
            if is_over && self.activity.of(&uid).generation <= survey.begun_at && !self.is_pending(&uid, now)
            {
                self.tell(&uid, PodNotice::Released(pod.allocation.cpus()));
                let live = self.runtime.containers(&uid);
                self.plan.ended.extend(live.map(|live| (uid.clone(), live.container.name.clone())));
                self.plan.pods.insert(uid, None);
            }
        }
        self.plan
    }

    /// Finds a pod's containers whose cgroups show that they have ended. The runtime can report that after it has
    /// begun to create the next one, or not at all.
    pub(crate) fn find_ended(
        mut self,
        uid: &PodUid,
        occupancy: impl Fn(&CgroupPath) -> Option<Occupancy>,
    ) -> Plan {
        let Some(pod) = self.runtime.pod(uid) else { return self.plan };
        let is_over = |cgroup| matches!(occupancy(cgroup), Some(Occupancy::Empty | Occupancy::Gone));
        // Before its start a container has no cgroup, so only its pod's can speak for it.
        let ended = pod.containers().filter(|live| match live.has_started() {
            true => live.container.cgroup.as_ref().is_some_and(is_over),
            false => occupancy(&pod.sandbox.cgroup) == Some(Occupancy::Gone),
        });
        self.plan.ended = ended.map(|live| (uid.clone(), live.container.name.clone())).collect();
        self.plan
    }

    fn is_pending(&self, uid: &PodUid, now: Instant) -> bool {
        self.runtime.containers(uid).any(|live| live.pending_until.is_some_and(|until| now < until))
    }

    fn has_ended(&self, uid: &PodUid, pod: &PodState, now: Instant) -> Ended {
        let (watched, signs) = (self.watch.get(uid), self.activity.of(uid));
        if !self.runtime.is_synchronized() {
            // Creations go unseen, so nothing is known not to be pending.
            Ended::No
        } else if pod.is_static {
            Ended::Perhaps
        } else if watched.map_or(signs.deleted, |pod| pod.finished) {
            Ended::Yes
        } else if (watched.is_none() && self.watch.is_following())
            || (signs.stopped && self.watch.is_overdue(now))
        {
            Ended::Perhaps
        } else {
            Ended::No
        }
    }
}
