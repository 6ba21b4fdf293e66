//! The one task that owns the engine. It takes events from every edge, one at a time, and carries out the effects.

use std::time::{Duration, Instant};

use anyhow::Context;
use berth_cgroup::{Enforcer, Hierarchy};
use berth_cluster::WatchEvent;
use berth_device::{PlacementsAsk, PodResources};
use berth_engine::{Container, Engine, Facts, Mode, Sandbox};
use berth_managers::{CgroupPath, Occupancy, Qos};
use berth_nri::{Created, Event, Reply};
use tokio::sync::mpsc::Receiver;
use tokio::time::{MissedTickBehavior, interval, timeout_at};
use tracing::{info, warn};

use super::cpi::{Measuring, ThrottleAsk};
use super::devices::Inquiry;
use super::health::Health;
use super::hugepages::Hugepages;
use super::kubelet::Kubelet;
use super::storage::StateFile;
use super::translate;

/// How often to sweep and to look for drift, in case an event was lost or someone else wrote a cgroup.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// How long saving may take while no call is being answered. One that arrives meanwhile has to wait as long.
const BACKGROUND_SAVE_LIMIT: Duration = Duration::from_millis(500);

/// The longest that one step waits for another party.
const MAX_PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Dispatcher {
    pub(super) engine: Engine<StateFile>,
    pub(super) hierarchy: Hierarchy,
    pub(super) enforcer: Enforcer,
    pub(super) hugepages: Hugepages,
    pub(super) kubelet: Kubelet,
    pub(super) pod_resources: PodResources,
    pub(super) measuring: Measuring,
    pub(super) health: Health,
    pub(super) watch: Receiver<WatchEvent>,
}

