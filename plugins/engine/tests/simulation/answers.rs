//! The promises that each reply to the runtime must keep.

use berth_engine::{Container, Created, Denied, Mode, Nesting, Notice, PodNotice, Update};
use berth_managers::{CgroupSettings, Ledger, Qos, Role};
use berth_topology::CpuSet;

use crate::calls::Gives;
use crate::classes::Form;
use crate::kubelet::Pod;
use crate::place::Place;
use crate::promises::{Breach, Promise, ensure, grant};
use crate::world::World;

impl World {
    /// Nothing is given out to a pod that pins nothing, or to a container whose grant is saved and still usable.
    pub(crate) fn gives(&self, at: usize, index: usize, container: &Container) -> Gives {
        let pod = &self.pods[at];
        let Some(view) = self.connected().filter(|_| pod.spec.qos == Qos::Guaranteed) else {
            return Gives::Nothing;
        };
        let (classes, held) = (pod.classes(view), grant(view.ledger(), pod, index));
        let (allocators, allocator) = (view.allocator().for_pod(&classes), view.allocator());
        // The call may bring a reload or a change of mode, and with that other grants.
        if self.managing().is_none() || !self.knows_settings() {
            return Gives::Perhaps;
        }
        let is_ordinary = held.is_none()
            && !pod.was_resized
            && !pod.spec.containers.iter().any(|spec| allocators.pins(spec));
        // A pod that was deleted by force may be swept, and one that was placed without its manifest admitted whole.
        let is_whole = (pod.sandbox.is_static || self.api.has(&pod.spec.uid))
            && pod.spec.containers.iter().enumerate().all(|(other, spec)| {
                let is_done = spec.role == Role::Init && other < index;
                is_done
                    || grant(view.ledger(), pod, other)
                        .map_or(!pod.was_resized && !allocators.pins(spec), |held| allocator.may_keep(held))
            });
        let is_usable = is_whole
            && held.is_some_and(|held| allocators.of(&container.name).has_size_of(held, &container.figures));
        let is_saved = || {
            // A sibling's new size may have reached the disk in a write that berth has given up on.
            let is_in_doubt =
                pod.was_resized && (self.process.jobs.saving().is_some() || self.process.has_save_failed);
            !is_in_doubt
                && !pod.is_being_adopted
                && !pod.is_unsaved
                && self.ledgers_after_power_cut().all(|saved| grant(&saved, pod, index) == held)
        };
        if is_ordinary || (is_usable && is_saved()) { Gives::Nothing } else { Gives::Perhaps }
    }

    /// With what berth `held` before the call.
    pub(crate) fn check_answer(
        &mut self,
        at: usize,
        index: usize,
        answer: &Result<Created, Denied>,
        held: &Ledger,
    ) {
        let pod = &self.pods[at];
        let outcome = match answer {
            _ if self.managing().is_none() => self.changes_nothing(*answer == Ok(Created::default())),
            Err(denied) => may_be_refused(pod, denied),
            Ok(created) => {
                let form = pod.form(&pod.spec.containers[index].name);
                let place = Place::given(&created.settings, form);
                let outcome = match form {
                    Form::Forbidden => is_refused_its_class(pod),
                    Form::WithPool if created.settings.no_quota => self.is_on_disk(pod, index, &place),
                    _ => self.first_place(pod, index, &place, held),
                };
                let is_placed = place.cpus.is_some() || place.mems.is_some();
                self.story.count("containers placed", is_placed);
                self.pods[at].is_admitted |= is_placed;
                outcome
            }
        };
        self.check(|_| outcome);
    }

    pub(crate) fn check_resize(&mut self, at: usize, run: usize, reply: &CgroupSettings, held: &CpuSet) {
        let form = self.pods[at].form(&self.pods[at].runs[run].container.name);
        let (before, after) = (self.pods[at].runs[run].place.cpus.clone(), Place::given(reply, form));
        let Some((before, cpus)) = before.zip(after.cpus.clone()) else { return };
        self.story.count("pinned containers grown", cpus.len() > before.len());
        self.story.count("pinned containers shrunk", cpus.len() < before.len());
        self.check(|world| {
            // Its cgroup may have followed a late or failed resize.
            let stays = world.pods[at].runs[run].place.resize_to(cpus.clone())
                || (cpus.intersects(held) && *held != before)
                // A core that it held in part is now whole, and it runs on the first thread.
                || (world.may_conflict && world.with_idle_siblings(form, &cpus).intersects(&before));
            ensure!(stays, RunningWorkStaysPut, "the resize takes it from CPUs {before} to {cpus}");
            world.is_on_disk(&world.pods[at], world.pods[at].runs[run].index, &after)
        });
    }

