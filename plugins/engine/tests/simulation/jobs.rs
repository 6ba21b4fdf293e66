//! The work that the daemon's other threads and tasks do for the controller. Each job takes time.

use std::mem::discriminant;
use std::time::{Duration, Instant};

use berth_engine::{DeviceLookup, Event, FORMAT_VERSION, Job, KubeletPolicies, Source};
use berth_managers::{Allocator, CgroupPath, CgroupSettings, describe};
use berth_topology::CpuSet;

use crate::disk::Mishap;
use crate::node::{Part, Trouble};
use crate::promises::{Breach, Promise, ensure};
use crate::world::World;

const POLL_INTERVAL: Duration = Duration::from_secs(5);
const POLL_TIMEOUT: Duration = Duration::from_secs(2);
const STALLED: Duration = Duration::from_secs(1 << 20);

/// At most one of each kind, with when it ends.
#[derive(Default)]
pub(crate) struct Jobs(Vec<(Instant, Task)>);

/// A lookup has its answer from when it began, and a change has its effect when it ends.
pub(crate) enum Task {
    Save(Vec<u8>),
    /// The pause between two questions about the kubelet's policies.
    Pause,
    Policies {
        answer: Option<KubeletPolicies>,
        is_at_work: bool,
    },
    Devices(DeviceLookup),
    Reload(Box<Allocator>, (CpuSet, u32)),
    /// The enforcer's look at the cgroups.
    Pass,
    Settle,
    KubeletFiles(Job),
    Restrict(Vec<CgroupPath>, CpuSet),
}

impl Jobs {
    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.0.iter().map(|(due, _)| *due).min()
    }

    pub(crate) fn next_answer(&self) -> Option<Instant> {
        self.0.iter().filter(|(_, task)| !matches!(task, Task::Pause)).map(|(due, _)| *due).min()
    }

    pub(crate) fn due(&self, is_it: impl Fn(&Task) -> bool) -> Option<Instant> {
        self.0.iter().find(|(_, task)| is_it(task)).map(|(due, _)| *due)
    }

    pub(crate) fn has_kubelet_files(&self) -> bool {
        self.due(|task| matches!(task, Task::KubeletFiles(_))).is_some()
    }

    /// The state that is on its way to the disk.
    pub(crate) fn saving(&self) -> Option<&[u8]> {
        self.0.iter().find_map(|(_, task)| if let Task::Save(state) = task { Some(&state[..]) } else { None })
    }

    pub(crate) fn put(&mut self, due: Instant, task: Task) {
        self.0.retain(|(_, other)| discriminant(other) != discriminant(&task));
        self.0.push((due, task));
    }

    /// The jobs that `part` has held up end `now`.
    pub(crate) fn resume(&mut self, part: Part, now: Instant) {
        for (due, task) in &mut self.0 {
            let is_held_up = matches!(
                (part, task),
                (Part::Disk, Task::Save(_))
                    | (Part::Cgroups, Task::Pass | Task::Settle | Task::Restrict(..))
                    | (Part::Reload, Task::Reload(..))
                    | (Part::KubeletFiles, Task::KubeletFiles(_))
            );
            *due = if is_held_up { now.min(*due) } else { *due };
        }
    }

    /// The kubelet has stopped in the middle of its answer.
    pub(crate) fn hang_up(&mut self) {
        for (_, task) in &mut self.0 {
            if let Task::Policies { answer, .. } = task {
                *answer = None;
            }
        }
    }
}

impl World {
    pub(crate) fn start_job(&mut self, job: Job) {
        match job {
            Job::Save(state) => {
                let is_busy = self.process.jobs.saving().is_some();
                self.check(|_| one_at_a_time(is_busy, "save"));
                self.process.work.saves += 1;
                self.story.tell(format_args!("    a save begins"));
                self.begin(Part::Disk, Task::Save(state));
            }
            Job::AskKubelet => self.ask_for_policies(true),
            Job::ListDevices(timeout) => {
                self.process.inbox.pop_from(Source::Devices);
                let time = self.time_for(Part::Devices);
                let works = time <= timeout && !self.node.fails(Part::Devices) && self.is_kubelet_at_work();
                self.story.count("device lookups failed", !works);
                let lookup = if works { Ok(self.node.listing.clone()) } else { Err("no answer".into()) };
                self.process.jobs.put(self.node.now + time.min(timeout), Task::Devices(lookup));
            }
            Job::ListAllocatable => self.process.inbox.push(Event::Allocatable(self.allocatable_devices())),
            Job::Settle(timeout) | Job::SettleForGood(timeout) => self.start_settling(timeout),
            Job::Recheck => {
                self.process.enforcer.recheck();
                self.start_pass();
            }
            Job::CheckSettings => {
                self.process.work.upkeeps += 1;
                self.process.work.jobs_in_a_row = 0;
                self.start_reload();
            }
            Job::Restrict(cgroups, cpus) => self.begin(Part::Cgroups, Task::Restrict(cgroups, cpus)),
            Job::ReadKubeletFiles | Job::SetAsideKubeletFiles(_) | Job::WriteKubeletFiles { .. } => {
                let is_busy = self.process.jobs.has_kubelet_files();
                self.check(|_| one_at_a_time(is_busy, "job on the kubelet's files"));
                self.begin(Part::KubeletFiles, Task::KubeletFiles(job));
            }
            _ => unreachable!("{job:?} is not modelled"),
        }
    }

