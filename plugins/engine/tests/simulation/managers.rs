//! The kubelet as a process, and its own static CPU and memory managers with their state files.

use std::time::{Duration, Instant};

use berth_engine::{Change, Event, Job, KubeletPlacements, KubeletPolicies, Mode};
use berth_managers::{
    Allocation, Allocator, CgroupSettings, CpuPolicy, Grant, Ledger, MilliCpu, Qos, Readmission, Request,
    Requests, Resident, Role,
};

use crate::calls::Gives;
use crate::node::{Part, Trouble};
use crate::promises::grant;
use crate::requests;
use crate::runtime::Phase;
use crate::world::World;

/// Long enough for berth to find the kubelet gone.
const LONG_STOP: Duration = Duration::from_secs(8);

pub(crate) struct Kubelet {
    /// When its managers have started. `None` while it is stopped.
    pub(crate) ready_at: Option<Instant>,
    stopped_at: Option<Instant>,
    /// The state files of its static policies. It runs with those policies if and only if it has these.
    pub(crate) files: Option<Ledger>,
    /// A takeover or a handback has begun and has not succeeded, so the operator leaves it stopped.
    pub(crate) is_midway: bool,
}

impl Kubelet {
    pub(crate) fn new(is_static: bool, now: Instant) -> Self {
        Self {
            ready_at: Some(now),
            stopped_at: None,
            files: is_static.then(Ledger::default),
            is_midway: false,
        }
    }

    pub(crate) fn has_the_node(&self) -> bool {
        self.files.is_some() && !self.is_midway
    }
}

impl World {
    pub(crate) fn is_kubelet_at_work(&self) -> bool {
        self.node.kubelet.ready_at.is_some_and(|ready_at| ready_at <= self.node.now)
    }

    pub(crate) fn kubelet_policies(&mut self) -> Option<KubeletPolicies> {
        let is_silent =
            matches!(self.node.trouble(Part::Policies), Some(Trouble::Failing | Trouble::Stalled));
        self.story.count("questions about the kubelet's policies unanswered", is_silent);
        self.node.kubelet.ready_at.filter(|_| !is_silent)?;
        let (is_static, is_at_work) = (self.node.kubelet.files.is_some(), self.is_kubelet_at_work());
        self.story
            .count("static kubelets that answered as if their managers were off", is_static && !is_at_work);
        Some(if is_static && is_at_work { KubeletPolicies::Static } else { KubeletPolicies::None })
    }

    pub(crate) fn stop_kubelet(&mut self) -> Option<()> {
        self.is_kubelet_at_work().then_some(())?;
        self.story.tell(format_args!("the kubelet stops"));
        (self.node.kubelet.ready_at, self.node.kubelet.stopped_at) = (None, Some(self.node.now));
        self.process.jobs.hang_up();
        // The operator is slower than the daemon's queues.
        while self.deliver().is_some() {}
        Some(())
    }

    pub(crate) fn start_kubelet(&mut self) -> Option<()> {
        let is_busy = self.process.requests.is_open(requests::Request::Command);
        let kubelet = &mut self.node.kubelet;
        (kubelet.ready_at.is_none() && !kubelet.is_midway && !is_busy).then_some(())?;
        self.story
            .tell(format_args!("the kubelet starts; its policies are static: {}", kubelet.files.is_some()));
        // Slow starts with no gap between them would look like one kubelet whose managers are off.
        let may_be_slow = kubelet.stopped_at.is_some_and(|at| at + LONG_STOP <= self.node.now);
        let delay = if may_be_slow { self.rng.choice([0, 6, 12])? } else { 0 };
        kubelet.ready_at = Some(self.node.now + Duration::from_secs(delay));
        if let Some(files) = &mut kubelet.files {
            let exists = |uid: &_| self.pods.iter().any(|pod| pod.spec.uid == *uid);
            let gone: Vec<_> = files.iter().map(|(uid, _)| uid.clone()).filter(|uid| !exists(uid)).collect();
            gone.iter().for_each(|uid| drop(files.remove(uid)));
        }
        self.check(|world| world.files_have_the_places());
        Some(())
    }

    /// The operator drains the node and turns the kubelet's static policies on or off, without a word to berth.
    pub(crate) fn switch_policies(&mut self) -> Option<()> {
        (self.is_kubelet_at_work() && self.node.policy.cpu != CpuPolicy::None && !self.has_classes())
            .then_some(())?;
        (!self.process.requests.is_open(requests::Request::Command)).then_some(())?;
        (self.view().is_none() || self.knows_settings()).then_some(())?;
        self.drain();
        self.stop_kubelet();
        // berth may adopt containers whose end it has yet to hear of.
        self.may_conflict = true;
        self.node.kubelet.files = self.node.kubelet.files.is_none().then(Ledger::default);
        self.start_kubelet()
    }

