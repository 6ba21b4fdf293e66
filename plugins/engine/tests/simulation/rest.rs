//! What must hold once the faults have ended and all that was under way has arrived.

use berth_engine::{Mode, NodeView};
use berth_managers::{ContainerName, ContainerSpec, Ledger, PodUid, Request, Role};
use berth_topology::{CpuSet, NodeSet};

use crate::cgroups::{OWN_CGROUP, QOS_CGROUPS};
use crate::classes::Form;
use crate::kubelet::Pod;
use crate::promises::{Breach, Promise, ensure, grant};
use crate::runtime::Run;
use crate::world::World;

impl World {
    pub(crate) fn check_rest(&self) -> Result<(), Breach> {
        let view = self.connected().unwrap();
        let mode = if self.node.kubelet.has_the_node() { Mode::Observe } else { Mode::Enforce };
        ensure!(view.mode() == mode, OneManager, "berth's mode is not {mode:?}");
        let is_saved = self.ledgers_after_power_cut().all(|saved| places(&saved).eq(places(view.ledger())));
        ensure!(is_saved, Convergence, "the state file is behind");
        if mode == Mode::Observe {
            return self.has_left().and_then(|()| self.has_the_record(view));
        }
        self.runs().try_for_each(|(pod, run)| self.has_its_due(view, pod, run))?;
        self.lists_only_the_unpinned(view)?;
        self.nothing_leaks(view)
    }

    fn has_the_record(&self, view: NodeView<'_>) -> Result<(), Breach> {
        ensure!(view.is_ledger_current(), Convergence, "the observer has not read the kubelet's files");
        for (pod, run) in self.runs().filter(|(_, run)| run.place.is_fixed() && run.place.cpus.is_some()) {
            let (id, held) = (&run.container.id, grant(view.ledger(), pod, run.index));
            // A handback may give an init container a sidecar's CPUs, and a ledger has one owner for each.
            let is_recorded_instead = |other: &Run| {
                let both = run.place.cpus.as_ref().zip(other.place.cpus.as_ref());
                (run.role, other.role) == (Role::Init, Role::Sidecar)
                    && both.is_some_and(|(own, others)| own.intersects(others))
                    && other.place.is_in(grant(view.ledger(), pod, other.index))
            };
            let is_recorded = run.place.is_in(held) || pod.runs.iter().any(is_recorded_instead);
            ensure!(is_recorded, Convergence, "the observer has {id} on {held:?}");
        }
        Ok(())
    }

    fn lists_only_the_unpinned(&self, view: NodeView<'_>) -> Result<(), Breach> {
        for unplaced in view.unplaced().filter(|unplaced| !unplaced.is_refused) {
            let is_it = |(pod, run): &(&Pod, &Run)| {
                pod.spec.name == *unplaced.pod && run.container.name == *unplaced.container
            };
            // A creation that has failed silently is reckoned with until its sandbox stops.
            let Some((pod, run)) = self.runs().find(is_it) else { continue };
            let lacks_place = pod.allocator(view, &run.container.name).pins_requests(&run.container.figures)
                && grant(view.ledger(), pod, run.index)
                    .is_none_or(|held| held.cpus.is_empty() && run.role == Role::Init);
            ensure!(lacks_place, UnpinnedIsTold, "{} is still listed as {unplaced:?}", run.container.id);
        }
        Ok(())
    }

