//! The released API, which leaves the order of steps to its caller and blocks while it saves. New code uses
//! [`Controller`](crate::Controller).

#![doc(hidden)]

use std::error::Error;
use std::time::Instant;

use berth_managers::{
    Allocation, Allocator, CgroupPath, ContainerId, DeviceId, Ledger, Manifest, Occupancy, PodName, PodSpec,
    PodUid, Resident, SettingsByCgroup, Violation, describe,
};

use crate::node::Node;
pub use crate::planner::Survey;
use crate::state::{Durability, Plan};
use crate::{
    Change, Container, Created, Denied, DeviceAsk, Inventory, KubeletPlacements, Listed, Mode, Nesting,
    Notice, Sandbox, Saved, Successor, Throttle, Update,
};
pub use crate::{DeviceLookup as Learnt, Lookups as Facts, PodNotice as News};

pub trait Storage {
    fn save(&mut self, state: Vec<u8>) -> Result<(), SaveError>;
}

pub type SaveError = Box<dyn Error + Send + Sync>;

#[derive(Debug)]
pub struct Engine<S> {
    node: Node,
    storage: S,
}

#[rustfmt::skip]
impl<S: Storage> Engine<S> {
    pub fn new(allocator: Allocator, saved: Saved, storage: S, now: Instant) -> Self { Self { node: Node::new(allocator, saved, now), storage } }
    pub fn storage(&mut self) -> &mut S { &mut self.storage }
    pub fn set_nesting(&mut self, nesting: Nesting) { self.node.set_nesting(nesting) }

    pub fn mode(&self) -> Mode { self.node.state().mode() }
    pub fn ledger(&self) -> &Ledger { self.node.state().ledger() }
    pub fn throttles(&self) -> &[Throttle] { self.node.state().throttles() }
    pub fn allocator(&self) -> &Allocator { self.node.allocator() }
    pub fn allocations(&self) -> impl Iterator<Item = (&PodName, &Allocation)> { self.node.allocations() }
    pub fn running(&self) -> impl Iterator<Item = (&Sandbox, &Container)> { self.node.running() }
    pub fn audit(&self) -> Vec<Violation> { self.node.planner().audit() }
    pub fn residents(&self) -> Vec<Resident> { self.node.planner().residents() }
    pub fn knows_all_pods(&self) -> bool { self.node.knows_all_pods() }
    pub fn is_lifting(&self) -> bool { self.node.is_clearing() }
    pub fn awaits_devices(&self) -> bool { self.node.planner().awaits_devices() }
    pub fn may_have_devices(&self, pod: &Sandbox) -> bool { self.node.planner().may_have_devices(pod) }
    pub fn needs_devices(&self, pod: &Sandbox, container: &Container) -> bool { self.may_have_devices(pod) && !self.node.planner().is_decided(pod, container) }
    pub fn is_due_anew(&self, pod: &Sandbox, container: &Container) -> bool { self.node.planner().needs_grant(pod, container) && !self.node.planner().is_critical(pod) }
    pub fn awaits_manifest(&self, pod: &Sandbox, now: Instant) -> bool { self.node.planner().awaits_manifest(pod, now) }
    pub fn awaits_asker(&self, ask: &DeviceAsk, inventory: Option<&Inventory>, now: Instant) -> bool { self.node.planner().awaits_asker(ask, inventory, now) }
    pub fn begin_sweep(&self, now: Instant) -> Survey { self.node.planner().survey(now) }

    pub fn take_notices(&mut self) -> Vec<Notice> { self.node.take_notices() }
    pub fn take_missed(&mut self) -> u64 { self.node.take_missed() }
    pub fn take_updates(&mut self) -> Vec<Update> { self.node.take_updates() }
    pub fn take_goals(&mut self) -> Option<SettingsByCgroup> { self.node.take_cgroup_changes().map(|_| self.node.cgroups().clone()) }
    pub fn advise(&mut self, ask: &DeviceAsk, inventory: Option<&Inventory>) -> Vec<DeviceId> { self.node.advise(ask, inventory) }

    pub fn pod_list_asked(&mut self) { self.node.pod_list_asked() }
    pub fn pods_listed(&mut self, pods: impl IntoIterator<Item = (PodSpec, bool)>) { self.saving(|node| node.pods_listed(pods.into_iter().map(manifest).collect())) }
    pub fn pod_changed(&mut self, spec: PodSpec, finished: bool) { self.saving(|node| node.pod_changed(manifest((spec, finished)))) }
    pub fn pod_deleted(&mut self, uid: &PodUid) { self.node.pod_deleted(uid) }
    pub fn watch_broke(&mut self, now: Instant) { self.node.watch_broke(now) }
    pub fn watch_resumed(&mut self) { self.node.watch_resumed() }