    /// What the kubelet creates a container with. There is nothing if it rejects the pod.
    pub(crate) fn kubelet_settings(&mut self, at: usize, index: usize) -> Option<CgroupSettings> {
        let Some(files) = &self.node.kubelet.files else { return Some(CgroupSettings::default()) };
        let (pod, allocator) = (&self.pods[at], self.node.allocator());
        let (uid, spec) = (&pod.spec.uid, &pod.spec.containers[index]);
        let mut allocation = files.get(uid).cloned().unwrap_or_default();
        if pod.spec.qos == Qos::Guaranteed && allocator.pins(spec) && allocation.grant(&spec.name).is_none() {
            let is_first = allocation.grants.is_empty() && pod.runs.is_empty();
            let containers = if is_first { &pod.spec.containers[..] } else { std::slice::from_ref(spec) };
            // A container that comes alone reuses nothing of its siblings', which may be running.
            allocation.grants.iter_mut().for_each(|grant| grant.role = Role::Sidecar);
            let devices = Some(self.devices_of(pod));
            let request = Request { kept: allocation, devices, ..Request::new(uid, containers) };
            allocation = allocator.extend(files, &request).ok()?;
        }
        let grant = allocation.grant(&spec.name).cloned();
        if grant.as_ref().is_some_and(|grant| !allocator.has_size_of(grant, &pod.requests(index))) {
            return None;
        }
        let files = self.node.kubelet.files.as_mut()?;
        files.insert(uid.clone(), allocation);
        let own = grant.as_ref().map(placement).unwrap_or_default().1;
        self.story.count("containers pinned by the kubelet", own.cpus.is_some());
        let no_quota = own.cpus.is_some();
        Some(CgroupSettings {
            cpus: own.cpus.or(Some(allocator.shared_pool(files))),
            mems: own.mems,
            no_quota,
        })
    }

    /// The static CPU manager brings a running container's cpuset in line with its files.
    pub(crate) fn reconcile_cpuset(&mut self, at: usize) -> Option<()> {
        let files = self.node.kubelet.files.as_ref().filter(|_| self.is_kubelet_at_work())?;
        let (pod, pool) = (&self.pods[at], self.node.allocator().shared_pool(files));
        let (run, cpus) = pod.runs.iter().enumerate().find_map(|(at, run)| {
            let own = grant(files, pod, run.index).and_then(|grant| placement(grant).1.cpus);
            let cpus = own.unwrap_or_else(|| pool.clone());
            (run.phase == Phase::Running && run.container.settings.cpus.as_ref() != Some(&cpus))
                .then_some((at, cpus))
        })?;
        let (sandbox, container) = (pod.sandbox.clone(), pod.runs[run].container.clone());
        let (id, change) =
            (container.id.clone(), Change { settings: CgroupSettings::on(cpus), ..Change::default() });
        self.story.tell(format_args!("the kubelet gives {id} {:?}", change.settings));
        self.confirm_resizes();
        let gives = if self.view().is_some_and(|view| view.mode() == Mode::Enforce) {
            Gives::Perhaps
        } else {
            Gives::Nothing
        };
        let answer = self.ask(gives, async |controller, deadline, world| {
            controller.update_container(&sandbox, container, &change, deadline, world).await
        });
        self.process.resizes.push(self.node.now);
        let run = &mut self.pods[at].runs[run];
        run.container.settings.overlay(&change.settings);
        run.sent.overlay(&change.settings);
        self.node.cgroups.write(run.cgroup(), &run.container.settings);
        self.apply(answer.and_then(Result::ok).unwrap_or_default());
        self.raise(crate::events::Event::Updated(id));
        Some(())
    }

    pub(crate) fn work_on_kubelet_files(&mut self, job: Job) -> Event {
        let works =
            if self.node.fails(Part::KubeletFiles) { Err("input/output error".into()) } else { Ok(()) };
        let files = &mut self.node.kubelet.files;
        let changed = match job {
            Job::ReadKubeletFiles => {
                return Event::KubeletFiles(works.map(|()| files.as_ref().map(placements)));
            }
            Job::WriteKubeletFiles { allocator, residents, .. } => {
                works.and_then(|()| files_for(&allocator, &residents)).map(|written| *files = Some(written))
            }
            _ => works.map(|()| *files = None),
        };
        self.story.tell(format_args!("    the kubelet's files are changed: {changed:?}"));
        Event::KubeletFilesChanged(changed.map(|()| String::new()))
    }
}

fn placement(grant: &Grant) -> (Requests, CgroupSettings) {
    let memory = grant.charges.iter().map(|charge| (charge.kind, grant.bytes(charge.kind))).collect();
    let settings = CgroupSettings {
        cpus: Some(grant.cpus.clone()).filter(|cpus| !cpus.is_empty()),
        mems: Some(grant.mems.clone()).filter(|mems| !mems.is_empty()),
        no_quota: false,
    };
    (Requests { cpu: MilliCpu(grant.cpus.len() as u64 * 1000), memory }, settings)
}

fn placements(files: &Ledger) -> KubeletPlacements {
    let grants = files.iter().flat_map(|(uid, held)| held.grants.iter().map(move |grant| (uid, grant)));
    grants.map(|(uid, grant)| ((uid.clone(), grant.container.clone()), placement(grant))).collect()
}

fn files_for(allocator: &Allocator, residents: &[Resident]) -> Result<Ledger, String> {
    let plan = Readmission::plan(allocator, residents);
    if let Some((pod, obstacle)) = plan.refused.first() {
        return Err(format!("pod {pod}: {obstacle}"));
    }
    let mut files = Ledger::default();
    for Resident { spec, allocation, .. } in residents {
        let grants = spec.containers.iter().filter_map(|container| {
            let entry = plan.entries.get(&spec.uid)?.get(&container.name)?;
            Some(Grant {
                container: container.name.clone(),
                role: container.role,
                cpus: entry.cpus.clone().unwrap_or_default(),
                mems: entry.mems.clone(),
                charges: allocation
                    .grant(&container.name)
                    .map(|held| held.charges.clone())
                    .unwrap_or_default(),
            })
        });
        files.insert(
            spec.uid.clone(),
            Allocation { grants: grants.filter(|grant| !grant.is_empty()).collect() },
        );
    }
    Ok(files)
}