    fn has_its_due(&self, view: NodeView<'_>, pod: &Pod, run: &Run) -> Result<(), Breach> {
        let (allocator, ledger, cgroups) =
            (pod.allocator(view, &run.container.name), view.ledger(), &self.node.cgroups);
        let (id, cpus) = (&run.container.id, cgroups.effective_cpus(run.cgroup()));
        let Some(held) = grant(ledger, pod, run.index)
            .map(|grant| &grant.cpus)
            .filter(|held| held.intersects(&cgroups.online))
        else {
            let pool = allocator.shared_pool(ledger);
            ensure!(
                cpus == pool || (run.place.may_be_narrow && cpus.is_subset(&pool)) || self.lacks_pool(),
                Convergence,
                "{id} runs on CPUs {cpus}, and the pool is {pool}"
            );
            ensure!(
                !self.could_be_placed(pod, run),
                Convergence,
                "{id} is still unpinned, though there is room"
            );
            return Ok(());
        };
        let due = self.cpuset_of(
            pod.form(&run.container.name),
            &(held & &cgroups.online),
            &allocator.shared_pool(ledger),
        );
        ensure!(cpus == due, Convergence, "{id} holds CPUs {held}, and runs on {cpus}");
        let (cpu, memory) = (run.container.figures.cpu, run.container.figures.memory.clone());
        let spec = ContainerSpec { cpu, memory, ..pod.spec.containers[run.index].clone() };
        // A resize that berth was not there for may be one that it would have refused.
        let has_its_size = held.len() as u64 * 1000 == cpu.0;
        let is_stuck = || allocator.resize(ledger, &pod.spec.uid, &spec, Some(self.devices_of(pod))).is_err();
        ensure!(has_its_size || is_stuck(), Convergence, "{id} holds CPUs {held}, and asks for {}m", cpu.0);
        let is_free = [run.cgroup(), &pod.sandbox.cgroup].iter().all(|path| cgroups.settings(path).no_quota);
        ensure!(is_free, Convergence, "{id} or its pod has a quota");
        Ok(())
    }

    /// Only pods of one container are judged, since the room for others depends on what their pod holds.
    fn could_be_placed(&self, pod: &Pod, run: &Run) -> bool {
        let (view, uid) = (self.connected().unwrap(), &pod.spec.uid);
        let is_plain = pod.spec.containers.len() == 1 && run.container.figures == pod.requests(run.index);
        let request =
            Request { devices: Some(self.devices_of(pod)), ..Request::new(uid, &pod.spec.containers) };
        is_plain
            && self.is_due(pod, run.index)
            && (pod.sandbox.is_static || self.api.has(uid))
            && grant(view.ledger(), pod, run.index).is_none()
            && pod.form(&run.container.name) != Form::Forbidden
            && view.allocator().for_pod(&pod.classes(view)).extend(view.ledger(), &request).is_ok()
    }

    fn nothing_leaks(&self, view: NodeView<'_>) -> Result<(), Breach> {
        let ledger = view.ledger();
        for (uid, allocation) in ledger.iter() {
            let exists = self.pods.iter().any(|pod| pod.spec.uid == *uid);
            ensure!(exists, NothingLeaks, "{uid} is gone, and holds {allocation:?}");
        }
        let is_initialized =
            |pod: &&Pod| self.api.has(&pod.spec.uid) && pod.runs.iter().any(|run| run.role == Role::App);
        for pod in self.pods.iter().filter(is_initialized) {
            for (index, spec) in
                pod.spec.containers.iter().enumerate().filter(|(_, spec)| spec.role == Role::Init)
            {
                let (uid, held) = (&pod.spec.uid, grant(ledger, pod, index));
                ensure!(held.is_none(), NothingLeaks, "{uid}/{} is done, and holds {held:?}", spec.name);
            }
        }
        if self.pods.is_empty() {
            let tracked = view.running().map(|(sandbox, _)| &sandbox.cgroup);
            let left = tracked
                .chain(self.process.enforcer.desired.keys())
                .find(|path| !QOS_CGROUPS.contains(&path.as_str()) && !OWN_CGROUP.starts_with(path.as_str()));
            ensure!(left.is_none(), NothingLeaks, "berth still tracks {left:?}");
        }
        Ok(())
    }
}

fn places(ledger: &Ledger) -> impl Iterator<Item = (&PodUid, &ContainerName, &CpuSet, &NodeSet)> {
    ledger.iter().flat_map(|(uid, allocation)| {
        allocation.grants.iter().map(move |grant| (uid, &grant.container, &grant.cpus, &grant.mems))
    })
}
