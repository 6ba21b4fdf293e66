//! The kubelet: it takes each pod through its sandboxes, init containers and restarts to its end.

use berth_engine::Sandbox;
use berth_managers::{
    ContainerSpec, MemoryKind, MilliCpu, PodMetadata, PodName, PodSpec, Qos, Requests, Role,
};

use crate::cgroups::QOS_CGROUPS;
use crate::events::Event;
use crate::runtime::{Flavor, Phase, Run};
use crate::scenario;
use crate::world::World;

const MAX_PODS: usize = 6;

pub(crate) struct Pod {
    pub(crate) spec: PodSpec,
    pub(crate) metadata: PodMetadata,
    /// A resize that the API server has and the kubelet has not accepted yet.
    pub(crate) wish: Option<PodSpec>,
    pub(crate) was_resized_unseen: bool,
    /// Its latest sandbox, or the one that it is about to get.
    pub(crate) sandbox: Sandbox,
    pub(crate) stage: Stage,
    /// How many of its init containers and sidecars are behind it in this sandbox.
    passed: usize,
    pub(crate) runs: Vec<Run>,
    pub(crate) is_ending: bool,
    /// berth has placed one of its containers.
    pub(crate) is_admitted: bool,
    /// berth has adopted one of its containers, and said that it could not save that.
    pub(crate) is_unsaved: bool,
    /// berth has adopted one of its containers, and the save is still to come.
    pub(crate) is_being_adopted: bool,
    /// It has run while berth enforced beside a static kubelet.
    pub(crate) has_two_managers: bool,
    /// Its manifest has changed since it was scheduled.
    pub(crate) was_resized: bool,
    /// berth had its manifest when it last refused it.
    pub(crate) is_queued_by_manifest: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    New,
    SandboxUp,
    SandboxStopped,
    /// The API server has been told, and the cgroup is still to be removed.
    Finished,
}

impl World {
    pub(crate) fn schedule_pod(&mut self) -> Option<()> {
        let is_static = self.rng.u8(..6) == 0;
        (self.pods.len() < MAX_PODS && (is_static || !self.api.is_down)).then_some(())?;
        let uid = self.new_id(if is_static { "static" } else { "pod" });
        let mut spec = scenario::pod(&mut self.rng, &uid);
        self.draw_device(&mut spec);
        let priority = if self.rng.u8(..4) == 0 { 100 } else { 0 };
        let metadata = self.draw_metadata(&spec);
        self.schedule(spec, metadata, is_static, priority);
        Some(())
    }

    pub(crate) fn schedule(&mut self, spec: PodSpec, metadata: PodMetadata, is_static: bool, priority: i32) {
        let uid = spec.uid.as_str();
        let sandbox = Sandbox { name: spec.name.clone(), ..sandbox(uid, spec.qos, is_static) };
        self.story.tell(format_args!("{uid} is scheduled: {:?}, {metadata:?}", spec.qos));
        for ContainerSpec { name, cpu, memory, .. } in &spec.containers {
            self.story.tell(format_args!("    {name} asks for {}m and {memory:?}", cpu.0));
        }
        if !is_static {
            self.api.add(&spec, &metadata, priority);
        }
        self.node.listing.insert(spec.name.clone(), [].into());
        let (stage, runs) = (Stage::New, Vec::new());
        self.pods.push(Pod {
            spec,
            metadata,
            wish: None,
            was_resized_unseen: false,
            sandbox,
            stage,
            passed: 0,
            runs,
            is_ending: false,
            is_admitted: false,
            is_unsaved: false,
            is_being_adopted: false,
            has_two_managers: false,
            was_resized: false,
            is_queued_by_manifest: false,
        });
    }

    /// Takes the next step for a pod, if there is one.
    pub(crate) fn advance_pod(&mut self, at: usize) -> Option<()> {
        let pod = &self.pods[at];
        if let Some(run) = pod.runs.iter().position(|run| run.phase != Phase::Running) {
            if self.advance_run(at, run) == Phase::Running {
                let pod = &mut self.pods[at];
                let run = &pod.runs[run];
                pod.passed += usize::from(run.role == Role::Sidecar && run.index == pod.passed);
            }
        } else if !self.is_kubelet_at_work() {
            return None;
        } else if pod.is_ending {
            self.tear_down(at);
        } else if self.lacks_device(pod) {
            self.pick_device(at)?;
        } else if pod.stage != Stage::SandboxUp {
            self.start_sandbox(at);
        } else if let Some(index) = self.rng.choice(pod.due()) {
            self.create(at, index);
        } else {
            let init = pod.runs.iter().position(|run| run.role == Role::Init)?;
            self.end_run(at, init, "completes");
            self.pods[at].passed += 1;
        }
        Some(())
    }

    /// The pod has run to its end, or is being deleted.
    pub(crate) fn end_pod(&mut self, at: usize) -> Option<()> {
        let pod = &mut self.pods[at];
        (!std::mem::replace(&mut pod.is_ending, true))
            .then(|| self.story.tell(format_args!("{} is to end", pod.spec.uid)))
    }

