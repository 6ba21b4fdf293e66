//! The API server's events.

use std::collections::BTreeSet;
use std::time::Instant;

use berth_managers::{Manifest, PodUid};

use super::Node;
use crate::pods::Watch;

impl Node {
    pub(crate) fn watch(&self) -> &Watch {
        &self.watch
    }

    pub(crate) fn set_replayed(&mut self, is_replayed: bool) {
        self.watch.is_replayed = is_replayed;
    }

    pub(crate) fn pod_list_asked(&mut self) {
        self.activity.list_asked();
    }

    /// Every pod of the node.
    pub(crate) fn pods_listed(&mut self, mut pods: Vec<Manifest>) {
        // Known pods keep their order. A list does not say in which the others came, so their age stands in.
        pods.sort_by_cached_key(|pod| {
            (self.watch.get(&pod.spec.uid).map_or(u64::MAX, |known| known.arrival), pod.created)
        });
        let mut vanished: BTreeSet<PodUid> = self.watch.pods().map(|pod| pod.spec.uid.clone()).collect();
        let is_first = !self.watch.has_listed();
        self.watch.start_over();
        for pod in pods {
            vanished.remove(&pod.spec.uid);
            self.pod_changed(pod);
        }
        if is_first {
            self.assignments.note_first_list();
        }
        self.activity.listed(|uid| self.watch.get(uid).is_some());
        vanished.iter().for_each(|uid| self.lose_manifest(uid));
    }

    pub(crate) fn pod_changed(&mut self, pod: Manifest) {
        let uid = pod.spec.uid.clone();
        if pod.finished || pod.is_terminating {
            self.queue.leave(&uid);
        }
        self.assignments.put(&pod);
        if self.watch.put(pod) {
            self.commit(self.planner().apply_manifest(&uid));
            self.runtime.pod(&uid).inspect(|pod| self.desired.doubt_pod_cgroup(pod));
        }
    }

    /// A pod is gone from the API server. Its containers may still be running.
    pub(crate) fn pod_deleted(&mut self, uid: &PodUid) {
        self.watch.remove(uid);
        self.runtime.forget_pod_cgroup(uid);
        self.activity.deleted(uid);
        self.lose_manifest(uid);
    }

    fn lose_manifest(&mut self, uid: &PodUid) {
        self.queue.leave(uid);
        self.assignments.remove(uid);
        self.runtime.pod(uid).inspect(|pod| self.desired.doubt_pod_cgroup(pod));
    }

    pub(crate) fn note_critical_mirror(&mut self, uid: PodUid) {
        self.watch.note_critical_mirror(uid);
    }

    pub(crate) fn watch_broke(&mut self, now: Instant) {
        self.watch.broke(now);
    }

    pub(crate) fn watch_resumed(&mut self) {
        self.watch.resumed();
    }
}
