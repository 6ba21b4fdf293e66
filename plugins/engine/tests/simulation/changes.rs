//! What changes under running containers: their size, the settings, and the CPUs that are online.

use berth_engine::Change;
use berth_managers::{CgroupSettings, MemoryKind, Requests, Role};

use crate::events::Event;
use crate::scenario;
use crate::world::World;

const MAX_OFFLINE: usize = 2;

impl World {
    /// Changes a container's requests on the API server. The kubelet acts on that when it gets to it.
    pub(crate) fn ask_resize(&mut self, at: usize) -> Option<()> {
        let pod = &mut self.pods[at];
        self.api.has(&pod.spec.uid).then_some(()).filter(|()| !pod.is_ending)?;
        let mut wish = pod.wish.take().unwrap_or_else(|| pod.spec.clone());
        let lasting: Vec<_> = wish.containers.iter_mut().filter(|spec| spec.role != Role::Init).collect();
        let spec = self.rng.choice(lasting)?;
        if self.rng.u8(..4) > 0 {
            spec.cpu = scenario::cpu(&mut self.rng);
        } else {
            spec.memory.insert(MemoryKind::Ordinary, scenario::memory(&mut self.rng));
        }
        let uid = &pod.spec.uid;
        self.story
            .tell(format_args!("{uid}/{} now asks for {}m and {:?}", spec.name, spec.cpu.0, spec.memory));
        self.api.put(&wish, false);
        pod.wish = Some(wish);
        Some(())
    }

    /// Takes on a pod's new requests, or has the runtime give them to a container that lacks them.
    pub(crate) fn resize(&mut self, at: usize, runtime_fails: bool) -> Option<()> {
        let pod = &mut self.pods[at];
        (!pod.is_starting() && !pod.is_ending).then_some(())?;
        if let Some(wish) = pod.wish.take() {
            self.story.tell(format_args!("the kubelet accepts the new size of {}", wish.uid));
            pod.spec = wish;
            return Some(());
        }
        let run = pod.runs.iter().position(|run| run.container.figures != pod.figures(run.index))?;
        self.confirm_resizes();
        let pod = &mut self.pods[at];
        let (sandbox, container) = (pod.sandbox.clone(), pod.runs[run].container.clone());
        let change =
            Change { figures: pod.figures(pod.runs[run].index), settings: CgroupSettings::default() };
        let id = container.id.clone();
        self.story.tell(format_args!("{id} is resized from {:?} to {:?}", container.figures, change.figures));

        pod.runs[run].place.resize(change.figures.cpu);
        self.host.cgroups.set_quota(&sandbox.cgroup);

        let answer = self.ask(|daemon, host| daemon.update(&sandbox, container, &change, host));
        self.story.count("resizes refused", matches!(answer, Some(Err(_))));
        self.story.count("resizes without berth", answer.is_none());
        let was_answered = answer.is_some();
        self.may_conflict |= !was_answered;
        self.pods[at].was_resized_unseen |= !was_answered;
        let Ok(mut updates) = answer.unwrap_or(Ok(Vec::new())) else { return Some(()) };
        let own = updates.extract_if(.., |update| update.id == id).next().map(|update| update.settings);
        if was_answered {
            self.check_resize(at, run, own.as_ref().unwrap_or(&CgroupSettings::default()));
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
        self.host.policy = scenario::policy(&mut self.rng, &self.host.hardware);
        self.story.tell(format_args!("new settings: {:?}", self.host.policy));
        self.reconfigure();
        Some(())
    }

    /// Takes a CPU offline, or brings one back.
    pub(crate) fn hotplug(&mut self) -> Option<()> {
        let (all, online) = (self.host.hardware.cpus(), &mut self.host.cgroups.online);
        let offline = all - online;
        if offline.len() < MAX_OFFLINE && self.rng.bool() {
            // Linux keeps CPU 0.
            let cpu = self.rng.choice(online.iter().skip(1).collect::<Vec<_>>())?;
            *online -= &[cpu].into_iter().collect();
        } else {
            online.insert(self.rng.choice(offline.iter().collect::<Vec<_>>())?);
        }
        self.story.tell(format_args!("CPUs {online} are online"));
        for run in self.pods.iter_mut().flat_map(|pod| &mut pod.runs) {
            run.place.hotplug(&self.host.cgroups.online);
        }
        self.reconfigure();
        Some(())
    }

    fn reconfigure(&mut self) {
        self.may_conflict = true;
        self.call(|daemon, host| daemon.engine.reconfigure(host.allocator(), host.now));
    }

    /// The kubelet's values come with a quota, and the plugin's are laid over them.
    fn store_size(&mut self, at: usize, run: usize, figures: Requests, reply: &CgroupSettings) {
        let run = &mut self.pods[at].runs[run];
        self.story.tell(format_args!("    it gets {reply:?}"));
        run.container.figures = figures;
        for settings in [&mut run.container.settings, &mut run.sent] {
            settings.no_quota = false;
            settings.overlay(reply);
        }
        self.host.cgroups.set_quota(run.cgroup());
        self.host.cgroups.write(run.cgroup(), &run.container.settings);
    }
}
