//! What changes under running containers: their size, the settings, and the CPUs that are online.

use berth_engine::{Change, Notice, PodNotice};
use berth_managers::{CgroupSettings, MemoryKind, Qos, Requests, Role};

use crate::calls::Gives;
use crate::events::Event;
use crate::kubelet::Pod;
use crate::promises::grant;
use crate::runtime::Run;
use crate::scenario;
use crate::world::World;

const MAX_OFFLINE: usize = 2;

impl World {
    /// Changes a container's requests on the API server. The kubelet acts on that when it gets to it.
    pub(crate) fn ask_resize(&mut self, at: usize) -> Option<()> {
        let pod = &mut self.pods[at];
        self.api.has(&pod.spec.uid).then_some(()).filter(|()| !pod.is_ending)?;
        let mut wish = pod.wish.take().unwrap_or_else(|| pod.spec.clone());
        let long_running: Vec<_> =
            wish.containers.iter_mut().filter(|spec| spec.role != Role::Init).collect();
        let spec = self.rng.choice(long_running)?;
        if self.rng.u8(..4) > 0 {
            spec.cpu = scenario::cpu(&mut self.rng);
        } else {
            spec.memory.insert(MemoryKind::Ordinary, scenario::memory(&mut self.rng));
        }
        let uid = &pod.spec.uid;
        self.story
            .tell(format_args!("{uid}/{} now asks for {}m and {:?}", spec.name, spec.cpu.0, spec.memory));
        self.api.put(&wish, false);
        (pod.wish, pod.was_resized) = (Some(wish), true);
        Some(())
    }

    /// Takes on a pod's new requests, or has the runtime give them to a container that lacks them.
    pub(crate) fn resize(&mut self, at: usize, runtime_fails: bool) -> Option<()> {
        // A static kubelet resizes no Guaranteed pod, and the others are of no interest then.
        (self.is_kubelet_at_work() && self.node.kubelet.files.is_none()).then_some(())?;
        let pod = &mut self.pods[at];
        (!pod.is_starting() && !pod.is_ending).then_some(())?;
        if let Some(wish) = pod.wish.take() {
            self.story.tell(format_args!("the kubelet accepts the new size of {}", wish.uid));
            pod.spec = wish;
            return Some(());
        }
        let run = pod.runs.iter().position(|run| run.container.figures != pod.requests(run.index))?;
        self.confirm_resizes();
        let pod = &mut self.pods[at];
        let (sandbox, container) = (pod.sandbox.clone(), pod.runs[run].container.clone());
        let change =
            Change { figures: pod.requests(pod.runs[run].index), settings: CgroupSettings::default() };
        let id = container.id.clone();
        self.story.tell(format_args!("{id} is resized from {:?} to {:?}", container.figures, change.figures));

        pod.runs[run].place.resize(change.figures.cpu);
        self.node.cgroups.set_quota(&sandbox.cgroup);

        self.process.shown.excuse(&id);
        let held = grant(&self.process.ledger, &self.pods[at], self.pods[at].runs[run].index);
        let held = held.map(|held| held.cpus.clone()).unwrap_or_default();
        let gives = if sandbox.qos == Qos::Guaranteed { Gives::Perhaps } else { Gives::Nothing };
        let answer = self.ask(gives, async |controller, deadline, world| {
            controller.update_container(&sandbox, container, &change, deadline, world).await
        });
        self.process.resizes.push(self.node.now);
        if let Some(Ok(updates)) = &answer {
            self.check(|world| world.may_update(updates));
        }
        self.story.count("resizes refused", matches!(answer, Some(Err(_))));
        self.story.count("resizes without berth", answer.is_none());
        let was_answered = answer.is_some() && self.managing().is_some();
        self.may_conflict |= !was_answered;
        self.pods[at].was_resized_unseen |= !was_answered;
        let Ok(mut updates) = answer.unwrap_or(Ok(Vec::new())) else { return Some(()) };
        let own = updates.extract_if(.., |update| update.id == id).next().map(|update| update.settings);
        if was_answered {
            // An earlier resize that berth missed may have been caught up with in this very call.
            let caught_up = self.notices.iter().find_map(|notice| match notice {
                Notice::Pod(_, uid, PodNotice::Resized(grant)) if *uid == sandbox.uid => Some(grant),
                _ => None,
            });
            let name = &self.pods[at].runs[run].container.name;
            let held =
                caught_up.filter(|grant| grant.container == *name).map_or(held, |grant| grant.cpus.clone());
            self.check_resize(at, run, own.as_ref().unwrap_or(&CgroupSettings::default()), &held);
        }
        if runtime_fails {
            self.story.tell(format_args!("    the runtime fails to resize it"));
            self.pods[at].runs[run].place.is_read_back = false;
        } else {
            self.store_size(at, run, change.figures, &own.unwrap_or_default());
        }
        self.apply(updates);
        if !runtime_fails {
            self.raise(Event::Updated(id));
        }
        Some(())
    }