    pub(crate) fn may_update(&self, updates: &[Update]) -> Result<(), Breach> {
        self.changes_nothing(updates.is_empty())
    }

    /// For just after a reply that can carry updates.
    pub(crate) fn stored_settings(&self) -> Result<(), Breach> {
        if self.managing().is_none() || self.lacks_pool() || !self.knows_machine() {
            return Ok(());
        }
        for (pod, run) in self.runs().filter(|(_, run)| run.place.is_read_back) {
            let (id, desired) = (&run.container.id, self.process.enforcer.desired.get(run.cgroup()));
            let mut lacking = desired.cloned().unwrap_or_default().beyond(&run.container.settings);
            // No cpuset is as good as all CPUs. On cgroup v1 the pool changes too often to be sent each time.
            let is_pool = self.node.nesting == Nesting::Subset
                && (desired.is_some_and(|desired| !desired.no_quota)
                    || pod.form(&run.container.name) == Form::WithPool);
            lacking.cpus.take_if(|cpus| {
                is_pool || (run.container.settings.cpus.is_none() && *cpus == self.node.cgroups.online)
            });
            ensure!(
                lacking == CgroupSettings::default(),
                RuntimeKnowsThePlace,
                "{id} is stored without {lacking:?}"
            );
        }
        Ok(())
    }

    fn changes_nothing(&self, is_empty: bool) -> Result<(), Breach> {
        let is_observer = self.view().is_some_and(|view| view.mode() == Mode::Observe);
        ensure!(is_empty || !is_observer, OneManager, "an observer's reply changes or refuses something");
        Ok(())
    }

    fn first_place(&self, pod: &Pod, index: usize, place: &Place, held: &Ledger) -> Result<(), Breach> {
        let Some(cpus) = &place.cpus else {
            let is_reported = self
                .notices
                .iter()
                .any(|notice| matches!(notice, Notice::Pod(_, _, PodNotice::Unpinned(..))));
            ensure!(
                is_reported || !self.is_due(pod, index),
                FromTheFirstInstruction,
                "it is silently unpinned"
            );
            return self.is_on_disk(pod, index, place);
        };
        let (asked, allocator) = (pod.spec.containers[index].cpu.0, self.connected().unwrap().allocator());
        let count = self.held_count(pod, index, cpus);
        ensure!(count as u64 * 1000 == asked, FromTheFirstInstruction, "it gets CPUs {cpus} for {asked}m");
        // While the machine is being read again, a restart and a critical pod go by what berth knows of it.
        let may_not_wait =
            pod.sandbox.is_static || pod.spec.node_critical || place.is_in(grant(held, pod, index));
        let online = if may_not_wait && !self.knows_machine() {
            allocator.machine().cpus()
        } else {
            &self.node.cgroups.online
        };
        let is_on_offer = cpus.is_subset(&(online - allocator.reserved_cpus()));
        ensure!(is_on_offer, OneOwner, "it gets CPUs {cpus}, of which some are offline or reserved");
        self.is_on_disk(pod, index, place)
    }

    fn is_on_disk(&self, pod: &Pod, index: usize, place: &Place) -> Result<(), Breach> {
        if place.is_in(None) || pod.is_unsaved {
            return Ok(());
        }
        for ledger in self.ledgers_after_power_cut() {
            let grant = grant(&ledger, pod, index);
            ensure!(place.is_in(grant), AnswersAreOnDisk, "a power cut now could leave it {grant:?}");
        }
        Ok(())
    }
}

fn is_refused_its_class(pod: &Pod) -> Result<(), Breach> {
    Err(Breach {
        promise: Promise::ClassesAreKept,
        how: format!("{} starts with a forbidden class", pod.spec.uid),
    })
}

fn may_be_refused(pod: &Pod, denied: &Denied) -> Result<(), Breach> {
    let is_exempt = pod.sandbox.is_static && matches!(denied, Denied::Unsaved(_) | Denied::DevicesUnknown(_));
    ensure!(pod.spec.qos == Qos::Guaranteed && !is_exempt, OrdinaryPodsStart, "{denied}");
    Ok(())
}