    pub fn synchronize(&mut self, pods: Vec<Listed>, now: Instant) { self.moving(None, now, |node| node.synchronize(pods, now)) }
    pub fn disconnected(&mut self) { self.node.disconnected() }
    pub fn starting(&mut self, pod: &Sandbox, container: Container, now: Instant) -> bool { self.moving(None, now, |node| node.starting(pod, container, now)); self.node.planner().may_pin(pod) }
    pub fn started(&mut self, pod: &Sandbox, container: Container, _now: Instant) { self.node.started(pod, container) }
    pub fn updated(&mut self, id: &ContainerId, now: Instant) { self.moving(None, now, |node| node.resized(id, now)) }
    pub fn ended(&mut self, id: &ContainerId) { self.saving(|node| node.ended(id)) }
    pub fn sandbox_stopped(&mut self, pod: &Sandbox) { self.node.sandbox_stopped(pod) }
    pub fn forget_ended(&mut self, uid: &PodUid, occupancy: impl Fn(&CgroupPath) -> Option<Occupancy>) { self.node.commit(self.node.planner().find_ended(uid, occupancy)) }
    pub fn finish_sweep(&mut self, survey: Survey, now: Instant) { self.saving(|node| node.sweep(survey, now)); self.moving(None, now, |_| ()) }
    pub fn tick(&mut self, devices: Option<Learnt>, now: Instant) { self.moving(devices, now, |node| node.reconcile(now)) }
    pub fn reconfigure(&mut self, allocator: Allocator, now: Instant) { self.moving(None, now, |node| node.reconfigure(allocator, now)) }

    pub fn set_mode(&mut self, mode: Mode, now: Instant) { self.moving(None, now, |node| node.set_mode(mode, now)) }
    pub fn record(&mut self, placements: &KubeletPlacements) { self.saving(|node| node.commit(node.planner().record(placements))) }
    pub fn take_over(&mut self, placements: &KubeletPlacements, now: Instant) -> Result<(), Denied> { self.moving(None, now, |node| node.take_over(placements, now)); self.flush().map_err(Denied::Unsaved) }
    pub fn leave(&mut self, successor: Successor, now: Instant) -> Result<(), Denied> { self.node.leave(successor, now); self.flush().map_err(Denied::Unsaved) }
    pub fn parted(&mut self) { self.node.parted() }
    pub fn lifted(&mut self) { self.saving(Node::cleared) }
    pub fn begin_throttle(&mut self, throttle: Throttle) -> Result<(), Denied> { self.carry_out(Plan { durability: Durability::Required, ..self.node.state().with_throttle(throttle) }) }
    pub fn end_throttle(&mut self, cgroup: &CgroupPath) { self.saving(|node| node.commit(node.state().without_throttle(cgroup))) }
}

impl<S: Storage> Engine<S> {
    pub fn create(
        &mut self,
        pod: &Sandbox,
        container: Container,
        facts: &Facts,
        now: Instant,
    ) -> Result<Created, Denied> {
        self.node.begin_creation(pod, &container);
        let admitted =
            self.node.planner().admit(pod, &container, facts).and_then(|plan| self.carry_out(plan));
        self.node.finish_creation(pod, container, admitted, true, now)
    }

    pub fn update(
        &mut self,
        pod: &Sandbox,
        container: Container,
        change: &Change,
        facts: &Facts,
        now: Instant,
    ) -> Result<Vec<Update>, Denied> {
        let requests = self.node.begin_resize(pod, &container, change);
        let planned = self.node.planner().resize(pod, &container, &requests, facts);
        let planned = planned.and_then(|(plan, grant)| self.carry_out(plan).map(|()| (requests, grant)));
        self.node.finish_resize(pod, container, change, planned, now)
    }

    fn carry_out(&mut self, plan: Plan) -> Result<(), Denied> {
        if !plan.needs_disk() {
            self.saving(|node| node.commit(plan));
            return Ok(());
        }
        let saved = self.save(&plan);
        self.node.conclude(plan, saved)
    }

    /// Takes a step, and saves what it has changed.
    fn saving(&mut self, step: impl FnOnce(&mut Node)) {
        let before = self.node.state().version();
        step(&mut self.node);
        if self.node.state().version() != before {
            self.flush().unwrap_or_else(|why| self.node.tell_unsaved(&why));
        }
    }

    /// Takes a step, and makes and saves the moves that are then due.
    fn moving(&mut self, devices: Option<Learnt>, now: Instant, step: impl FnOnce(&mut Node)) {
        step(&mut self.node);
        if !self.node.are_moves_due() {
            return;
        }
        if let Some(plan) = self.node.plan_moves(&Facts { devices, ..Facts::default() }, now) {
            let saved = self.save(&plan).inspect_err(|why| self.node.tell_unmoved(&plan, why));
            // A failure is reported by the next line's attempt.
            let _ = self.node.conclude(plan, saved);
        }
        self.flush().unwrap_or_else(|why| self.node.tell_unsaved(&why));
    }

    fn flush(&mut self) -> Result<(), String> {
        let state = self.node.state();
        if state.is_saved(state.version()) { Ok(()) } else { self.save(&Plan::default()) }
    }

    fn save(&mut self, plan: &Plan) -> Result<(), String> {
        self.storage.save(self.node.state().encode(plan)).map_err(|error| describe(error.as_ref()))?;
        self.node.mark_saved(self.node.state().version());
        Ok(())
    }
}

fn manifest((spec, finished): (PodSpec, bool)) -> Manifest {
    let mut manifest = Manifest::new(spec);
    manifest.finished = finished;
    manifest
}