    /// The kubelet goes on with the pod until it notices.
    pub(crate) fn force_delete(&mut self, at: usize) -> Option<()> {
        let uid = &self.pods[at].spec.uid;
        self.api.has(uid).then_some(())?;
        self.story.tell(format_args!("{uid} is deleted by force"));
        self.api.delete(uid);
        Some(())
    }

    pub(crate) fn crash_container(&mut self, at: usize) -> Option<()> {
        let runs = &self.pods[at].runs;
        let run = self.rng.choice(0..runs.len()).filter(|&run| runs[run].phase >= Phase::Started)?;
        self.end_run(at, run, "crashes");
        Some(())
    }

    pub(crate) fn stop_sandbox(&mut self, at: usize) -> Option<()> {
        (self.pods[at].stage == Stage::SandboxUp).then_some(())?;
        while !self.pods[at].runs.is_empty() {
            self.end_run(at, 0, "is killed");
        }
        let pod = &mut self.pods[at];
        self.story.tell(format_args!("{} loses {}", pod.spec.uid, pod.sandbox.id));
        pod.stage = Stage::SandboxStopped;
        self.node.cgroups.set_populated(&pod.sandbox.cgroup, false);
        let event = Event::PodStopped(pod.sandbox.clone());
        self.raise(event);
        Some(())
    }

    fn start_sandbox(&mut self, at: usize) {
        let id = self.new_id("sandbox");
        let pod = &mut self.pods[at];
        self.story.tell(format_args!("{} gets {id}", pod.spec.uid));
        (pod.sandbox.id, pod.sandbox.totals) = (id.as_str().into(), totals(&pod.spec));
        (pod.stage, pod.passed) = (Stage::SandboxUp, 0);
        self.node.cgroups.create(&pod.sandbox.cgroup);
        // CRI-O runs no pause container.
        self.node.cgroups.set_populated(&pod.sandbox.cgroup, self.flavor == Flavor::Containerd);
    }

    fn tear_down(&mut self, at: usize) {
        let pod = &mut self.pods[at];
        match pod.stage {
            Stage::SandboxUp if pod.runs.is_empty() => drop(self.stop_sandbox(at)),
            Stage::SandboxUp => self.end_run(at, 0, "is killed"),
            Stage::New | Stage::SandboxStopped => {
                self.story.tell(format_args!("{} has finished", pod.spec.uid));
                pod.stage = Stage::Finished;
                if self.api.has(&pod.spec.uid) {
                    self.api.put(&pod.spec, true);
                }
            }
            Stage::Finished => {
                let Pod { spec, sandbox, .. } = self.pods.swap_remove(at);
                self.story.tell(format_args!("{} is cleaned up", spec.uid));
                self.node.cgroups.remove(&sandbox.cgroup);
                self.node.listing.remove(&spec.name);
                self.node.kubelet.files.as_mut().map(|files| files.remove(&spec.uid));
                // A job's pod stays on the API server.
                if self.rng.u8(..8) > 0 {
                    self.api.delete(&spec.uid);
                }
            }
        }
    }
}

impl Pod {
    pub(crate) fn requests(&self, index: usize) -> Requests {
        let spec = &self.spec.containers[index];
        Requests { cpu: spec.cpu, memory: spec.memory.clone() }
    }

    pub(crate) fn is_starting(&self) -> bool {
        self.runs.iter().any(|run| run.phase != Phase::Running)
    }

    /// The state file does not have the pod's places.
    pub(crate) fn forget_places(&mut self) {
        self.runs.iter_mut().for_each(|run| run.place.forget(&run.container.settings));
    }

    /// The containers that should run now and do not.
    fn due(&self) -> Vec<usize> {
        let containers = &self.spec.containers;
        let is_due = |&index: &usize| match containers[index].role {
            Role::Init => index == self.passed,
            Role::Sidecar => index <= self.passed,
            Role::App => containers[self.passed].role == Role::App,
        };
        (0..containers.len())
            .filter(is_due)
            .filter(|&index| self.runs.iter().all(|run| run.index != index))
            .collect()
    }
}

pub(crate) fn sandbox(uid: &str, qos: Qos, is_static: bool) -> Sandbox {
    let parent = if qos == Qos::Guaranteed { "/pods" } else { QOS_CGROUPS[0] };
    Sandbox {
        id: uid.into(),
        uid: uid.into(),
        name: PodName { namespace: "default".into(), name: uid.into() },
        qos,
        is_static,
        cgroup: format!("{parent}/{uid}").as_str().into(),
        tiers: QOS_CGROUPS.map(Into::into),
        totals: Requests::default(),
    }
}

/// The most that the containers use at one time. The runtime is not told of hugepages.
fn totals(spec: &PodSpec) -> Requests {
    let peak = |amount: fn(&ContainerSpec) -> u64| {
        let (mut long_running, mut peak) = (0, 0);
        for container in &spec.containers {
            peak = peak.max(long_running + amount(container));
            long_running += if container.role == Role::Init { 0 } else { amount(container) };
        }
        peak
    };
    let memory = peak(|container| container.memory[&MemoryKind::Ordinary]);
    Requests {
        cpu: MilliCpu(peak(|container| container.cpu.0)),
        memory: [(MemoryKind::Ordinary, memory)].into(),
    }
}
