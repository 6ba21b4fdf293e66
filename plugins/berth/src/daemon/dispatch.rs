//! The one task that owns the engine. It takes events from every edge, one at a time, and carries out the effects.

use std::time::{Duration, Instant};

use anyhow::Context;
use berth_cgroup::{Enforcer, Hierarchy};
use berth_cluster::WatchEvent;
use berth_device::{PlacementsAsk, PodResources, Resource};
use berth_engine::{Engine, Mode};
use berth_managers::{CgroupPath, Occupancy, PodUid};
use berth_nri::Event;
use tokio::sync::mpsc::Receiver;
use tokio::sync::watch;
use tokio::time::{Interval, MissedTickBehavior, interval, timeout_at};
use tracing::{info, warn};

use super::Signals;
use super::control::Call;
use super::cpi::{Measuring, ThrottleAsk};
use super::devices::Inquiry;
use super::events::Events;
use super::handover::Handover;
use super::health::Health;
use super::hugepages::Hugepages;
use super::kubelet::Kubelet;
use super::metrics::Metrics;
use super::sources::{Loaded, Sources};
use super::storage::StateFile;
use super::uninstall::Installation;
use super::waiting::Waiting;
use crate::api::control::Request;

/// How often to sweep, in case an event was lost, and to look for drift, new settings and changed hardware.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// How long saving may take while no call is being answered. One that arrives meanwhile has to wait as long.
const BACKGROUND_SAVE_LIMIT: Duration = Duration::from_millis(500);

/// How long lifting the cpusets may take: within the pod's grace period, and within the runtime's patience.
const UNINSTALL_LIMIT: Duration = Duration::from_secs(5);
const RELEASE_LIMIT: Duration = Duration::from_secs(1);

/// The longest that one step waits for another party.
pub(super) const MAX_PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Dispatcher {
    pub(super) engine: Engine<StateFile>,
    pub(super) hierarchy: Hierarchy,
    pub(super) enforcer: Enforcer,
    pub(super) hugepages: Hugepages,
    pub(super) kubelet: Kubelet,
    pub(super) pod_resources: PodResources,
    pub(super) measuring: Measuring,
    pub(super) health: Health,
    pub(super) events: Events,
    pub(super) metrics: Metrics,
    pub(super) sources: Sources,
    /// What the device plugin is to serve.
    pub(super) resources: watch::Sender<Vec<Resource>>,
    pub(super) handover: Handover,
    pub(super) waiting: Waiting,
    /// The pods that were resized just now, and when.
    pub(super) resizes: Vec<(PodUid, Instant)>,
    pub(super) installation: Installation,
    pub(super) watch: Receiver<WatchEvent>,
    pub(super) upkeep: Interval,
}

/// The queues that only the main loop reads.
pub(super) struct Inboxes {
    pub(super) runtime: Receiver<Event>,
    pub(super) inquiries: Receiver<Inquiry>,
    pub(super) placements: Receiver<PlacementsAsk>,
    pub(super) throttles: Receiver<ThrottleAsk>,
    pub(super) calls: Receiver<Call>,
    pub(super) signals: Signals,
}

enum Input {
    Watch(WatchEvent),
    Kubelet,
    Upkeep,
    Runtime(Box<Event>),
    Inquiry(Inquiry),
    Placements(PlacementsAsk),
    Throttle(ThrottleAsk),
    Publish,
    Loaded(Box<anyhow::Result<Loaded>>),
    Call(Call),
    Signal,
    Stop { for_good: bool },
}

pub(super) fn upkeep_timer() -> Interval {
    let mut timer = interval(UPKEEP_INTERVAL);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}

