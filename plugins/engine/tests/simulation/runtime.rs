//! The container runtime, with the gaps in what it tells a plugin and in what it does with the replies.

use std::time::{Duration, Instant};

use berth_engine::{self as engine, Container, Listed, Nesting, Update};
use berth_managers::{CgroupPath, CgroupSettings, ContainerId, Qos, Role};

use crate::calls::Gives;
use crate::cgroups::OWN_CGROUP;
use crate::events::Event;
use crate::kubelet::{Stage, sandbox};
use crate::place::Place;
use crate::promises::{Breach, Promise, ensure};
use crate::world::{Safeguard, World};

/// The kubelet gives up on a container that takes this long to start.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// The clock moves on during a step, so calls are timed out this much ahead of it.
const STEP_TIME: Duration = Duration::from_secs(15);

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
        let Some(settings) = self.kubelet_settings(at, index) else {
            self.end_pod(at);
            return;
        };
        let (id, since) = (self.new_id("run"), self.node.now);
        let (sandbox, spec) = (self.pods[at].sandbox.clone(), self.pods[at].spec.containers[index].clone());
        self.story.tell(format_args!("{}/{} is created as {id}", sandbox.uid, spec.name));
        let mut container = Container {
            id: id.as_str().into(),
            name: spec.name,
            cgroup: Some(format!("{}/{id}", sandbox.cgroup).as_str().into()),
            figures: self.pods[at].requests(index),
            settings,
        };
        self.show_creation(&sandbox, &container);
        let (gives, held) = (self.gives(at, index, &container), self.process.ledger.clone());
        let answer = self.ask(gives, async |controller, deadline, world| {
            world.describe(Some(at), controller);
            controller.create_container(&sandbox, container.clone(), deadline, world).await
        });
        self.story.count("containers created without berth", answer.is_none());
        self.story.count("containers refused", matches!(answer, Some(Err(_))));
        if answer.is_none() && self.gate_holds(at, &container) {
            self.api.note_refused(&sandbox.uid);
            self.process.shown.excuse(&container.id);
            return self.report_failure(container.id);
        }
        if let Some(answer) = answer {
            self.check_answer(at, index, &answer, &held);
            self.check_turn(at, answer.is_ok(), &held);
            let Ok(created) = answer else { return self.report_failure(container.id) };
            container.settings.overlay(&created.settings);
            self.show_answer(&self.pods[at].spec.uid.clone(), &container);
            if self.disabled == Some(Safeguard::PendingGuard) {
                self.report(engine::Event::Started(Box::new((sandbox, container.clone()))));
            }
            self.apply(created.updates);
        }
        self.check(|world| world.starts_pinned(at, index, &container));
        let form = self.pods[at].form(&container.name);
        let (sent, mut place) = (container.settings.clone(), Place::given(&container.settings, form));
        if self.pods[at].is_unsaved {
            place.forget(&sent);
        }
        if self.view().is_some() && !self.knows_machine() {
            place.hotplug(&self.node.cgroups.online);
        }
        let (role, phase) = (spec.role, Phase::Answered);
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
                self.node.cgroups.create(starting.cgroup());
                self.node.cgroups.write(starting.cgroup(), &starting.container.settings);
                self.node.cgroups.set_populated(starting.cgroup(), true);
                let fits = self.node.cgroups.nests(&sandbox.cgroup, &starting.container.settings);
                // The runtime's list leaves out a container whose creation has outlasted a restart of berth.
                let is_known = self.process.shown.knows(&starting.container.id);
                self.check(|world| {
                    // Other pods have a cpuset only from a static kubelet, which may be older than a takeover.
                    let is_berths = sandbox.qos == Qos::Guaranteed && is_known && world.is_settled();
                    let fits = fits || world.node.nesting == Nesting::Intersect || !is_berths;
                    ensure!(fits, OrdinaryPodsStart, "cgroup v1 refuses a cpuset that its parent lacks");
                    Ok(())
                });
            }
            Phase::Started => {
                // The files are planned without it. A real runtime starts nothing while its kubelet is stopped.
                if !self.process.shown.knows(&shown.id) && self.is_handing_back() {
                    self.pods[at].runs[run].place.let_go();
                }
                if self.connected().is_some() {
                    self.show(&sandbox, &shown);
                }
                let gives = self.gives(at, self.pods[at].runs[run].index, &shown);
                let reply = self.ask(gives, async |controller, deadline, world| {
                    world.describe(Some(at), controller);
                    controller.start_container(&sandbox, shown, deadline, world).await;
                });
                let was_heard = reply.is_some() && self.managing().is_some();
                let is_set = !self.process.call.lacks_cgroups() && !self.is_taking_over();
                let is_cleared = was_heard && is_set && self.knows_machine();
                self.pods[at].runs[run].place.start(was_heard, is_cleared);
            }
            Phase::Running => self.raise(Event::Started(sandbox, shown)),
        }
        phase
    }

    pub(crate) fn end_run(&mut self, at: usize, run: usize, how: &str) {
        let run = self.pods[at].runs.remove(run);
        self.story.tell(format_args!("{} {how}", run.container.id));
        self.node.cgroups.remove(run.cgroup());
        if run.phase < Phase::Started {
            self.process.shown.excuse(&run.container.id);
        }
        if run.phase == Phase::Answered {
            self.story.count("creations that failed silently", self.flavor == Flavor::Crio);
            return self.report_failure(run.container.id);
        }
        self.raise(Event::Stop(run.container.id.clone()));
        self.raise(Event::Remove(run.container.id));
    }

    /// Ends a pod's creation under way, if it has taken at least `age`.
    pub(crate) fn fail_creation(&mut self, at: usize, age: Duration) -> Option<()> {
        let fails = |run: &Run| run.phase < Phase::Started && run.since + age <= self.node.now;
        let run = self.pods[at].runs.iter().position(fails)?;
        self.end_run(at, run, "fails to start");
        Some(())
    }

    /// The kubelet gives up on creations that take too long, and a resize is confirmed within its call.
    pub(crate) fn time_out_calls(&mut self) {
        let age = CALL_TIMEOUT - STEP_TIME;
        for at in 0..self.pods.len() {
            self.fail_creation(at, age);
        }
        if self.process.resizes.last().is_some_and(|&at| at + age <= self.node.now) {
            self.confirm_resizes();
        }
    }

    pub(crate) fn connect(&mut self) -> Option<()> {
        self.view().filter(|_| !self.process.is_connected)?;
        self.story.tell(format_args!("the runtime synchronizes"));
        // berth runs in a pod too, so the list is never empty.
        let own = sandbox("berth", Qos::Burstable, false);
        let (id, name, cgroup) = ("berth".into(), "berth".into(), Some(OWN_CGROUP.into()));
        let daemon =
            Container { id, name, cgroup, figures: Default::default(), settings: Default::default() };
        let mut listed = vec![Listed { sandbox: own, running: vec![daemon], created: Vec::new() }];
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
                if run.place.cpus.is_none() && self.node.cgroups.online != *self.node.hardware.cpus() {
                    run.place.hotplug(&self.node.cgroups.online);
                }
            }
            listed.push(Listed { sandbox: pod.sandbox.clone(), running, created });
        }
        self.process.is_connected = true;
        self.process.shown.start_over();
        for Listed { sandbox, running, created } in &listed {
            running.iter().chain(created).for_each(|container| self.show(sandbox, container));
        }
        self.process.shown.forget_the_rest();
        let updates = self.ask(Gives::Perhaps, async |controller, deadline, world| {
            world.describe(None, controller);
            controller.synchronize(listed, deadline, world).await
        });
        self.apply(updates.unwrap_or_default());
        Some(())
    }

    pub(crate) fn disconnect(&mut self) -> Option<()> {
        self.connected()?;
        self.story.tell(format_args!("the runtime drops berth"));
        self.process.is_connected = false;
        self.notify(engine::Event::Disconnected)
    }

    fn report_failure(&mut self, id: ContainerId) {
        if self.flavor == Flavor::Containerd {
            self.raise(Event::Stop(id.clone()));
            self.raise(Event::Remove(id));
        }
    }

    /// Carries out a reply. An update writes all that is stored for its container, over any direct write.
    pub(crate) fn apply(&mut self, updates: Vec<Update>) {
        self.check(|world| world.may_update(&updates));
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
                self.node.cgroups.write(run.cgroup(), &run.container.settings);
            }
        }
        self.check(|world| world.stored_settings());
    }
}

impl Run {
    pub(crate) fn cgroup(&self) -> &CgroupPath {
        self.container.cgroup.as_ref().unwrap()
    }

    /// The container as an event shows it. A controller that is shown only what it has sent reads nothing back.
    pub(crate) fn shown(&self, disabled: Option<Safeguard>) -> Container {
        let settings =
            if disabled == Some(Safeguard::ReadBack) { &self.sent } else { &self.container.settings };
        Container { settings: settings.clone(), ..self.container.clone() }
    }
}
