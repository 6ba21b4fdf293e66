//! Finds out from the kubelet whether berth may manage the node.

use std::sync::Arc;
use std::time::Duration;

use berth_device::{Managed, PodResources};
use berth_engine::Mode;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tracing::warn;

const INTERVAL: Duration = Duration::from_secs(5);
const ASK_LIMIT: Duration = Duration::from_secs(2);

/// A kubelet that is starting answers before its managers have started, as if they were off. So that answer must
/// come this often in a row, unless the kubelet is known to be running containers.
const CONFIRMATIONS: u32 = 6;

/// The kubelet's latest answer, kept fresh by a task of its own.
pub(super) struct Kubelet {
    /// `None` while the kubelet cannot be asked or is not yet believed.
    mode: watch::Receiver<Option<Mode>>,
    at_work: Arc<Notify>,
}

impl Kubelet {
    /// Returns after the first attempt to ask. The kubelet has just started this daemon, so it is at work.
    pub(super) async fn start(client: PodResources) -> Self {
        let (sender, mode) = watch::channel(None);
        let at_work = Arc::new(Notify::new());
        tokio::spawn(poll(client, sender, at_work.clone()));
        let mut kubelet = Self { mode, at_work };
        kubelet.answered().await;
        kubelet
    }

    /// The mode that the latest answer calls for.
    pub(super) fn mode(&self) -> Option<Mode> {
        *self.mode.borrow()
    }

    /// Waits for the next attempt to end.
    pub(super) async fn answered(&mut self) {
        if self.mode.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    /// Asks at once, while the kubelet is creating a container.
    pub(super) async fn ask_now(&mut self, limit: Duration) {
        self.mode.mark_unchanged();
        self.at_work.notify_one();
        // A late answer is still taken up, by whoever waits next.
        let _ = timeout(limit, self.answered()).await;
    }
}

async fn poll(client: PodResources, mode: watch::Sender<Option<Mode>>, at_work: Arc<Notify>) {
    let mut belief = Belief::default();
    let (mut is_at_work, mut was_failing) = (true, false);
    loop {
        let answer = client.kubelet_manages(ASK_LIMIT).await;
        let is_failing = answer.is_err();
        let answer = answer.map_err(|error| {
            if !was_failing {
                warn!("{:#}; keeping the last known mode", anyhow::Error::new(error));
            }
        });
        was_failing = is_failing;
        mode.send_replace(belief.update(answer.ok(), is_at_work));
        is_at_work = tokio::select! {
            () = at_work.notified() => true,
            () = sleep(INTERVAL) => false,
        };
    }
}

#[derive(Default)]
struct Belief {
    /// How many answers in a row have said that the kubelet pins nothing.
    all_off: u32,
}

impl Belief {
    fn update(&mut self, answer: Option<Managed>, is_at_work: bool) -> Option<Mode> {
        if answer != Some(Managed::default()) {
            self.all_off = 0;
            return answer.map(|_| Mode::Observe);
        }
        self.all_off = self.all_off.saturating_add(if is_at_work { CONFIRMATIONS } else { 1 });
        (self.all_off >= CONFIRMATIONS).then_some(Mode::Enforce)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OFF: Option<Managed> = Some(Managed { cpus: false, memory: false });

    #[test]
    fn either_static_policy_means_observing_at_once() {
        for (cpus, memory) in [(true, false), (false, true)] {
            assert_eq!(Belief::default().update(Some(Managed { cpus, memory }), false), Some(Mode::Observe));
        }
    }

    #[test]
    fn a_kubelet_that_may_be_starting_must_repeat_that_its_managers_are_off() {
        let mut belief = Belief::default();
        assert_eq!(belief.update(OFF, true), Some(Mode::Enforce));
        assert_eq!(belief.update(None, false), None);
        for _ in 1..CONFIRMATIONS {
            assert_eq!(belief.update(OFF, false), None);
        }
        assert_eq!(belief.update(OFF, false), Some(Mode::Enforce));
    }
}
