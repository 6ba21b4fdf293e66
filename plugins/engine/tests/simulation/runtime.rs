//! The container runtime, with the gaps in what it tells a plugin and in what it does with the replies.

use std::time::{Duration, Instant};

use berth_engine::{Container, Listed, Nesting, Update};
use berth_managers::{CgroupPath, CgroupSettings, ContainerId, Role};

use crate::events::Event;
use crate::kubelet::Stage;
use crate::place::Place;
use crate::promises::{Breach, Promise, ensure};
use crate::world::{Safeguard, World};

/// The kubelet gives up on a container that takes this long to start.
pub(crate) const CALL_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flavor {
    Containerd,
    Crio,
}

/// One run of a container.
pub(crate) struct Run {
    /// Its position in the manifest.
    pub(crate) index: usize,
    pub(crate) role: Role,
    pub(crate) phase: Phase,
    since: Instant,
    /// As the runtime has stored it.
    pub(crate) container: Container,
    /// What it would have stored, had no update been lost.
    pub(crate) sent: CgroupSettings,
    pub(crate) place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    /// The plugin has answered, but the runtime does not list the container yet and drops updates to it.
    Answered,
    Created,
    /// Its cgroup is made. Updates are stored but do not reach the cgroup, here and in the next phase.
    Prepared,
    /// Its program runs.
    Started,
    Running,
}

impl World {
    pub(crate) fn create(&mut self, at: usize, index: usize) {
        let id = self.new_id("run");
        let (sandbox, spec) = (self.pods[at].sandbox.clone(), self.pods[at].spec.containers[index].clone());
        self.story.tell(format_args!("{}/{} is created as {id}", sandbox.uid, spec.name));
        let mut container = Container {
            id: id.as_str().into(),
            name: spec.name,
            cgroup: Some(format!("{}/{id}", sandbox.cgroup).as_str().into()),
            figures: self.pods[at].figures(index),
            settings: CgroupSettings::default(),
        };
        if self.rng.bool() {
            let awaits = |world: &Self| {
                world
                    .connected()
                    .is_some_and(|daemon| daemon.engine.awaits_manifest(&sandbox, world.host.now))
            };
            while awaits(self) && self.advance_watch().is_some() {}
        }
        let answer = self.ask(|daemon, host| daemon.create(&sandbox, container.clone(), host));
        self.story.count("containers created without berth", answer.is_none());
        self.story.count("containers refused", matches!(answer, Some(Err(_))));
        if let Some(answer) = answer {
            self.check_answer(at, index, &answer);
            let Ok(created) = answer else { return self.report_failure(container.id) };
            container.settings = created.settings;
            self.apply(created.updates);
        }
        let (sent, mut place) = (container.settings.clone(), Place::given(&container.settings));
        if self.pods[at].is_unsaved {
            place.forget(&sent);
        }
        let (role, phase, since) = (spec.role, Phase::Answered, self.host.now);
        self.pods[at].runs.push(Run { index, role, phase, since, container, sent, place });
    }

    /// Takes a container one phase further, and returns that.
    pub(crate) fn advance_run(&mut self, at: usize, run: usize) -> Phase {
        let sandbox = self.pods[at].sandbox.clone();
        let starting = &mut self.pods[at].runs[run];
        let phase = match starting.phase {
            Phase::Answered => Phase::Created,
            Phase::Created => Phase::Prepared,
            Phase::Prepared => Phase::Started,
            Phase::Started | Phase::Running => Phase::Running,
        };
        starting.phase = phase;
        self.story.tell(format_args!("{} is {phase:?}", starting.container.id));
        let shown = starting.shown(self.disabled);
        match phase {
            Phase::Answered | Phase::Created => {}
            Phase::Prepared => {
                self.host.cgroups.create(starting.cgroup());
                self.host.cgroups.write(starting.cgroup(), &starting.container.settings);
                self.host.cgroups.set_populated(starting.cgroup(), true);
                let fits = self.host.cgroups.nests(&sandbox.cgroup, &starting.container.settings);
                self.check(|world| {
                    let fits = fits || world.host.nesting == Nesting::Intersect || !world.is_settled();
                    ensure!(fits, OrdinaryPodsStart, "cgroup v1 refuses a cpuset that its parent lacks");
                    Ok(())
                });
            }
            Phase::Started => {
                let was_heard = self.ask(|daemon, host| daemon.start(&sandbox, shown, host)).is_some();
                self.pods[at].runs[run].place.start(was_heard);
            }
            Phase::Running => self.raise(Event::Started(sandbox, shown)),
        }
        phase
    }

