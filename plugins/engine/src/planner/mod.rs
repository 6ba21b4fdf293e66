//! Decisions. A planner looks at the node and returns a [`Plan`], and changes nothing.

mod adoption;
mod advice;
mod arrivals;
mod classes;
mod devices;
mod gate;
mod handover;
mod moves;
mod placement;
mod report;
mod requests;
mod resize;
mod review;
mod sweep;
mod tokens;
mod turns;

use std::borrow::Cow;
use std::time::Instant;

use berth_managers::{
    Allocation, Allocator, ContainerName, ContainerSpec, FreeHugepages, Grant, Ledger, PodClasses, PodUid,
    Prediction, Qos, Refusal, Request, Violation,
};

pub(crate) use self::advice::Advice;
pub use self::advice::{DeviceAsk, Inventory};
pub use self::devices::DeviceLookup;
pub(crate) use self::devices::locality;
pub use self::handover::KubeletPlacements;
pub use self::sweep::Survey;
use crate::pods::{Activity, Assignments, Live, LivePod, Runtime, Watch};
use crate::queue::Queue;
use crate::state::{Plan, PodState, State};
use crate::{Container, Denied, Mode, Notice, PodNotice, Sandbox};

/// What was looked up just now, for a decision.
#[derive(Debug, Default)]
pub struct Lookups {
    /// The kernel's counts.
    pub free_hugepages: FreeHugepages,
    /// The kubelet's answer, if the decision could depend on it.
    pub devices: Option<DeviceLookup>,
}

/// All that a decision may read.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub(crate) allocator: &'a Allocator,
    pub(crate) state: &'a State,
    pub(crate) runtime: &'a Runtime,
    pub(crate) watch: &'a Watch,
    pub(crate) activity: &'a Activity,
    pub(crate) queue: &'a Queue,
    pub(crate) assignments: &'a Assignments,
}

