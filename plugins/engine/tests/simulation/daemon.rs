//! The real engine and store, driven as the binary's dispatcher drives them.

use std::time::{Duration, Instant};

use berth_checkpoint::{Loaded, Store};
use berth_engine::{
    Change, Container, Created, Denied, Engine, FORMAT_VERSION, Facts, Listed, Mode, Nesting, Sandbox,
    SaveError, Saved, Storage, Update,
};
use berth_managers::{Allocator, ContainerId, DeviceListing, Ledger, Policy, Qos};
use berth_topology::Machine;

use crate::api::WatchEvent;
use crate::cgroups::{Cgroups, Enforcer};
use crate::disk::Disk;
use crate::scenario;

pub(crate) struct Daemon {
    pub(crate) engine: Engine<StateFile>,
    pub(crate) enforcer: Enforcer,
    /// The runtime has sent its list, and has not dropped the daemon since.
    pub(crate) is_connected: bool,
    /// How much earlier than they are the engine is told that creations happen.
    backdating: Duration,
}

/// What the daemon finds on its node.
pub(crate) struct Host {
    pub(crate) now: Instant,
    /// With all its CPUs, online or not.
    pub(crate) hardware: Machine,
    pub(crate) nesting: Nesting,
    pub(crate) policy: Policy,
    pub(crate) cgroups: Cgroups,
    pub(crate) disk: Disk,
    /// The kubelet's pods, none of which has a device.
    pub(crate) listing: DeviceListing,
}

pub(crate) struct StateFile(Store<Disk>);

impl Storage for StateFile {
    fn save(&mut self, state: Vec<u8>) -> Result<(), SaveError> {
        Ok(self.0.save(FORMAT_VERSION, &state)?)
    }
}

impl Host {
    /// An engine on what `disk` holds, and why that was of no use, if so.
    pub(crate) fn load(&self, disk: Disk) -> Result<(Engine<StateFile>, Option<String>), SaveError> {
        let mut store = Store::new(disk);
        let (saved, damage) = match store.load(FORMAT_VERSION)? {
            Loaded::Missing => (Saved::default(), None),
            Loaded::Damaged { reason, .. } => (Saved::default(), Some(reason.to_string())),
            Loaded::Found { state, .. } => (Saved::decode(&state).unwrap(), None),
        };
        Ok((Engine::new(self.allocator(), saved, StateFile(store), self.now), damage))
    }

    /// Every ledger that a daemon could find after a power cut now.
    pub(crate) fn ledgers_after_power_cut(&self) -> impl Iterator<Item = Ledger> {
        self.disk.remains().into_iter().map(|disk| self.load(disk).unwrap().0.ledger().clone())
    }

    pub(crate) fn allocator(&self) -> Allocator {
        let machine = scenario::narrowed(&self.hardware, &self.cgroups.online);
        Allocator::adapted(machine, &self.policy).unwrap().0
    }
}

impl Daemon {
    pub(crate) fn new(mut engine: Engine<StateFile>, backdating: Duration, host: &Host) -> Self {
        engine.set_nesting(host.nesting);
        engine.set_mode(Mode::Enforce, host.now);
        Self { engine, enforcer: Enforcer::default(), is_connected: false, backdating }
    }

    pub(crate) fn on_watch(&mut self, event: WatchEvent, host: &Host) {
        match event {
            WatchEvent::ListAsked => self.engine.pod_list_asked(),
            WatchEvent::Listed(pods) => {
                self.engine.pods_listed(pods);
                self.sweep(host);
                self.catch_up(host);
            }
            WatchEvent::Changed(spec, finished) => {
                self.engine.pod_changed(spec, finished);
                if finished {
                    self.sweep(host);
                }
            }
            WatchEvent::Deleted(uid) => {
                self.engine.pod_deleted(&uid);
                self.sweep(host);
            }
            WatchEvent::Broken => self.engine.watch_broke(host.now),
            WatchEvent::Resumed => self.engine.watch_resumed(),
        }
    }

    pub(crate) fn upkeep(&mut self, host: &Host) {
        self.sweep(host);
        self.catch_up(host);
        self.enforcer.recheck();
    }

    pub(crate) fn synchronize(&mut self, pods: Vec<Listed>, host: &mut Host) -> Vec<Update> {
        self.is_connected = true;
        self.engine.synchronize(pods, host.now);
        self.sweep(host);
        self.catch_up(host);
        self.settle(host);
        self.engine.take_updates()
    }

    pub(crate) fn disconnected(&mut self) {
        self.is_connected = false;
        self.engine.disconnected();
    }

    pub(crate) fn create(
        &mut self,
        sandbox: &Sandbox,
        container: Container,
        host: &mut Host,
    ) -> Result<Created, Denied> {
        let mut facts = Facts::default();
        if sandbox.qos == Qos::Guaranteed {
            facts.devices = self.engine.needs_devices(sandbox, &container).then(|| Ok(host.listing.clone()));
            self.engine.forget_ended(&sandbox.uid, |cgroup| Some(host.cgroups.occupancy(cgroup)));
            self.sweep(host);
        }
        let created = self.engine.create(sandbox, container, &facts, host.now - self.backdating)?;
        self.settle_before(&created.updates, host);
        Ok(created)
    }

    pub(crate) fn start(&mut self, sandbox: &Sandbox, container: Container, host: &mut Host) {
        if self.engine.starting(sandbox, container, host.now) {
            self.settle(host);
        }
    }

    pub(crate) fn update(
        &mut self,
        sandbox: &Sandbox,
        container: Container,
        change: &Change,
        host: &mut Host,
    ) -> Result<Vec<Update>, Denied> {
        let may_resize = sandbox.qos == Qos::Guaranteed;
        let mut facts = Facts::default();
        if may_resize {
            facts.devices = self.engine.may_have_devices(sandbox).then(|| Ok(host.listing.clone()));
            self.sweep(host);
        }
        let outcome = self.engine.update(sandbox, container, change, &facts, host.now);
        if may_resize {
            self.enforcer.recheck();
            self.settle(host);
        }
        outcome.inspect(|updates| self.settle_before(updates, host))
    }

    pub(crate) fn stop(&mut self, id: &ContainerId, host: &mut Host) -> Vec<Update> {
        self.engine.ended(id);
        self.sweep(host);
        let updates = self.engine.take_updates();
        self.settle_before(&updates, host);
        updates
    }

    pub(crate) fn pod_stopped(&mut self, sandbox: &Sandbox, host: &Host) {
        self.engine.sandbox_stopped(sandbox);
        self.sweep(host);
    }

    pub(crate) fn flush(&mut self) {
        if let Some(goals) = self.engine.take_goals() {
            self.enforcer.submit(goals);
        }
    }

    pub(crate) fn settle(&mut self, host: &mut Host) {
        self.flush();
        if host.disk.state().crash.is_none() {
            self.enforcer.settle(&mut host.cgroups);
        }
    }

    fn settle_before(&mut self, updates: &[Update], host: &mut Host) {
        if !updates.is_empty() {
            self.settle(host);
        }
    }

    fn sweep(&mut self, host: &Host) {
        let mut survey = self.engine.begin_sweep(host.now);
        survey.look(|cgroup| Some(host.cgroups.occupancy(cgroup)));
        self.engine.finish_sweep(survey, host.now);
    }

    fn catch_up(&mut self, host: &Host) {
        let devices = self.engine.awaits_devices().then(|| Ok(host.listing.clone()));
        self.engine.tick(devices, host.now);
    }
}