/// The queues that only the main loop reads.
pub(super) struct Inboxes {
    pub(super) runtime: Receiver<Event>,
    pub(super) inquiries: Receiver<Inquiry>,
    pub(super) placements: Receiver<PlacementsAsk>,
    pub(super) throttles: Receiver<ThrottleAsk>,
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
        let mut upkeep = interval(UPKEEP_INTERVAL);
        upkeep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.flush();
            let input = tokio::select! {
                // The watch goes first, so that a list is dated before any creation that came after it was asked for.
                biased;
                Some(event) = self.watch.recv() => Input::Watch(event),
                () = self.kubelet.answered() => Input::Kubelet,
                _ = upkeep.tick() => Input::Upkeep,
                event = inboxes.runtime.recv() => Input::Runtime(Box::new(event.context("the NRI task has ended")?)),
                Some(inquiry) = inboxes.inquiries.recv() => Input::Inquiry(inquiry),
                Some(ask) = inboxes.placements.recv() => Input::Placements(ask),
                Some(ask) = inboxes.throttles.recv() => Input::Throttle(ask),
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
                Input::Publish => self.measuring.publish(&self.engine),
                Input::Upkeep => {
                    self.lift_throttles(Some(Instant::now()));
                    self.sweep();
                    self.catch_up(MAX_PATIENCE).await;
                    self.enforcer.recheck();
                }
                Input::Runtime(event) => {
                    self.on_runtime(*event).await;
                    self.measuring.note_change();
                    // Let the reply go out before the work that it does not depend on.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    fn on_watch(&mut self, event: WatchEvent) {
        self.measuring.on_watch(&event);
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

    /// A reply that is dropped here lets the runtime go on with nothing changed.
    async fn on_runtime(&mut self, event: Event) {
        let now = Instant::now();
        match event {
            Event::Synchronize { runtime, pods, containers, reply } => {
                self.engine.storage().allow(reply.time_left() / 4);
                self.engine.synchronize(translate::listing(&pods, &containers), now);
                self.sweep();
                self.catch_up(patience(&reply)).await;
                self.settle(patience(&reply) * 2).await;
                reply.send(self.updates());
                self.health.set_synchronized(true);
                info!(
                    "synchronized with {:?} {:?}: {} containers",
                    runtime.name,
                    runtime.version,
                    containers.len()
                );
            }
            Event::Create { pod, container, reply } => {
                if let Some(sandbox) = translate::sandbox(&pod) {
                    self.create(&sandbox, translate::container(&container), reply).await;
                }
            }
            Event::Start { pod, container, reply } => {
                let container = translate::container(&container);
                if translate::sandbox(&pod)
                    .is_some_and(|sandbox| self.engine.starting(&sandbox, container, now))
                {
                    self.settle(patience(&reply) * 2).await;
                }
                reply.send(());
            }
            Event::Started { pod, container } => {
                if let Some(sandbox) = translate::sandbox(&pod) {
                    self.engine.started(&sandbox, translate::container(&container), now);
                }
            }
            Event::Update { container, requested, reply, .. } => {
                let (figures, settings) = (translate::figures(&requested), translate::settings(&requested));
                match self.engine.update(&container.id.as_str().into(), figures, &settings) {
                    Ok(updates) => reply.send(translate::updates(&updates)),
                    Err(denied) => reply.refuse(format!("berth: {denied}")),
                }
            }
            Event::Stop { container, reply, .. } => {
                self.engine.ended(&container.id.as_str().into());
                self.sweep();
                reply.send(self.updates());
            }
            Event::Remove { container, .. } => self.engine.ended(&container.id.as_str().into()),
            Event::PodStopped(pod) | Event::PodRemoved(pod) => {
                if let Some(sandbox) = translate::sandbox(&pod) {
                    self.engine.sandbox_stopped(&sandbox);
                    self.sweep();
                }
            }
            Event::PodStarted(_) | Event::Updated { .. } => {}
            Event::Disconnected => {
                self.engine.disconnected();
                self.health.set_synchronized(false);
            }
        }
    }

    async fn create(&mut self, sandbox: &Sandbox, container: Container, reply: Reply<Created>) {
        // The kubelet's static CPU policy gives every container a cpuset, and its `none` gives none.
        if container.settings.cpus.is_some() == (self.engine.mode() == Mode::Enforce) {
            self.kubelet.ask_now(patience(&reply)).await;
            self.follow_kubelet();
        }
        let mut facts = Facts::default();
        if sandbox.qos == Qos::Guaranteed {
            self.await_watch(patience(&reply), |engine| engine.awaits_manifest(sandbox, Instant::now()))
                .await;
            if self.engine.needs_devices(sandbox, &container) {
                facts.devices = Some(self.learn_devices(patience(&reply) * 2).await);
            }
            self.engine.storage().allow(reply.time_left() / 2);
            // What has ended must be free before anyone is placed or refused.
            self.engine.forget_ended(&sandbox.uid, |cgroup| occupancy(&self.hierarchy, cgroup));
            self.sweep();
            facts.free_hugepages = self.hugepages.free();
        }
        match self.engine.create(sandbox, container, &facts, Instant::now()) {
            Ok(created) => reply.send(Created {
                adjust: translate::adjustment(&created.settings),
                updates: translate::updates(&created.updates),
            }),
            Err(denied) => reply.refuse(format!("berth: {denied}")),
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
    async fn catch_up(&mut self, patience: Duration) {
        let devices =
            if self.engine.awaits_devices() { Some(self.learn_devices(patience).await) } else { None };
        self.engine.tick(devices, Instant::now());
    }

    fn follow_kubelet(&mut self) {
        if let Some(mode) = self.kubelet.mode().filter(|&mode| mode != self.engine.mode()) {
            self.engine.set_mode(mode, Instant::now());
            self.measuring.note_change();
        }
    }

    fn sweep(&mut self) {
        let mut survey = self.engine.begin_sweep(Instant::now());
        survey.look(|cgroup| occupancy(&self.hierarchy, cgroup));
        self.engine.finish_sweep(survey, Instant::now());
    }

    /// Waits until the cgroups read back as they should.
    async fn settle(&mut self, limit: Duration) {
        self.flush();
        let settled = self.enforcer.settle(limit).await;
        for cgroup in settled.direct {
            warn!("systemd did not set {cgroup} in time, so it was written directly");
        }
        for unmet in settled.unmet {
            warn!("cannot set {}: {}", unmet.path, unmet.reason);
        }
        if settled.stalled {
            warn!("the kernel is holding up a cgroup change; going on without it");
        }
    }

    fn updates(&mut self) -> Vec<berth_nri::Update> {
        translate::updates(&self.engine.take_updates())
    }

    fn flush(&mut self) {
        if let Some(goals) = self.engine.take_goals() {
            self.enforcer.submit(goals);
        }
        for notice in self.engine.take_notices() {
            if notice.is_warning() { warn!("{notice}") } else { info!("{notice}") }
        }
    }
}

/// However the daemon's task ends, no throttle outlasts it.
impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.engine.storage().allow(BACKGROUND_SAVE_LIMIT);
        self.lift_throttles(None);
    }
}

fn occupancy(hierarchy: &Hierarchy, cgroup: &CgroupPath) -> Option<Occupancy> {
    let occupancy = hierarchy.occupancy(cgroup);
    occupancy.map_err(|error| warn!("{:#}; the pod keeps what it holds", anyhow::Error::new(error))).ok()
}

/// How long one step of a handler may wait. The runtime drops a plugin that is late, and every container on the
/// node waits meanwhile.
fn patience<T>(reply: &Reply<T>) -> Duration {
    (reply.time_left() / 8).min(MAX_PATIENCE)
}
