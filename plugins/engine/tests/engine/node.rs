//! A model of the kubelet, the runtime and the daemon's main loop around one controller.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use berth_engine::{
    Change, ClaimAlignment, Command, CommandError, Container, Controller, Denied, Done, Event,
    KubeletPolicies, Listed, Nesting, NodeView, Output, QueueSettings, Sandbox, Saved, Update,
};
use berth_managers::{
    Allocator, CgroupPath, CgroupSettings, Classes, ContainerId, Manifest, MilliCpu, Occupancy, PodEvent,
    PodMetadata, PodSpec, PodUid, Policy, Qos, Requests, Role,
};
use berth_topology::{CpuSet, Machine};

use crate::common::{Inbox, poll};
use crate::host::Fake;
use crate::pods::{machine, placement, sandbox};

pub(crate) const NRI_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Node {
    controller: Controller,
    pub(crate) host: Fake,
    pub(crate) policy: Policy,
    pub(crate) classes: Classes,
    /// What the watch and the runtime say of each pod.
    pub(crate) metadata: BTreeMap<PodUid, PodMetadata>,
    pub(crate) machine: Machine,
    pub(crate) nesting: Nesting,
    pub(crate) steers: bool,
    pub(crate) reports: bool,
    /// The containers that an update would rob of their devices.
    pub(crate) fragile: Vec<ContainerId>,
    /// Every container update that a reply has carried.
    pub(crate) updates: Vec<Update>,
    /// All that the controller has put out, until a test takes it.
    pub(crate) outputs: Vec<Output>,
    containers: BTreeMap<(String, String), (Sandbox, Container)>,
    wake_at: Instant,
    runs: u32,
}

impl Node {
    /// An enforcing node with a synchronized runtime and an empty, working watch.
    pub(crate) fn new() -> Self {
        Self::with(machine(1, 2), Policy::default())
    }

    pub(crate) fn with(machine: Machine, policy: Policy) -> Self {
        let (host, nesting) = (Fake::new(), Nesting::Intersect);
        let allocator = Allocator::new(machine.clone(), &policy).unwrap();
        let mut node = Self {
            controller: Controller::new(allocator, nesting, Saved::default(), host.now),
            wake_at: host.now,
            host,
            policy,
            classes: Classes::default(),
            metadata: BTreeMap::new(),
            machine,
            nesting,
            steers: false,
            reports: false,
            fragile: Vec::new(),
            updates: Vec::new(),
            outputs: Vec::new(),
            containers: BTreeMap::new(),
            runs: 0,
        };
        node.restart(Some(&[]));
        node
    }

