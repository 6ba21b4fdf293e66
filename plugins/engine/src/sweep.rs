//! Freeing what pods no longer need, and nothing else.
//!
//! An allocation goes when its pod has ended **and** its cgroup shows that nothing runs. Two guards protect a pod
//! in admission: a creation attempt is pending until the runtime reports its outcome or a deadline passes, and an
//! observation counts only if it was begun after the pod's latest step. Neither outlasts its cause.

use std::time::Instant;

use berth_managers::{CgroupPath, Occupancy, PodUid};

use crate::books::{Generation, Record};
use crate::{Engine, Learnt, News, Storage};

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

impl<S: Storage> Engine<S> {
    /// Begins a sweep. Other events may come before [`finish_sweep`](Self::finish_sweep).
    pub fn begin_sweep(&self, now: Instant) -> Survey {
        let ending =
            self.books.records().filter(|(uid, record)| self.has_ended(uid, record, now) != Ended::No);
        Survey {
            begun_at: self.books.generation(),
            pods: ending.map(|(uid, record)| (uid.clone(), record.entry.cgroup.clone(), None)).collect(),
        }
    }

    /// Frees the pods that `survey` shows to be over, and offers the room to containers that run without theirs.
    pub fn finish_sweep(&mut self, survey: Survey, now: Instant) {
        let mut freed = false;
        for (uid, _, occupancy) in survey.pods {
            let Some(record) = self.books.record(&uid) else { continue };
            let is_over = matches!(
                (self.has_ended(&uid, record, now), occupancy),
                (Ended::Yes, Some(Occupancy::Empty | Occupancy::Gone))
                    | (Ended::Perhaps, Some(Occupancy::Gone))
            );
            if is_over && record.generation <= survey.begun_at && !self.is_pending(&uid, now) {
                self.tell(&uid, News::Released(record.entry.allocation.cpus()));
                self.forget(&uid, |_| true);
                self.put(&uid, None);
                freed = true;
            }
        }
        if freed {
            self.catch_up(None, now);
        }
    }

    /// Tries again what could not be done before: placing containers that run without their place, and saving.
    /// Pods that may have devices are placed only here, with an answer that [`awaits_devices`](Self::awaits_devices)
    /// called for.
    pub fn tick(&mut self, devices: Option<Learnt>, now: Instant) {
        self.catch_up(devices, now);
    }

    /// Forgets a pod's started containers whose cgroups show that they have ended. The runtime can report that
    /// after it has begun to create the next one.
    pub fn forget_ended(&mut self, uid: &PodUid, occupancy: impl Fn(&CgroupPath) -> Option<Occupancy>) {
        let is_over = |cgroup| matches!(occupancy(cgroup), Some(Occupancy::Empty | Occupancy::Gone));
        let started = self.runtime.containers(uid).iter().filter(|live| live.pending_until.is_none());
        let ended: Vec<_> = started
            .filter(|live| live.container.cgroup.as_ref().is_some_and(is_over))
            .map(|live| live.container.id.clone())
            .collect();
        self.forget(uid, |live| ended.contains(&live.container.id));
    }

    fn is_pending(&self, uid: &PodUid, now: Instant) -> bool {
        self.runtime.containers(uid).iter().any(|live| live.pending_until.is_some_and(|until| now < until))
    }

    fn has_ended(&self, uid: &PodUid, record: &Record, now: Instant) -> Ended {
        let watched = self.watch.get(uid);
        if !self.synchronized {
            // Creations go unseen, so nothing is known not to be pending.
            Ended::No
        } else if record.entry.is_static {
            Ended::Perhaps
        } else if watched.map_or(record.deleted, |pod| pod.finished) {
            Ended::Yes
        } else if (watched.is_none() && self.watch.is_following())
            || (record.stopped && self.watch.is_overdue(now))
        {
            Ended::Perhaps
        } else {
            Ended::No
        }
    }
}