    /// Ends the next job if it is due `by` then, and returns whether there was one.
    pub(crate) fn finish_job(&mut self, by: Instant) -> bool {
        let jobs = &mut self.process.jobs.0;
        let Some(at) = (0..jobs.len()).min_by_key(|&at| jobs[at].0).filter(|&at| jobs[at].0 <= by) else {
            return false;
        };
        let (due, task) = jobs.remove(at);
        self.node.now = self.node.now.max(due);
        if let Some(event) = self.carry_out(task) {
            self.process.inbox.push(event);
        }
        true
    }

    /// Loads the settings and the machine again, if either has changed.
    pub(crate) fn start_reload(&mut self) {
        if self.process.loaded != self.node.sources() && !self.process.is_reloading {
            self.process.is_reloading = true;
            self.begin(Part::Reload, Task::Reload(Box::new(self.node.allocator()), self.node.sources()));
        }
    }

    pub(crate) fn pause_polling(&mut self) {
        self.process.jobs.put(self.node.now + POLL_INTERVAL, Task::Pause);
    }

    /// The process dies, at any step of the save that is under way.
    pub(crate) fn cut_save(&mut self) {
        let state = self.process.jobs.saving().map(<[u8]>::to_vec);
        self.story.count("saves cut short", state.is_some());
        if let Some(state) = state {
            self.node.disk.state().fuse = Some((Mishap::Crash, self.rng.u8(..=4)));
            drop(self.process.store.save(FORMAT_VERSION, &state));
            let mut disk = self.node.disk.state();
            (disk.fuse, disk.crash) = (None, None);
        }
    }

    pub(crate) fn begin(&mut self, part: Part, task: Task) {
        let due = self.node.now + self.time_for(part);
        self.process.jobs.put(due, task);
    }

    fn time_for(&mut self, part: Part) -> Duration {
        match self.node.trouble(part) {
            None | Some(Trouble::Failing) => Duration::from_micros(self.rng.u64(200..20_000)),
            Some(Trouble::Slow) => Duration::from_millis(50 << self.rng.u8(..7)),
            Some(Trouble::Stalled) => STALLED,
        }
    }

    fn ask_for_policies(&mut self, is_at_work: bool) {
        let time = self.time_for(Part::Policies);
        let answer = self.kubelet_policies().filter(|_| time <= POLL_TIMEOUT);
        self.process.jobs.0.retain(|(_, task)| !matches!(task, Task::Pause));
        self.process.jobs.put(self.node.now + time.min(POLL_TIMEOUT), Task::Policies { answer, is_at_work });
    }

    fn carry_out(&mut self, task: Task) -> Option<Event> {
        Some(match task {
            Task::Save(state) => {
                let outcome =
                    self.process.store.save(FORMAT_VERSION, &state).map_err(|error| describe(&error));
                self.story.tell(format_args!("    the save ends: {outcome:?}"));
                self.story.count("saves failed", outcome.is_err());
                self.process.has_save_failed = outcome.is_err();
                self.is_damaged &= outcome.is_err();
                Event::Saved(outcome)
            }
            Task::Pause => {
                self.ask_for_policies(false);
                return None;
            }
            Task::Policies { answer, is_at_work } => {
                self.pause_polling();
                Event::KubeletPolicies { answer, is_at_work }
            }
            Task::Devices(lookup) => Event::Devices(lookup),
            Task::Reload(allocator, sources) => {
                let works = !self.node.fails(Part::Reload);
                self.story.tell(format_args!("    the reload ends; it worked: {works}"));
                self.story.count("reloads failed", !works);
                if works {
                    // A CPU that has come back during the reload is lost to berth until the next.
                    for run in self
                        .pods
                        .iter_mut()
                        .flat_map(|pod| &mut pod.runs)
                        .filter(|_| sources.0 != self.node.cgroups.online)
                    {
                        run.place.hotplug(&sources.0);
                    }
                    self.process.loaded = sources;
                }
                Event::Reconfigured(works.then_some(allocator))
            }
            Task::Pass => {
                self.enforce();
                return None;
            }
            Task::Settle => Event::Applied(self.enforce()),
            Task::KubeletFiles(job) => self.work_on_kubelet_files(job),
            Task::Restrict(cgroups, cpus) => {
                for cgroup in &cgroups {
                    if !self.node.fails(Part::Cgroups) {
                        self.node.cgroups.write(cgroup, &CgroupSettings::on(cpus.clone()));
                    }
                }
                Event::Restricted
            }
        })
    }
}

fn one_at_a_time(is_busy: bool, what: &str) -> Result<(), Breach> {
    ensure!(!is_busy, OneJobAtATime, "a second {what} begins");
    Ok(())
}