    pub(crate) fn view(&self) -> NodeView<'_> {
        self.controller.view()
    }

    /// Starts a new controller on what is on disk. The watch lists `watched`, or has not answered.
    pub(crate) fn restart(&mut self, watched: Option<&[&PodSpec]>) {
        let saved = self.host.disk.state.as_deref().map(|state| Saved::decode(state).unwrap());
        self.controller =
            Controller::new(self.allocator(), self.nesting, saved.unwrap_or_default(), self.host.now);
        (self.host.inbox, self.host.disk.under_way) = (Inbox::default(), None);
        self.controller.set_steering(self.steers);
        self.controller.set_reporting(self.reports);
        self.outputs.clear();
        self.set_policies(self.host.policies);
        if let Some(watched) = watched {
            self.watch(PodEvent::ListAsked);
            self.list(watched);
        }
        self.synchronize();
    }

    pub(crate) fn synchronize(&mut self) {
        let listed = self.containers.values().map(|(sandbox, container)| Listed {
            sandbox: sandbox.clone(),
            running: vec![container.clone()],
            created: Vec::new(),
        });
        let listed: Vec<_> = listed.collect();
        self.describe(&listed.iter().map(|pod| pod.sandbox.clone()).collect::<Vec<_>>());
        self.controller.expect_fragile(self.fragile.clone());
        let updates = self.call(async |controller, by, host| controller.synchronize(listed, by, host).await);
        self.apply(updates);
    }

    /// Gives the controller an event, and all that follows from it at once.
    pub(crate) fn send(&mut self, event: Event) {
        self.controller.handle(event, &mut self.host);
        self.catch_up();
    }

    pub(crate) fn watch(&mut self, event: PodEvent) {
        self.send(Event::Pods(event));
    }

    pub(crate) fn show(&mut self, pod: &PodSpec) {
        self.show_as(pod, |_| {});
    }

    pub(crate) fn show_as(&mut self, pod: &PodSpec, describe: impl FnOnce(&mut Manifest)) {
        let mut manifest = self.manifest(pod);
        describe(&mut manifest);
        self.watch(PodEvent::Changed(manifest));
    }

    pub(crate) fn configure_queue(&mut self, change: impl FnOnce(&mut QueueSettings)) {
        let mut settings = QueueSettings::default();
        change(&mut settings);
        self.controller.configure_queue(settings);
    }

    pub(crate) fn set_claim_alignment(&mut self, alignment: ClaimAlignment) {
        self.controller.set_claim_alignment(alignment);
    }

    pub(crate) fn list(&mut self, pods: &[&PodSpec]) {
        self.watch(PodEvent::Listed(pods.iter().map(|&pod| self.manifest(pod)).collect()));
    }

    /// A kubelet that is at work has these policies, and says so.
    pub(crate) fn set_policies(&mut self, policies: KubeletPolicies) {
        self.host.policies = policies;
        self.send(Event::KubeletPolicies { answer: Some(policies), is_at_work: true });
    }

    /// The kubelet's files give these CPUs to the containers of `pod`, and nothing else.
    pub(crate) fn set_kubelet_files(&mut self, pod: &PodSpec, placed: &[(&str, &str)]) {
        let entries = placed.iter().map(|(name, cpus)| placement(&pod.uid, name, cpus.parse().unwrap()));
        self.host.kubelet_files = Some(entries.collect());
    }

    pub(crate) fn command(&mut self, command: Command) -> Result<Done, CommandError> {
        self.send(Event::Command(command));
        self.take(|output| if let Output::Command(outcome) = output { Some(outcome) } else { None })
    }

    /// Takes the outputs up to the first that `pick` accepts.
    pub(crate) fn take<T>(&mut self, pick: impl Fn(Output) -> Option<T>) -> T {
        loop {
            if let Some(picked) = pick(self.outputs.remove(0)) {
                return picked;
            }
        }
    }

    /// Shows the pod on the watch, runs its init containers to their end and starts the rest.
    pub(crate) fn run(&mut self, pod: &PodSpec) -> Result<(), Denied> {
        self.show(pod);
        for container in &pod.containers {
            self.start(pod, container.name.as_str())?;
            if container.role == Role::Init {
                self.stop(pod, container.name.as_str());
            }
        }
        Ok(())
    }

    pub(crate) fn start(&mut self, pod: &PodSpec, name: &str) -> Result<(), Denied> {
        self.create(pod, name)?;
        self.confirm(pod, name);
        Ok(())
    }

    pub(crate) fn create(&mut self, pod: &PodSpec, name: &str) -> Result<(), Denied> {
        self.create_in(sandbox(pod), pod, name, CgroupSettings::default())
    }

    /// Creates a container that the kubelet or another plugin has pinned to `cpus`.
    pub(crate) fn create_pinned(&mut self, pod: &PodSpec, name: &str, cpus: &str) -> Result<(), Denied> {
        self.create_in(sandbox(pod), pod, name, CgroupSettings::on(cpus.parse().unwrap()))
    }

    pub(crate) fn create_in(
        &mut self,
        sandbox: Sandbox,
        pod: &PodSpec,
        name: &str,
        settings: CgroupSettings,
    ) -> Result<(), Denied> {
        let mut container = self.new_container(&sandbox, pod, name, settings);
        self.describe(std::slice::from_ref(&sandbox));
        let created = self.call(async |controller, by, host| {
            controller.create_container(&sandbox, container.clone(), by, host).await
        })?;
        container.settings.overlay(&created.settings);
        self.insert(pod, sandbox, container);
        self.apply(created.updates);
        Ok(())
    }

    pub(crate) fn confirm(&mut self, pod: &PodSpec, name: &str) {
        let (sandbox, container) = self.containers[&key(pod, name)].clone();
        self.call(async |controller, by, host| {
            controller.start_container(&sandbox, container.clone(), by, host).await;
        });
        self.send(Event::Started(Box::new((sandbox, container))));
    }

    /// Starts a container that berth does not hear of, on `cpus` if another manager pinned it, which like the
    /// kubelet also lifts the quota.
    pub(crate) fn start_unseen(&mut self, pod: &PodSpec, name: &str, cpus: Option<&str>) {
        let settings = CgroupSettings {
            cpus: cpus.map(|cpus| cpus.parse().unwrap()),
            mems: None,
            no_quota: cpus.is_some(),
        };
        let container = self.new_container(&sandbox(pod), pod, name, settings);
        self.insert(pod, sandbox(pod), container);
    }

    /// Asks for a resize, which the runtime then carries out or silently does not.
    pub(crate) fn resize(
        &mut self,
        pod: &PodSpec,
        name: &str,
        milli: u64,
        succeeds: bool,
    ) -> Result<(), Denied> {
        let (sandbox, container) = self.containers[&key(pod, name)].clone();
        let change =
            Change { figures: Requests { cpu: MilliCpu(milli), ..Requests::default() }, ..Change::default() };
        let updates = self.call(async |controller, by, host| {
            controller.update_container(&sandbox, container.clone(), &change, by, host).await
        })?;
        if succeeds {
            self.resize_unseen(pod, name, milli);
            self.apply(updates);
            self.send(Event::Resized(container.id));
        }
        Ok(())
    }

    pub(crate) fn resize_unseen(&mut self, pod: &PodSpec, name: &str, milli: u64) {
        let (_, container) = self.containers.get_mut(&key(pod, name)).unwrap();
        (container.figures.cpu, container.settings.no_quota) = (MilliCpu(milli), false);
    }

    /// Goes on with the present `machine` and `policy`.
    pub(crate) fn reconfigure(&mut self) {
        self.send(Event::Reconfigured(Some(Box::new(self.allocator()))));
        self.report_stop("another");
    }

    pub(crate) fn stop(&mut self, pod: &PodSpec, name: &str) {
        let id = self.container(pod, name).id.clone();
        self.stop_unseen(pod, name);
        self.report_stop(id.as_str());
    }

    /// The runtime has no pause containers, so a pod's cgroup is empty without its own.
    pub(crate) fn stop_unseen(&mut self, pod: &PodSpec, name: &str) {
        let (sandbox, container) = self.containers.remove(&key(pod, name)).unwrap();
        self.host.occupancy.remove(&container.cgroup.unwrap());
        if self.containers.values().all(|(other, _)| other.uid != pod.uid) {
            self.host.occupancy.insert(sandbox.cgroup, Occupancy::Empty);
        }
    }

    pub(crate) fn stop_sandbox(&mut self, pod: &PodSpec) {
        self.send(Event::SandboxStopped(sandbox(pod)));
    }

    /// Ends the pod's containers and removes its cgroup, without a word to berth.
    pub(crate) fn vanish(&mut self, pod: &PodSpec) {
        for (_, (_, container)) in self.containers.extract_if(.., |_, (sandbox, _)| sandbox.uid == pod.uid) {
            self.host.occupancy.remove(&container.cgroup.unwrap());
        }
        self.host.occupancy.remove(&sandbox(pod).cgroup);
    }

    /// Tells berth that the pod is gone, and does not wait for the sweep.
    pub(crate) fn remove(&mut self, pod: &PodSpec) {
        self.vanish(pod);
        self.stop_sandbox(pod);
        self.watch(PodEvent::Deleted(pod.uid.clone()));
    }

    pub(crate) fn delete(&mut self, pod: &PodSpec) {
        self.remove(pod);
        self.pass(Duration::from_millis(100));
    }

    /// Waits for the next regular sweep.
    pub(crate) fn sweep(&mut self) {
        self.wait(5);
    }

    pub(crate) fn wait(&mut self, seconds: u64) {
        self.pass(Duration::from_secs(seconds));
    }

    pub(crate) fn pass(&mut self, time: Duration) {
        let end = self.host.now + time;
        while self.host.now < end {
            let saved_at = self.host.disk.under_way.as_ref().map_or(end, |(due, _)| *due);
            self.host.now = self.wake_at.min(saved_at).min(end);
            self.catch_up();
        }
    }

    pub(crate) fn container(&self, pod: &PodSpec, name: &str) -> &Container {
        &self.containers[&key(pod, name)].1
    }

    /// Where a container runs: on what its cgroup and each one above it have in common.
    pub(crate) fn cpus(&self, pod: &PodSpec, name: &str) -> String {
        let (sandbox, container) = &self.containers[&key(pod, name)];
        let tier = Some(&sandbox.tiers[0]).filter(|_| sandbox.qos != Qos::Guaranteed);
        let set = |cgroup: Option<&CgroupPath>| self.host.cgroups.get(cgroup?)?.cpus.as_ref();
        let own = set(container.cgroup.as_ref()).or(container.settings.cpus.as_ref());
        let levels = [set(tier), set(Some(&sandbox.cgroup)), own];
        let narrow =
            |above: CpuSet, level: &CpuSet| if above.intersects(level) { &above & level } else { above };
        levels.into_iter().flatten().fold(self.machine.cpus().clone(), narrow).to_string()
    }

    /// The cpuset of a Guaranteed pod's own cgroup.
    pub(crate) fn pod_cpus(&self, pod: &PodSpec) -> String {
        self.host.cgroups[&sandbox(pod).cgroup].cpus.as_ref().unwrap().to_string()
    }

    /// The memory nodes that a container is bound to.
    pub(crate) fn mems(&self, pod: &PodSpec, name: &str) -> String {
        self.container(pod, name).settings.mems.as_ref().map_or("any".into(), ToString::to_string)
    }

    /// Whether the quota is lifted from the container, and from its pod.
    pub(crate) fn unlimited(&self, pod: &PodSpec, name: &str) -> (bool, bool) {
        (self.container(pod, name).settings.no_quota, self.host.cgroups[&sandbox(pod).cgroup].no_quota)
    }

    /// The CPUs that some pod holds.
    pub(crate) fn held(&self) -> String {
        self.view().ledger().exclusive_cpus().to_string()
    }

    /// Takes the outputs, and returns the notices among them.
    pub(crate) fn notices(&mut self) -> String {
        let line =
            |output| if let Output::Notice(notice) = output { Some(format!("{notice}\n")) } else { None };
        mem::take(&mut self.outputs).into_iter().filter_map(line).collect()
    }

    /// How many containers the outputs count as missed.
    pub(crate) fn missed(&self) -> u64 {
        self.outputs.iter().map(|output| if let Output::Missed(count) = output { *count } else { 0 }).sum()
    }

    /// The containers that are listed as running without their place.
    pub(crate) fn unpinned(&self) -> Vec<String> {
        let unpinned = self.view().unplaced().filter(|unplaced| !unplaced.is_refused);
        unpinned.map(|unplaced| format!("{}/{}", unplaced.pod.name, unplaced.container)).collect()
    }

    fn allocator(&self) -> Allocator {
        Allocator::new(self.machine.clone(), &self.policy).unwrap().with_classes(self.classes.clone())
    }

    fn manifest(&self, pod: &PodSpec) -> Manifest {
        let mut manifest = Manifest::new(pod.clone());
        manifest.metadata = self.metadata.get(&pod.uid).cloned().unwrap_or_default();
        manifest
    }

    fn describe(&mut self, sandboxes: &[Sandbox]) {
        let metadata = |uid| self.metadata.get(uid).cloned().unwrap_or_default();
        self.controller.expect_metadata(sandboxes.iter().map(|sandbox| (sandbox, metadata(&sandbox.uid))));
    }

    /// Makes one of the runtime's calls, which must be answered in time.
    fn call<T>(&mut self, call: impl AsyncFnOnce(&mut Controller, Instant, &mut Fake) -> T) -> T {
        let deadline = self.host.now + NRI_TIMEOUT;
        let reply = poll(call(&mut self.controller, deadline, &mut self.host)).unwrap();
        assert!(self.host.now < deadline, "the reply is late");
        self.catch_up();
        reply
    }

    fn catch_up(&mut self) {
        loop {
            self.wake_at = self.controller.run_pending(&mut self.host);
            self.outputs.extend(self.controller.take_outputs());
            self.host.finish_save(self.host.now);
            let Some(event) = self.host.inbox.pop() else { break };
            self.controller.handle(event, &mut self.host);
        }
    }

    fn report_stop(&mut self, id: &str) {
        let updates =
            self.call(async |controller, by, host| controller.stop_container(&id.into(), by, host).await);
        self.apply(updates);
    }

    fn new_container(
        &mut self,
        sandbox: &Sandbox,
        pod: &PodSpec,
        name: &str,
        settings: CgroupSettings,
    ) -> Container {
        self.host.occupancy.entry(sandbox.cgroup.clone()).or_insert(Occupancy::Empty);
        self.runs += 1;
        let declared = pod.containers.iter().find(|container| container.name.as_str() == name);
        Container {
            id: format!("run{}", self.runs).as_str().into(),
            name: name.into(),
            cgroup: Some(format!("{}/run{}", sandbox.cgroup, self.runs).as_str().into()),
            figures: declared
                .map(|spec| Requests { cpu: spec.cpu, memory: spec.memory.clone() })
                .unwrap_or_default(),
            settings,
        }
    }

    fn insert(&mut self, pod: &PodSpec, sandbox: Sandbox, container: Container) {
        for cgroup in container.cgroup.iter().chain([&sandbox.cgroup]) {
            self.host.occupancy.insert(cgroup.clone(), Occupancy::Populated);
        }
        self.containers.insert(key(pod, container.name.as_str()), (sandbox, container));
    }

    fn apply(&mut self, updates: Vec<Update>) {
        for update in updates {
            for (_, container) in
                self.containers.values_mut().filter(|(_, container)| container.id == update.id)
            {
                container.settings.overlay(&update.settings);
            }
            self.updates.push(update);
        }
    }
}

fn key(pod: &PodSpec, name: &str) -> (String, String) {
    (pod.uid.to_string(), name.to_owned())
}