impl Dispatcher {
    pub(super) async fn run(&mut self, mut inboxes: Inboxes) -> anyhow::Result<()> {
        self.engine.storage().allow(BACKGROUND_SAVE_LIMIT);
        // Only a change of mode is announced, and the mode that berth starts in is worth a line too.
        match (self.engine.mode(), self.kubelet.mode()) {
            (saved, Some(mode)) if saved != mode => self.follow_kubelet(),
            (Mode::Enforce, _) => info!("{}", Mode::Enforce),
            (Mode::Observe, _) => warn!("{}", Mode::Observe),
        }
        self.publish_metrics();
        loop {
            self.flush();
            let input = tokio::select! {
                // The watch goes first, so that a list is dated before any creation that came after it was asked for.
                biased;
                Some(event) = self.watch.recv() => Input::Watch(event),
                () = self.kubelet.answered() => Input::Kubelet,
                () = inboxes.signals.received() => Input::Signal,
                for_good = self.installation.is_over() => Input::Stop { for_good },
                loaded = self.sources.loaded() => Input::Loaded(Box::new(loaded)),
                _ = self.upkeep.tick() => Input::Upkeep,
                event = inboxes.runtime.recv() => Input::Runtime(Box::new(event.context("the NRI task has ended")?)),
                Some(inquiry) = inboxes.inquiries.recv() => Input::Inquiry(inquiry),
                Some(ask) = inboxes.placements.recv() => Input::Placements(ask),
                Some(ask) = inboxes.throttles.recv() => Input::Throttle(ask),
                Some(call) = inboxes.calls.recv() => Input::Call(call),
                () = self.measuring.is_due() => Input::Publish,
            };
            self.engine.storage().allow(BACKGROUND_SAVE_LIMIT);
            match input {
                Input::Watch(event) => {
                    let is_list = matches!(event, WatchEvent::Listed(_));
                    self.on_watch(event);
                    if is_list {
                        self.catch_up(MAX_PATIENCE).await;
                    }
                }
                Input::Inquiry(inquiry) => self.advise(inquiry).await,
                Input::Placements(ask) => drop(ask.send(self.placements())),
                Input::Kubelet => self.follow_kubelet(),
                Input::Throttle(ask) => self.throttle(ask),
                Input::Publish => {
                    self.measuring.publish(&self.engine);
                    self.publish_metrics();
                }
                Input::Loaded(loaded) => self.reload(*loaded),
                Input::Call(Call { request, reply }) => drop(reply.send(self.carry_out(request).await)),
                Input::Signal => self.installation.ask_why(),
                Input::Stop { for_good: false } => return Ok(()),
                Input::Stop { for_good: true } => {
                    info!("berth is being uninstalled");
                    // The runtime gets no more answers, and goes on without them.
                    drop(inboxes);
                    return self
                        .release(UNINSTALL_LIMIT)
                        .await
                        .map(|outcome| info!("{}", outcome.trim_end()));
                }
                Input::Upkeep => {
                    self.sources.look();
                    self.lift_throttles(Some(Instant::now()));
                    self.sweep();
                    self.catch_up(MAX_PATIENCE).await;
                    self.observe(MAX_PATIENCE).await;
                    if self.waiting.iter().next().is_some() {
                        self.publish_metrics();
                    }
                    self.enforcer.recheck();
                }
                Input::Runtime(event) => {
                    let (call, start) = (call_name(&event), Instant::now());
                    if let Event::Update { pod, .. } = &*event {
                        self.note_resize(pod.uid.as_str().into());
                    }
                    self.on_runtime(*event).await;
                    call.inspect(|call| self.metrics.time_reply(call, start.elapsed()));
                    self.measuring.note_change();
                    // Let the reply go out before the work that it does not depend on.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    async fn carry_out(&mut self, request: Request) -> anyhow::Result<String> {
        match request {
            Request::Status => self.status().await,
            Request::Takeover => self.take_over().await,
            Request::Handback { kubelet_config } => self.hand_back(kubelet_config.as_deref()).await,
            Request::Release => self.release(RELEASE_LIMIT).await,
        }
    }

    fn on_watch(&mut self, event: WatchEvent) {
        self.measuring.on_watch(&event);
        self.installation.on_watch(&event);
        self.waiting.on_watch(&event);
        let now = Instant::now();
        match event {
            WatchEvent::ListAsked => self.engine.pod_list_asked(),
            WatchEvent::Listed(pods) => {
                self.engine.pods_listed(pods.into_iter().map(|pod| (pod.spec, pod.finished)));
                self.sweep();
            }
            WatchEvent::Changed(pod) => {
                self.engine.pod_changed(pod.spec, pod.finished);
                if pod.finished {
                    self.sweep();
                }
            }
            WatchEvent::Deleted(uid) => {
                self.engine.pod_deleted(&uid);
                self.sweep();
            }
            WatchEvent::Broken => self.engine.watch_broke(now),
            WatchEvent::Resumed => self.engine.watch_resumed(),
        }
    }

    /// Takes in what the watch has sent, and waits for more while the engine `lacks` something, but at most `limit`.
    pub(super) async fn await_watch(&mut self, limit: Duration, lacks: impl Fn(&Engine<StateFile>) -> bool) {
        let deadline = tokio::time::Instant::now() + limit;
        while (lacks(&self.engine) || !self.watch.is_empty())
            && let Ok(Some(event)) = timeout_at(deadline, self.watch.recv()).await
        {
            self.on_watch(event);
        }
    }

    /// Places the containers that run without their place.
    pub(super) async fn catch_up(&mut self, patience: Duration) {
        let devices =
            if self.engine.awaits_devices() { Some(self.learn_devices(patience).await) } else { None };
        self.engine.tick(devices, Instant::now());
    }

    pub(super) fn follow_kubelet(&mut self) {
        let mode = self.kubelet.mode().filter(|_| !self.handover.is_released);
        if let Some(mode) = mode.filter(|&mode| mode != self.engine.mode()) {
            self.engine.set_mode(mode, Instant::now());
            self.measuring.note_change();
        }
    }

    pub(super) fn sweep(&mut self) {
        self.metrics.sweeps.inc();
        let mut survey = self.engine.begin_sweep(Instant::now());
        survey.look(|cgroup| occupancy(&self.hierarchy, cgroup));
        self.engine.finish_sweep(survey, Instant::now());
    }

    /// Waits until the cgroups read back as they should, and returns whether they all do.
    pub(super) async fn settle(&mut self, limit: Duration) -> bool {
        self.flush();
        let settled = self.enforcer.settle(limit).await;
        for cgroup in settled.direct {
            warn!("systemd did not set {cgroup} in time, so it was written directly");
        }
        for unmet in &settled.unmet {
            warn!("cannot set {}: {}", unmet.path, unmet.reason);
        }
        if settled.stalled {
            warn!("the kernel is holding up a cgroup change; going on without it");
        }
        settled.unmet.is_empty() && !settled.stalled
    }

    fn flush(&mut self) {
        if let Some(goals) = self.engine.take_goals() {
            self.enforcer.submit(goals);
        }
        self.report();
    }
}

/// However the daemon's task ends, no throttle outlasts it.
impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.engine.storage().allow(BACKGROUND_SAVE_LIMIT);
        self.lift_throttles(None);
    }
}

/// The name of an event that the runtime waits for an answer to.
fn call_name(event: &Event) -> Option<&'static str> {
    match event {
        Event::Synchronize { .. } => Some("synchronize"),
        Event::Create { .. } => Some("create"),
        Event::Start { .. } => Some("start"),
        Event::Update { .. } => Some("update"),
        Event::Stop { .. } => Some("stop"),
        _ => None,
    }
}

pub(super) fn occupancy(hierarchy: &Hierarchy, cgroup: &CgroupPath) -> Option<Occupancy> {
    let occupancy = hierarchy.occupancy(cgroup);
    occupancy.map_err(|error| warn!("{:#}; the pod keeps what it holds", anyhow::Error::new(error))).ok()
}