    pub(crate) fn change_settings(&mut self) -> Option<()> {
        self.may_reconfigure()?;
        self.node.revision += 1;
        self.node.policy = scenario::policy(&mut self.rng, &self.node.hardware);
        self.story.tell(format_args!("new settings: {:?}", self.node.policy));
        self.reconfigure();
        Some(())
    }

    /// Takes a CPU offline, or brings one back.
    pub(crate) fn hotplug(&mut self) -> Option<()> {
        self.may_reconfigure()?;
        let (all, online) = (self.node.hardware.cpus(), &mut self.node.cgroups.online);
        let offline = all - online;
        if offline.len() < MAX_OFFLINE && self.rng.bool() {
            // Linux keeps CPU 0.
            let cpu = self.rng.choice(online.iter().skip(1).collect::<Vec<_>>())?;
            *online -= &[cpu].into_iter().collect();
        } else {
            online.insert(self.rng.choice(offline.iter().collect::<Vec<_>>())?);
        }
        self.story.tell(format_args!("CPUs {online} are online"));
        self.node.cgroups.steady = &self.node.cgroups.steady & online;
        let held = |(pod, run): (&Pod, &Run)| {
            Some(self.with_idle_siblings(pod.form(&run.container.name), run.place.cpus.as_ref()?))
        };
        let held: Vec<_> = self.runs().map(held).collect();
        for (run, held) in self.pods.iter_mut().flat_map(|pod| &mut pod.runs).zip(held) {
            run.place.hotplug(&self.node.cgroups.online);
            if held.is_some_and(|held| !held.is_subset(&self.node.cgroups.online)) {
                run.place.lose_a_cpu();
            }
        }
        self.reconfigure();
        Some(())
    }

    fn reconfigure(&mut self) {
        self.may_conflict = true;
        // Otherwise berth finds out at its next upkeep, or when it has something to give out.
        if self.view().is_some() && self.rng.bool() {
            self.start_reload();
        }
    }

    /// A static kubelet does not start on files from other settings or another machine.
    fn may_reconfigure(&self) -> Option<()> {
        (self.node.kubelet.files.is_none() && !self.node.kubelet.is_midway).then_some(())
    }

    /// The kubelet's values come with a quota, and the plugin's are laid over them.
    fn store_size(&mut self, at: usize, run: usize, requests: Requests, reply: &CgroupSettings) {
        let run = &mut self.pods[at].runs[run];
        self.story.tell(format_args!("    it gets {reply:?}"));
        run.container.figures = requests;
        for settings in [&mut run.container.settings, &mut run.sent] {
            settings.no_quota = false;
            settings.overlay(reply);
        }
        self.node.cgroups.set_quota(run.cgroup());
        self.node.cgroups.write(run.cgroup(), &run.container.settings);
    }
}
