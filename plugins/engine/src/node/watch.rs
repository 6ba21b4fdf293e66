//! The API server's events.

use std::time::Instant;

use berth_managers::{DeviceId, PodSpec, PodUid};

use super::Node;
use crate::planner::Advice;
use crate::pods::Watch;
use crate::{DeviceAsk, Inventory};

impl Node {
    pub(crate) fn watch(&self) -> &Watch {
        &self.watch
    }

    pub(crate) fn pod_list_asked(&mut self) {
        self.activity.list_asked();
    }

    /// Every pod of the node, and whether it has finished.
    pub(crate) fn pods_listed(&mut self, pods: impl IntoIterator<Item = (PodSpec, bool)>) {
        self.watch.start_over();
        pods.into_iter().for_each(|(spec, finished)| self.pod_changed(spec, finished));
        self.activity.listed(|uid| self.watch.get(uid).is_some());
    }

    pub(crate) fn pod_changed(&mut self, spec: PodSpec, finished: bool) {
        let uid = spec.uid.clone();
        if self.watch.put(spec, finished) {
            self.commit(self.planner().apply_manifest(&uid));
        }
    }

    /// A pod is gone from the API server. Its containers may still be running.
    pub(crate) fn pod_deleted(&mut self, uid: &PodUid) {
        self.watch.remove(uid);
        self.runtime.forget_pod_cgroup(uid);
        self.activity.deleted(uid);
    }

    pub(crate) fn watch_broke(&mut self, now: Instant) {
        self.watch.broke(now);
    }

    pub(crate) fn watch_resumed(&mut self) {
        self.watch.resumed();
    }

    /// The devices to advise. Nothing is set aside, so a pod that never starts leaks nothing.
    pub(crate) fn advise(&mut self, ask: &DeviceAsk, inventory: Option<&Inventory>) -> Vec<DeviceId> {
        let Advice { pod, container, devices } = self.planner().advise(ask, inventory);
        self.watch.note_advised(&pod, container, ask.resource.clone());
        devices
    }
}
