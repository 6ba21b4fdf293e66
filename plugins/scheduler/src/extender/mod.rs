//! The extender: keeps a [`Cluster`] up to date, and answers kube-scheduler's calls from it.

mod calls;
mod http;
mod metrics;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use berth_cluster::{Access, Binder, follow_all_pods, follow_reports};
use berth_managers::PodUid;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{debug, info, warn};

use self::metrics::Metrics;
use crate::Cluster;

const TICK: Duration = Duration::from_secs(1);

/// Lets the scheduler take the room for one pod before the next is woken for it.
const WAKE_PAUSE: Duration = Duration::from_millis(50);

/// An admission webhook may refuse every change to one pod, and that must not hold up the others for good.
const WAKE_TRIES: u32 = 3;

/// Answers kube-scheduler.
pub struct Extender {
    access: Access,
    /// Never held across a wait, so each call sees the effects of all before it.
    cluster: Mutex<Cluster>,
    binder: Binder,
    lists: watch::Sender<Listed>,
    /// The pod that has passed and has not yet come to be bound.
    awaited: watch::Sender<Option<PodUid>>,
    /// The scheduler has been seen to bind through the extender.
    is_binder: AtomicBool,
    metrics: Metrics,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Listed {
    Nothing,
    Reports,
    All,
}

impl Extender {
    /// Reads and sends nothing yet.
    pub fn new(cluster: Cluster, access: Access, registry: &mut Registry) -> Arc<Self> {
        Arc::new(Self {
            binder: Binder::new(access.clone()),
            access,
            cluster: Mutex::new(cluster),
            lists: watch::Sender::new(Listed::Nothing),
            awaited: watch::Sender::new(None),
            is_binder: AtomicBool::new(false),
            metrics: Metrics::register(registry),
        })
    }

    /// Serves the scheduler on `listener`, and never returns.
    pub async fn run(self: Arc<Self>, listener: TcpListener) {
        let reports = follow_reports(self.access.clone(), |update| {
            let complaint = self.cluster().on_report(update, Instant::now());
            complaint.inspect(|complaint| warn!("{complaint}"));
            self.note_lists();
        });
        let pods = async {
            // The spec of a pod that a report includes need not be kept, so with the reports first there is no peak.
            self.listed(Listed::Reports).await;
            follow_all_pods(self.access.clone(), |update| {
                self.cluster().on_pod(update, Instant::now());
                self.note_lists();
            })
            .await;
        };
        tokio::join!(reports, pods, self.tick(), self.wake(), http::serve(listener, self.clone()));
    }

    /// Returns once the reports and the pods have been listed.
    pub async fn synchronized(&self) {
        self.listed(Listed::All).await;
    }

    async fn listed(&self, wanted: Listed) {
        // The sender is in `self`, so it has not gone.
        let _ = self.lists.subscribe().wait_for(|&listed| listed >= wanted).await;
    }

    fn note_lists(&self) {
        let cluster = self.cluster();
        let listed = match (cluster.is_synchronized(), cluster.has_reports()) {
            (true, _) => Listed::All,
            (false, true) => Listed::Reports,
            (false, false) => Listed::Nothing,
        };
        if *self.lists.borrow() != listed && self.lists.send_replace(listed) == Listed::Reports {
            info!("synchronized with {} nodes", cluster.nodes(Instant::now()).count());
        }
    }

    async fn tick(&self) {
        loop {
            sleep(TICK).await;
            let (mut cluster, now) = (self.cluster(), Instant::now());
            cluster.tick(now);
            self.metrics.count_nodes(cluster.nodes(now).map(|(_, node)| node.mode));
        }
    }

    async fn wake(&self) {
        let mut failures = 0u32;
        loop {
            sleep(if failures > 0 { TICK } else { WAKE_PAUSE }).await;
            let Some(wake) = self.cluster().next_wake(Instant::now()) else { continue };
            match self.binder.wake(&wake.pod, &wake.uid).await {
                Ok(()) => {
                    debug!("woke pod {}, for which there is room now", wake.pod);
                    self.metrics.wakeups.inc();
                }
                Err(_) if failures + 1 < WAKE_TRIES => {
                    failures += 1;
                    continue;
                }
                Err(error) => warn!("{error}; the scheduler will try it within five minutes"),
            }
            failures = 0;
            self.cluster().woken(&wake);
        }
    }

    fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