    pub(crate) fn end_run(&mut self, at: usize, run: usize, how: &str) {
        let run = self.pods[at].runs.remove(run);
        self.story.tell(format_args!("{} {how}", run.container.id));
        self.host.cgroups.remove(run.cgroup());
        if run.phase == Phase::Answered {
            self.story.count("creations that failed silently", self.flavor == Flavor::Crio);
            return self.report_failure(run.container.id);
        }
        self.raise(Event::Stop(run.container.id.clone()));
        self.raise(Event::Remove(run.container.id));
    }

    /// Ends a pod's creation under way, if it has taken at least `age`.
    pub(crate) fn fail_creation(&mut self, at: usize, age: Duration) -> Option<()> {
        let fails = |run: &Run| run.phase < Phase::Started && run.since + age <= self.host.now;
        let run = self.pods[at].runs.iter().position(fails)?;
        self.end_run(at, run, "fails to start");
        Some(())
    }

    pub(crate) fn connect(&mut self) -> Option<()> {
        self.daemon.as_ref().filter(|daemon| !daemon.is_connected)?;
        self.story.tell(format_args!("the runtime synchronizes"));
        let mut listed = Vec::new();
        for pod in self.pods.iter_mut().filter(|pod| pod.stage != Stage::New) {
            let (mut running, mut created) = (Vec::new(), Vec::new());
            for run in &mut pod.runs {
                run.sent = run.container.settings.clone();
                match run.phase {
                    Phase::Answered => run.place = Place::default(),
                    Phase::Running => running.push(run.container.clone()),
                    _ => created.push(run.container.clone()),
                }
                // It may be put on a grant that has an offline CPU, and get that back later.
                if run.place.cpus.is_none() && self.host.cgroups.online != *self.host.hardware.cpus() {
                    run.place.hotplug(&self.host.cgroups.online);
                }
            }
            listed.push(Listed { sandbox: pod.sandbox.clone(), running, created });
        }
        let updates = self.call(|daemon, host| daemon.synchronize(listed, host));
        self.apply(updates.unwrap_or_default());
        Some(())
    }

    pub(crate) fn disconnect(&mut self) -> Option<()> {
        self.connected()?;
        self.story.tell(format_args!("the runtime drops berth"));
        self.call(|daemon, _| daemon.disconnected());
        Some(())
    }

    fn report_failure(&mut self, id: ContainerId) {
        if self.flavor == Flavor::Containerd {
            self.raise(Event::Stop(id.clone()));
            self.raise(Event::Remove(id));
        }
    }

    /// Carries out a reply. An update writes all that is stored for its container, over any direct write.
    pub(crate) fn apply(&mut self, updates: Vec<Update>) {
        for Update { id, settings } in updates {
            let Some(run) =
                self.pods.iter_mut().flat_map(|pod| &mut pod.runs).find(|run| run.container.id == id)
            else {
                continue;
            };
            self.story.tell(format_args!("    update for {id}, which is {:?}: {settings:?}", run.phase));
            self.story.count("updates lost to starting containers", run.phase == Phase::Answered);
            run.sent.overlay(&settings);
            if run.phase > Phase::Answered {
                run.container.settings.overlay(&settings);
            }
            if run.phase == Phase::Running {
                self.host.cgroups.write(run.cgroup(), &run.container.settings);
            }
        }
        self.check(|world| world.stored_settings());
    }
}

impl Run {
    pub(crate) fn cgroup(&self) -> &CgroupPath {
        self.container.cgroup.as_ref().unwrap()
    }

    /// The container as an event shows it. An engine that is shown only what it has sent reads nothing back.
    pub(crate) fn shown(&self, disabled: Option<Safeguard>) -> Container {
        let settings =
            if disabled == Some(Safeguard::ReadBack) { &self.sent } else { &self.container.settings };
        Container { settings: settings.clone(), ..self.container.clone() }
    }
}