/// Makes one plan. Each step of the plan sees the steps before it.
pub(crate) struct Planner<'a> {
    allocator: &'a Allocator,
    state: &'a State,
    runtime: &'a Runtime,
    watch: &'a Watch,
    activity: &'a Activity,
    queue: &'a Queue,
    assignments: &'a Assignments,
    plan: Plan,
    /// The state's ledger with the plan so far. It is copied only by a plan of several steps.
    ledger: Cow<'a, Ledger>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(inputs: Inputs<'a>) -> Self {
        let Inputs { allocator, state, runtime, watch, activity, queue, assignments } = inputs;
        let (plan, ledger) = (Plan::default(), Cow::Borrowed(state.ledger()));
        Self { allocator, state, runtime, watch, activity, queue, assignments, plan, ledger }
    }

    /// Whether this pod's containers could get a grant.
    pub(crate) fn may_pin(&self, sandbox: &Sandbox) -> bool {
        self.state.mode() == Mode::Enforce && sandbox.qos == Qos::Guaranteed
    }

    /// Whether the node needs this pod more than the pod needs its place.
    pub(crate) fn is_critical(&self, sandbox: &Sandbox) -> bool {
        sandbox.is_static || self.watch.is_node_critical(&sandbox.uid)
    }

    /// Whether a container that was denied its place starts without. A node-critical pod waits only for room that
    /// can come.
    pub(crate) fn must_start(&self, sandbox: &Sandbox, denied: &Denied, can_fit: bool) -> bool {
        match denied {
            Denied::Refused(_) => !can_fit && self.watch.is_node_critical(&sandbox.uid),
            Denied::Unsaved(_) | Denied::DevicesUnknown(_) => self.is_critical(sandbox),
        }
    }

    /// Whether a short wait for the watch could let this pod be admitted whole.
    pub(crate) fn awaits_manifest(&self, sandbox: &Sandbox, now: Instant) -> bool {
        self.may_pin(sandbox)
            && !sandbox.is_static
            && self.watch.get(&sandbox.uid).is_none()
            && !self.watch.is_overdue(now)
    }

    /// Whether the container should have a grant and has none.
    pub(crate) fn needs_grant(&self, sandbox: &Sandbox, container: &Container) -> bool {
        self.may_pin(sandbox)
            && self.allocator_of(&sandbox.uid, &container.name).pins_requests(&container.figures)
            && self.is_pinnable(&sandbox.uid)
            && self.grant(&sandbox.uid, &container.name).is_none()
    }

    /// The promises that the ledger breaks.
    pub(crate) fn audit(&self) -> Vec<Violation> {
        self.allocator.audit(&self.ledger, |uid| self.pod(uid).map_or(PodClasses::NONE, |pod| &pod.classes))
    }

    /// A planner for trials on another ledger.
    fn on(&self, ledger: Ledger) -> Self {
        Self { plan: Plan::default(), ledger: Cow::Owned(ledger), ..*self }
    }

    /// What the pod holds once the request is met, where the scheduler expects it if that counts.
    fn extend(&self, request: &Request<'_>) -> Result<Allocation, Refusal> {
        self.decide(request.pod, |allocators| allocators.extend(&self.ledger, request)).flatten()
    }

    fn prediction(&self, uid: &PodUid) -> &'a Prediction {
        self.watch.get(uid).filter(|_| self.watch.is_replayed).map_or(Prediction::NONE, |pod| &pod.prediction)
    }

    /// False only if the pod's manifest rules pinning out.
    fn is_pinnable(&self, uid: &PodUid) -> bool {
        self.watch.readable(uid).is_none_or(|pod| pod.spec.is_pinnable())
    }

    /// The live containers that berth may place, and that no resize is under way for.
    fn managed(&self) -> Vec<(&'a Sandbox, &'a Live)> {
        let runtime = self.runtime;
        let pods = runtime.pods().filter(|pod| runtime.is_synchronized() && self.may_pin(&pod.sandbox));
        let containers = |pod: &'a LivePod| pod.containers().map(move |live| (&pod.sandbox, live));
        pods.flat_map(containers).filter(|(_, live)| !live.is_foreign && live.resizing.is_none()).collect()
    }

    fn pod(&self, uid: &PodUid) -> Option<&PodState> {
        self.plan.pods.get(uid).map_or_else(|| self.state.pod(uid), Option::as_ref)
    }

    /// A copy of what is stored about the pod, or of what would be if it held nothing.
    fn pod_or_new(&self, sandbox: &Sandbox) -> PodState {
        self.pod(&sandbox.uid).cloned().unwrap_or_else(|| PodState {
            classes: self.classes(&sandbox.uid).unwrap_or_default().into_owned(),
            ..empty_state(sandbox)
        })
    }

    fn grant(&self, uid: &PodUid, container: &ContainerName) -> Option<&Grant> {
        match self.plan.pods.get(uid) {
            Some(planned) => planned.as_ref()?.allocation.grant(container),
            None => self.state.grant(uid, container),
        }
    }

    /// A container at the size that the runtime has for it, in the role that its manifest or its grant states.
    fn spec_of(&self, sandbox: &Sandbox, container: &Container) -> ContainerSpec {
        let guess = container.guessed_spec();
        let declared = self.watch.get(&sandbox.uid).and_then(|pod| pod.declared(&guess.name));
        let role = declared.map(|(_, declared)| declared.role);
        let role = role.or_else(|| self.grant(&sandbox.uid, &guess.name).map(|grant| grant.role));
        ContainerSpec { role: role.unwrap_or(guess.role), ..guess }
    }

    /// Adds a step that later steps of the plan allocate around.
    fn assume(&mut self, uid: &PodUid, pod: PodState) {
        self.ledger.to_mut().insert(uid.clone(), pod.allocation.clone());
        self.put(uid, pod);
    }

    /// Adds a step after which the plan allocates nothing.
    fn put(&mut self, uid: &PodUid, pod: PodState) {
        self.plan.pods.insert(uid.clone(), Some(pod));
    }

    /// Adds a notice about a pod that is in the state.
    fn tell(&mut self, uid: &PodUid, notice: PodNotice) {
        if let Some(name) = self.pod(uid).map(|pod| pod.name.clone()) {
            self.plan.notices.push(Notice::Pod(name, uid.clone(), notice));
        }
    }

    /// Drops every grant that `keeps` rejects. A pod that loses one is no longer fully admitted.
    fn retain_grants(mut self, keeps: impl Fn(&PodUid, &Grant) -> bool) -> Plan {
        for (uid, pod) in self.state.pods() {
            if !pod.allocation.grants.iter().all(|grant| keeps(uid, grant)) {
                let mut pod = PodState { fully_admitted: false, ..pod.clone() };
                pod.allocation.grants.retain(|grant| keeps(uid, grant));
                self.put(uid, pod);
            }
        }
        self.plan
    }

    /// What is left to do after `dropped` was not committed. Its save may have landed all the same, so the grants
    /// that it gave up stay given up, unless their containers are live.
    pub(crate) fn abandon(mut self, dropped: &Plan) -> Plan {
        for (uid, tried) in &dropped.pods {
            let (Some(held), Some(tried)) = (self.state.pod(uid), tried) else { continue };
            let mut pod = held.clone();
            pod.allocation.grants.retain(|held| {
                tried.allocation.grant(&held.container).is_some_and(|tried| {
                    is_same_place(tried, held) || self.runtime.is_live(uid, &held.container)
                })
            });
            if pod != *held {
                self.put(uid, pod);
            }
        }
        self.plan
    }
}

fn empty_state(sandbox: &Sandbox) -> PodState {
    PodState {
        name: sandbox.name.clone(),
        cgroup: sandbox.cgroup.clone(),
        is_static: sandbox.is_static,
        fully_admitted: false,
        long_running: Vec::new(),
        classes: PodClasses::default(),
        allocation: Allocation::default(),
    }
}

fn is_same_place(one: &Grant, other: &Grant) -> bool {
    (&one.cpus, &one.mems) == (&other.cpus, &other.mems)
}
