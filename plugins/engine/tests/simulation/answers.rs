//! The promises that each reply to the runtime must keep.

use berth_engine::{Created, Denied, Nesting, News, Notice};
use berth_managers::{CgroupSettings, Qos};

use crate::kubelet::Pod;
use crate::place::Place;
use crate::promises::{Breach, Promise, ensure, grant};
use crate::world::World;

impl World {
    pub(crate) fn check_answer(&mut self, at: usize, index: usize, answer: &Result<Created, Denied>) {
        let pod = &self.pods[at];
        let outcome = match answer {
            Err(denied) => may_be_refused(pod, denied),
            Ok(created) => {
                let place = Place::given(&created.settings);
                let outcome = self.first_place(pod, index, &place);
                let is_placed = place.cpus.is_some() || place.mems.is_some();
                self.story.count("containers placed", is_placed);
                self.pods[at].is_admitted |= is_placed;
                outcome
            }
        };
        self.check(|_| outcome);
    }

    pub(crate) fn check_resize(&mut self, at: usize, run: usize, reply: &CgroupSettings) {
        let (before, after) = (self.pods[at].runs[run].place.cpus.clone(), Place::given(reply));
        let Some((before, cpus)) = before.zip(after.cpus.clone()) else { return };
        self.story.count("pinned containers grown", cpus.len() > before.len());
        self.story.count("pinned containers shrunk", cpus.len() < before.len());
        self.check(|world| {
            let stays = world.pods[at].runs[run].place.resize_to(cpus.clone());
            ensure!(stays, RunningWorkStaysPut, "the resize takes it from CPUs {before} to {cpus}");
            world.is_on_disk(&world.pods[at], world.pods[at].runs[run].index, &after)
        });
    }

    /// For just after a reply that can carry updates.
    pub(crate) fn stored_settings(&self) -> Result<(), Breach> {
        let Some(daemon) = self.connected().filter(|_| !self.lacks_pool()) else { return Ok(()) };
        for (_, run) in self.runs().filter(|(_, run)| run.place.is_read_back) {
            let (id, goal) = (&run.container.id, daemon.enforcer.goals.get(run.cgroup()));
            let mut lacking = goal.cloned().unwrap_or_default().beyond(&run.container.settings);
            // No cpuset is as good as all CPUs. On cgroup v1 the pool changes too often to be sent each time.
            let is_pool = self.host.nesting == Nesting::Subset && goal.is_some_and(|goal| !goal.no_quota);
            lacking.cpus.take_if(|cpus| {
                is_pool || (run.container.settings.cpus.is_none() && *cpus == self.host.cgroups.online)
            });
            ensure!(
                lacking == CgroupSettings::default(),
                RuntimeKnowsThePlace,
                "{id} is stored without {lacking:?}"
            );
        }
        Ok(())
    }

    /// What berth has only found, it keeps even if it cannot save it.
    pub(crate) fn note_unsaved_adoptions(&mut self) {
        if !self.notices.iter().any(|notice| matches!(notice, Notice::Unsaved(_))) {
            return;
        }
        for pod in &mut self.pods {
            let is_adoption = |notice: &Notice| matches!(notice, Notice::Pod(_, uid, News::Adopted(_)) if *uid == pod.spec.uid);
            if self.notices.iter().any(is_adoption) {
                (pod.is_unsaved, self.may_conflict) = (true, true);
                pod.forget_places();
            }
        }
    }

    fn first_place(&self, pod: &Pod, index: usize, place: &Place) -> Result<(), Breach> {
        let Some(cpus) = &place.cpus else {
            let is_reported =
                self.notices.iter().any(|notice| matches!(notice, Notice::Pod(_, _, News::Unpinned(..))));
            ensure!(
                is_reported || !self.is_due(pod, index),
                FromTheFirstInstruction,
                "it is silently unpinned"
            );
            return self.is_on_disk(pod, index, place);
        };
        let (asked, allocator) =
            (pod.spec.containers[index].cpu.0, self.connected().unwrap().engine.allocator());
        ensure!(
            cpus.len() as u64 * 1000 == asked,
            FromTheFirstInstruction,
            "it gets CPUs {cpus} for {asked}m"
        );
        let is_on_offer = cpus.is_subset(&(&self.host.cgroups.online - allocator.reserved_cpus()));
        ensure!(is_on_offer, OneOwner, "it gets CPUs {cpus}, of which some are offline or reserved");
        self.is_on_disk(pod, index, place)
    }

    fn is_on_disk(&self, pod: &Pod, index: usize, place: &Place) -> Result<(), Breach> {
        if place.is_in(None) || pod.is_unsaved {
            return Ok(());
        }
        for ledger in self.host.ledgers_after_power_cut() {
            let grant = grant(&ledger, pod, index);
            ensure!(place.is_in(grant), AnswersAreOnDisk, "a power cut now could leave it {grant:?}");
        }
        Ok(())
    }
}

fn may_be_refused(pod: &Pod, denied: &Denied) -> Result<(), Breach> {
    let is_exempt = pod.sandbox.is_static && matches!(denied, Denied::Unsaved(_));
    ensure!(pod.spec.qos == Qos::Guaranteed && !is_exempt, OrdinaryPodsStart, "{denied}");
    Ok(())
}
