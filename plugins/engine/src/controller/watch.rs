//! The pod watch, and what waits for it: a pod's first container, and the kubelet's question about devices.

use std::time::Instant;

use berth_managers::{PodEvent, PodUid};

use super::budget::{Budget, STEP_TIMEOUT};
use super::report::Reporting;
use super::{Controller, Host, Output, Source};
use crate::{DeviceAsk, Inventory, Sandbox};

/// The kubelet can hear of a pod before berth does, so its question may wait a moment for the watch.
#[derive(Debug)]
pub(super) struct Question {
    ask: DeviceAsk,
    inventory: Option<Inventory>,
    timeout: Instant,
}

impl Question {
    pub(super) fn new(ask: DeviceAsk, inventory: Option<Inventory>, now: Instant) -> Self {
        Self { ask, inventory, timeout: now + STEP_TIMEOUT }
    }

    pub(super) fn timeout(&self) -> Instant {
        self.timeout
    }
}

impl Controller {
    pub(super) fn on_pods(&mut self, event: PodEvent, host: &impl Host) {
        let now = host.now();
        self.inquiries.wake();
        self.reporting.iter_mut().for_each(Reporting::outdate);
        match event {
            PodEvent::ListAsked => self.node.pod_list_asked(),
            PodEvent::Listed(pods) => {
                let refused = pods.iter().filter(|pod| pod.is_refused && !self.node.watch().has_listed());
                let refused: Vec<PodUid> = refused.map(|pod| pod.spec.uid.clone()).collect();
                self.node.pods_listed(pods);
                refused.iter().for_each(|uid| self.node.enqueue_untried(uid, now));
                self.sweep(host);
                self.node.reconcile(now);
            }
            PodEvent::Changed(pod) => {
                let uid = &pod.spec.uid;
                if pod.finished {
                    self.refusals.forget_pod(uid);
                    self.sweep_soon_for(uid, now);
                } else if self.node.watch().get(uid).is_none() && self.node.runtime().pod(uid).is_some() {
                    // A container of the pod may have been waiting for this manifest.
                    self.node.want_moves();
                }
                self.node.pod_changed(pod);
            }
            PodEvent::Deleted(uid) => {
                self.node.pod_deleted(&uid);
                self.refusals.forget_pod(&uid);
                self.sweep_soon_for(&uid, now);
            }
            PodEvent::CriticalMirror(uid) => self.node.note_critical_mirror(uid),
            PodEvent::Broken => self.node.watch_broke(now),
            PodEvent::Resumed => self.node.watch_resumed(),
            _ => {}
        }
    }

    /// Waits for the pod's manifest, if the watch may be about to show it.
    pub(super) async fn await_manifest(&mut self, sandbox: &Sandbox, budget: Budget, host: &mut impl Host) {
        let by = host.now() + budget.step(host.now());
        while host.now() < by
            && self.node.planner().awaits_manifest(sandbox, host.now())
            && self.wait(Source::Watch, by, host).await
        {}
    }

    pub(super) fn answer_question(&mut self, now: Instant) {
        let is_ripe = |Question { ask, inventory, timeout }: &mut Question| {
            *timeout <= now || !self.node.planner().awaits_asker(ask, inventory.as_ref(), now)
        };
        if let Some(Question { ask, inventory, .. }) = self.question.take_if(is_ripe) {
            self.outputs.push(Output::Advice(self.node.advise(&ask, inventory.as_ref())));
        }
    }
}
