//! Questions to the kubelet's pod-resources API: whether its own managers are on, and who holds which devices.

use std::sync::Arc;
use std::time::Duration;

use berth_device::{Managed, PodResources};
use berth_engine::{DeviceLookup, Event, KubeletPolicies};
use berth_managers::describe;
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;
use tracing::warn;

use super::{Slot, or_never};

const POLL_INTERVAL: Duration = Duration::from_secs(5);
const POLL_TIMEOUT: Duration = Duration::from_secs(2);

/// The kubelet's policies, polled by a task of its own.
pub(in crate::daemon) struct Kubelet {
    answers: mpsc::Receiver<Event>,
    at_work: Arc<Notify>,
}

pub(in crate::daemon) struct Devices {
    client: PodResources,
    listing: Slot<DeviceLookup>,
    allocatable: Slot<Event>,
}

impl Kubelet {
    pub(in crate::daemon) fn start(client: PodResources) -> Self {
        let ((sender, answers), at_work) = (mpsc::channel(1), Arc::new(Notify::new()));
        tokio::spawn(poll(client, sender, at_work.clone()));
        Self { answers, at_work }
    }

    /// Asks at once, while the kubelet is working on a container.
    pub(super) fn ask_now(&self) {
        self.at_work.notify_one();
    }

    pub(in crate::daemon) async fn next(&mut self) -> Event {
        or_never(self.answers.recv().await).await
    }
}

impl Devices {
    pub(in crate::daemon) fn new(client: PodResources) -> Self {
        Self { client, listing: Slot::new(), allocatable: Slot::new() }
    }

    pub(super) fn list(&mut self, timeout: Duration) {
        let client = self.client.clone();
        self.listing
            .start(async move { client.held_devices(timeout).await.map_err(|error| describe(&error)) });
    }

    /// The regular poll tells of a kubelet that does not answer.
    pub(super) fn list_allocatable(&mut self) {
        let client = self.client.clone();
        self.allocatable.start(async move {
            Event::Allocatable(or_never(client.allocatable_devices(POLL_TIMEOUT).await.ok()).await)
        });
    }

    pub(super) async fn listed(&mut self) -> Event {
        Event::Devices(self.listing.outcome().await)
    }

    pub(super) async fn next(&mut self) -> Event {
        tokio::select! {
            lookup = self.listing.outcome() => Event::Devices(lookup),
            event = self.allocatable.outcome() => event,
        }
    }
}

async fn poll(client: PodResources, answers: mpsc::Sender<Event>, at_work: Arc<Notify>) {
    // The kubelet has just started this daemon, so it is at work.
    let (mut is_at_work, mut was_failing) = (true, false);
    loop {
        let managed = client.kubelet_manages(POLL_TIMEOUT).await;
        if let (Err(error), false) = (&managed, was_failing) {
            warn!("{}; keeping the last known mode", describe(error));
        }
        was_failing = managed.is_err();
        let answer = managed.ok().map(policies);
        if answers.send(Event::KubeletPolicies { answer, is_at_work }).await.is_err() {
            return;
        }
        is_at_work = tokio::select! {
            () = at_work.notified() => true,
            () = sleep(POLL_INTERVAL) => false,
        };
    }
}

fn policies(Managed { cpus, memory }: Managed) -> KubeletPolicies {
    if cpus || memory { KubeletPolicies::Static } else { KubeletPolicies::None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_static_policy_counts() {
        for (cpus, memory) in [(true, false), (false, true)] {
            assert_eq!(policies(Managed { cpus, memory }), KubeletPolicies::Static);
        }
        assert_eq!(policies(Managed::default()), KubeletPolicies::None);
    }
}
