//! The dispatcher's answers to the container runtime.

use std::time::{Duration, Instant};

use berth_engine::{Change, Container, Facts, Mode, Sandbox};
use berth_managers::Qos;
use berth_nri::{Created, Event, Reply, Update};
use tokio::time::timeout;
use tracing::{info, warn};

use super::dispatch::{Dispatcher, MAX_PATIENCE, occupancy};
use super::translate;

/// The kubelet may set the pod's quota a moment after it has resized the containers.
const RESIZE_AFTERMATH: Duration = Duration::from_millis(500);

/// A request may have waited unread for as long as a save can take, and the answer needs a moment too.
const MARGIN: Duration = Duration::from_millis(600);

impl Dispatcher {
    /// A reply that is dropped here lets the runtime go on with nothing changed.
    pub(super) async fn on_runtime(&mut self, event: Event) {
        let now = Instant::now();
        match event {
            Event::Synchronize { runtime, pods, containers, reply } => {
                self.engine.storage().allow(reply.time_left() / 4);
                self.engine.synchronize(translate::listing(&pods, &containers), now);
                self.sweep();
                self.catch_up(patience(&reply)).await;
                self.settle_for(&reply).await;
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
                    self.settle_for(&reply).await;
                }
                reply.send(());
            }
            Event::Started { pod, container } => {
                if let Some(sandbox) = translate::sandbox(&pod) {
                    self.engine.started(&sandbox, translate::container(&container), now);
                }
            }
            Event::Update { pod, container, requested, reply } => {
                let change = Change {
                    figures: translate::figures(&requested),
                    settings: translate::settings(&requested),
                };
                if let Some(sandbox) = translate::sandbox(&pod) {
                    self.update(&sandbox, translate::container(&container), &change, reply).await;
                }
            }
            Event::Updated { container, .. } => {
                self.engine.updated(&container.id.as_str().into(), now);
                self.upkeep.reset_after(RESIZE_AFTERMATH);
            }
            Event::Stop { container, reply, .. } => {
                self.engine.ended(&container.id.as_str().into());
                self.sweep();
                let updates = self.updates();
                self.settle_before(&updates, &reply).await;
                reply.send(updates);
            }
            Event::Remove { container, .. } => self.engine.ended(&container.id.as_str().into()),
            Event::PodStopped(pod) | Event::PodRemoved(pod) => {
                if let Some(sandbox) = translate::sandbox(&pod) {
                    self.engine.sandbox_stopped(&sandbox);
                    self.sweep();
                }
            }
            Event::PodStarted(_) => {}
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
            if !self.keep_up_with_machine(patience(&reply)).await
                && self.engine.is_due_anew(sandbox, &container)
            {
                return reply.refuse(
                    "berth: the machine or the settings are changing; the kubelet will try again".to_owned(),
                );
            }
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
            Ok(created) => {
                let updates = self.outgoing(&created.updates);
                self.settle_before(&updates, &reply).await;
                reply.send(Created { adjust: translate::adjustment(&created.settings), updates });
            }
            Err(denied) => reply.refuse(format!("berth: {denied}")),
        }
    }

    async fn update(
        &mut self,
        sandbox: &Sandbox,
        container: Container,
        change: &Change,
        reply: Reply<Vec<Update>>,
    ) {
        // Only the kubelet's static policy changes a cpuset.
        if change.settings.cpus.is_some() && self.engine.mode() == Mode::Enforce {
            self.kubelet.ask_now(patience(&reply)).await;
            self.follow_kubelet();
        }
        let mut facts = Facts::default();
        let may_resize = sandbox.qos == Qos::Guaranteed && self.engine.mode() == Mode::Enforce;
        if may_resize {
            self.keep_up_with_machine(patience(&reply)).await;
            if self.engine.may_have_devices(sandbox) {
                facts.devices = Some(self.learn_devices(patience(&reply)).await);
            }
            self.engine.storage().allow(reply.time_left() / 4);
            self.sweep();
        }
        let id = container.id.clone();
        let outcome = self.engine.update(sandbox, container, change, &facts, Instant::now());
        if may_resize {
            // The kubelet has put the pod's quota back, and neighbours must be off any new CPUs before the answer.
            self.enforcer.recheck();
            self.settle_for(&reply).await;
        }
        match outcome {
            Ok(updates) => {
                // The container's own rides on the kubelet's call, and costs nothing more.
                self.metrics.updates.inc_by(updates.iter().filter(|update| update.id != id).count() as u64);
                let updates = translate::updates(&updates);
                self.settle_before(&updates, &reply).await;
                reply.send(updates);
            }
            Err(denied) => reply.refuse(format!("berth: {denied}")),
        }
    }

    /// Takes in a change of the hardware that the timer has yet to find, and returns whether that was in time.
    async fn keep_up_with_machine(&mut self, limit: Duration) -> bool {
        if !self.sources.is_outdated() {
            return true;
        }
        self.sources.loaded_within(limit).await.map(|loaded| self.reload(loaded)).is_some()
    }

    /// A container that is moved outside its pod's cpuset gets all of that, with its siblings' CPUs.
    async fn settle_before<T>(&mut self, updates: &[Update], reply: &Reply<T>) {
        if !updates.is_empty() {
            self.settle_for(reply).await;
        }
    }

    /// Waits for the cgroups as long as `reply` can wait.
    async fn settle_for<T>(&mut self, reply: &Reply<T>) {
        let spare = reply.time_left().saturating_sub(MARGIN);
        if timeout(spare, self.settle(patience(reply) * 2)).await.is_err() {
            warn!("the cgroups are not set yet, and the runtime can wait no longer");
        }
    }

    /// Updates that a reply is about to carry.
    fn outgoing(&self, updates: &[berth_engine::Update]) -> Vec<Update> {
        self.metrics.updates.inc_by(updates.len() as u64);
        translate::updates(updates)
    }

    fn updates(&mut self) -> Vec<Update> {
        let updates = self.engine.take_updates();
        self.outgoing(&updates)
    }
}

/// How long one step of a handler may wait. The runtime drops a plugin that is late, and every container on the
/// node waits meanwhile.
fn patience<T>(reply: &Reply<T>) -> Duration {
    (reply.time_left() / 8).min(MAX_PATIENCE)
}
