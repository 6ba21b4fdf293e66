//! A model of the kubelet, the runtime and the kernel around one engine.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use berth_engine::{
    Change, Container, Denied, Engine, Facts, Listed, Mode, Sandbox, SaveError, Saved, Storage, Update,
};
use berth_managers::{
    Allocator, CgroupPath, CgroupSettings, ContainerSpec, MemoryKind, MilliCpu, Occupancy, PodName, PodSpec,
    Policy, Qos, Requests, Role, SettingsByCgroup,
};
use berth_topology::{CpuSet, Machine, Shape};

pub(crate) struct Node {
    pub(crate) engine: Engine<Disk>,
    pub(crate) disk: Disk,
    pub(crate) now: Instant,
    pub(crate) policy: Policy,
    pub(crate) machine: Machine,
    /// What the kernel and the kubelet would say, if asked.
    pub(crate) facts: Facts,
    /// Every container update that a reply has carried.
    pub(crate) updates: Vec<Update>,
    containers: BTreeMap<(String, String), (Sandbox, Container)>,
    /// The pod cgroups that exist.
    sandboxes: BTreeSet<CgroupPath>,
    /// Goals once met stay in the kernel, whether or not the engine still states them.
    cgroups: SettingsByCgroup,
    runs: u32,
}

#[derive(Clone, Default)]
pub(crate) struct Disk {
    pub(crate) state: Rc<RefCell<Option<Vec<u8>>>>,
    pub(crate) full: Rc<Cell<bool>>,
}

impl Storage for Disk {
    fn save(&mut self, state: Vec<u8>) -> Result<(), SaveError> {
        if self.full.get() {
            return Err("no space left on device".into());
        }
        self.state.replace(Some(state));
        Ok(())
    }
}

/// A Guaranteed pod. Containers are named `init…`, `side…` or otherwise for their role, and ask for 1 GiB.
pub(crate) fn pod(name: &str, containers: &[(&str, u64)]) -> PodSpec {
    let container = |&(name, milli): &(&str, u64)| ContainerSpec {
        name: name.into(),
        role: match name.get(..4) {
            Some("init") => Role::Init,
            Some("side") => Role::Sidecar,
            _ => Role::App,
        },
        cpu: MilliCpu(milli),
        memory: [(MemoryKind::Ordinary, 1 << 30)].into(),
        devices: [].into(),
    };
    PodSpec {
        uid: name.into(),
        name: PodName { namespace: "default".into(), name: name.into() },
        qos: Qos::Guaranteed,
        containers: containers.iter().map(container).collect(),
        pod_level_resources: false,
        node_critical: false,
    }
}

pub(crate) fn burstable(name: &str) -> PodSpec {
    PodSpec { qos: Qos::Burstable, ..pod(name, &[("app", 1000)]) }
}

/// The sandbox of a pod, which is a static one if its name says so.
pub(crate) fn sandbox(pod: &PodSpec) -> Sandbox {
    let peak = |amount: &dyn Fn(&ContainerSpec) -> u64| {
        let (mut lasting, mut peak) = (0, 0);
        for container in &pod.containers {
            peak = peak.max(lasting + amount(container));
            lasting += if container.role == Role::Init { 0 } else { amount(container) };
        }
        peak
    };
    let tier = if pod.qos == Qos::Guaranteed { "/pods" } else { "/pods/burstable" };
    Sandbox {
        id: pod.uid.as_str().into(),
        uid: pod.uid.clone(),
        name: pod.name.clone(),
        qos: pod.qos,
        is_static: pod.name.name.starts_with("static"),
        cgroup: format!("{tier}/{}", pod.uid).as_str().into(),
        tiers: ["/pods/burstable".into(), "/pods/besteffort".into()],
        totals: Requests {
            cpu: MilliCpu(peak(&|container| container.cpu.0)),
            memory: [(MemoryKind::Ordinary, peak(&|container| container.memory[&MemoryKind::Ordinary]))]
                .into(),
        },
    }
}

pub(crate) fn machine(sockets: u16, threads_per_core: u16) -> Machine {
    let shape = Shape {
        sockets,
        nodes_per_socket: 1,
        caches_per_node: 1,
        cores_per_cache: 4,
        threads_per_core,
        node_memory: 8 << 30,
        node_hugepages: [(1 << 30, 2)].into(),
    };
    Machine::uniform(shape).unwrap()
}

impl Node {
    /// An enforcing node with a synchronized runtime and an empty, working watch.
    pub(crate) fn new() -> Self {
        Self::with(machine(1, 2), Policy::default())
    }

    pub(crate) fn with(machine: Machine, policy: Policy) -> Self {
        let (disk, now) = (Disk::default(), Instant::now());
        let allocator = Allocator::new(machine.clone(), &policy).unwrap();
        let mut node = Self {
            engine: Engine::new(allocator, Saved::default(), disk.clone(), now),
            disk,
            now,
            policy,
            machine,
            facts: Facts::default(),
            updates: Vec::new(),
            containers: BTreeMap::new(),
            sandboxes: BTreeSet::new(),
            cgroups: SettingsByCgroup::new(),
            runs: 0,
        };
        node.restart(Some(&[]));
        node
    }

    /// Starts a new engine on what is on disk. The watch lists `watched`, or has not answered.
    pub(crate) fn restart(&mut self, watched: Option<&[&PodSpec]>) {
        let saved = self.disk.state.borrow().as_deref().map(|state| Saved::decode(state).unwrap());
        let allocator = Allocator::new(self.machine.clone(), &self.policy).unwrap();
        self.engine = Engine::new(allocator, saved.unwrap_or_default(), self.disk.clone(), self.now);
        self.engine.set_mode(Mode::Enforce, self.now);
        if let Some(watched) = watched {
            self.engine.pod_list_asked();
            self.engine.pods_listed(watched.iter().map(|&pod| (pod.clone(), false)));
        }
        let listed = self.containers.values().map(|(sandbox, container)| Listed {
            sandbox: sandbox.clone(),
            running: vec![container.clone()],
            created: Vec::new(),
        });
        self.engine.synchronize(listed.collect(), self.now);
        self.reply();
    }

    /// Shows the pod on the watch, runs its init containers to their end and starts the rest.
    pub(crate) fn run(&mut self, pod: &PodSpec) -> Result<(), Denied> {
        self.engine.pod_changed(pod.clone(), false);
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
        self.create_with(pod, name, CgroupSettings::default())
    }

    pub(crate) fn create_with(
        &mut self,
        pod: &PodSpec,
        name: &str,
        settings: CgroupSettings,
    ) -> Result<(), Denied> {
        let (sandbox, mut container) = self.new_container(pod, name, settings);
        let created = self.engine.create(&sandbox, container.clone(), &self.facts, self.now)?;
        container.settings.overlay(&created.settings);
        self.containers.insert(key(pod, name), (sandbox, container));
        self.apply(created.updates);
        Ok(())
    }

    pub(crate) fn confirm(&mut self, pod: &PodSpec, name: &str) {
        let (sandbox, container) = self.containers[&key(pod, name)].clone();
        self.engine.starting(&sandbox, container.clone(), self.now);
        self.engine.started(&sandbox, container, self.now);
        self.apply(Vec::new());
    }

    /// Starts a container that the engine does not hear of, on `cpus` if another manager pinned it, which
    /// like the kubelet also lifts the quota.
    pub(crate) fn start_unseen(&mut self, pod: &PodSpec, name: &str, cpus: Option<&str>) {
        let settings = CgroupSettings {
            cpus: cpus.map(|cpus| cpus.parse().unwrap()),
            mems: None,
            no_quota: cpus.is_some(),
        };
        let started = self.new_container(pod, name, settings);
        self.containers.insert(key(pod, name), started);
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
        let updates = self.engine.update(&sandbox, container.clone(), &change, &self.facts, self.now)?;
        if succeeds {
            self.resize_unseen(pod, name, milli);
            self.apply(updates);
            self.engine.updated(&container.id, self.now);
        }
        self.apply(Vec::new());
        Ok(())
    }

    pub(crate) fn resize_unseen(&mut self, pod: &PodSpec, name: &str, milli: u64) {
        let (_, container) = self.containers.get_mut(&key(pod, name)).unwrap();
        (container.figures.cpu, container.settings.no_quota) = (MilliCpu(milli), false);
    }

    /// Goes on with the present `machine` and `policy`.
    pub(crate) fn reconfigure(&mut self) {
        self.engine.reconfigure(Allocator::new(self.machine.clone(), &self.policy).unwrap(), self.now);
        self.reply();
    }

    pub(crate) fn stop(&mut self, pod: &PodSpec, name: &str) {
        let (_, container) = self.containers.remove(&key(pod, name)).unwrap();
        self.engine.ended(&container.id);
        self.reply();
    }

    pub(crate) fn stop_unseen(&mut self, pod: &PodSpec, name: &str) {
        self.containers.remove(&key(pod, name));
    }

    /// Ends the pod's containers and removes its cgroup, without a word to the engine.
    pub(crate) fn vanish(&mut self, pod: &PodSpec) {
        self.containers.retain(|_, (sandbox, _)| sandbox.uid != pod.uid);
        self.sandboxes.remove(&sandbox(pod).cgroup);
    }

    pub(crate) fn delete(&mut self, pod: &PodSpec) {
        self.vanish(pod);
        self.engine.sandbox_stopped(&sandbox(pod));
        self.engine.pod_deleted(&pod.uid);
        self.sweep();
    }

    /// Sweeps with the truth about a runtime that has no pause containers.
    pub(crate) fn sweep(&mut self) {
        let mut survey = self.engine.begin_sweep(self.now);
        survey.look(|cgroup| {
            Some(if self.containers.values().any(|(sandbox, _)| sandbox.cgroup == *cgroup) {
                Occupancy::Populated
            } else if self.sandboxes.contains(cgroup) {
                Occupancy::Empty
            } else {
                Occupancy::Gone
            })
        });
        self.engine.finish_sweep(survey, self.now);
        self.apply(Vec::new());
    }

    pub(crate) fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        let devices = self.facts.devices.clone().filter(|_| self.engine.awaits_devices());
        self.engine.tick(devices, self.now);
        self.sweep();
    }

    /// Answers some event that can carry updates.
    pub(crate) fn reply(&mut self) {
        let updates = self.engine.take_updates();
        self.apply(updates);
    }

    pub(crate) fn container(&self, pod: &PodSpec, name: &str) -> &Container {
        &self.containers[&key(pod, name)].1
    }

    /// Where a container runs: on what its cgroup and each one above it have in common.
    pub(crate) fn cpus(&self, pod: &PodSpec, name: &str) -> String {
        let (sandbox, container) = &self.containers[&key(pod, name)];
        let tier = Some(&sandbox.tiers[0]).filter(|_| sandbox.qos != Qos::Guaranteed);
        let set = |cgroup: Option<&CgroupPath>| self.cgroups.get(cgroup?)?.cpus.as_ref();
        let own = set(container.cgroup.as_ref()).or(container.settings.cpus.as_ref());
        let levels = [set(tier), set(Some(&sandbox.cgroup)), own];
        let narrow =
            |above: CpuSet, level: &CpuSet| if above.intersects(level) { &above & level } else { above };
        levels.into_iter().flatten().fold(self.machine.cpus().clone(), narrow).to_string()
    }

    /// The memory nodes that a container is bound to.
    pub(crate) fn mems(&self, pod: &PodSpec, name: &str) -> String {
        self.container(pod, name).settings.mems.as_ref().map_or("any".into(), ToString::to_string)
    }

    /// Whether the quota is lifted from the container, and from its pod.
    pub(crate) fn unlimited(&self, pod: &PodSpec, name: &str) -> (bool, bool) {
        (self.container(pod, name).settings.no_quota, self.cgroups[&sandbox(pod).cgroup].no_quota)
    }

    /// The CPUs that some pod holds.
    pub(crate) fn held(&self) -> String {
        self.engine.ledger().exclusive_cpus().to_string()
    }

    pub(crate) fn notices(&mut self) -> String {
        self.engine.take_notices().iter().map(|notice| format!("{notice}\n")).collect()
    }

    fn new_container(&mut self, pod: &PodSpec, name: &str, settings: CgroupSettings) -> (Sandbox, Container) {
        let sandbox = sandbox(pod);
        self.sandboxes.insert(sandbox.cgroup.clone());
        self.runs += 1;
        let declared = pod.containers.iter().find(|container| container.name.as_str() == name);
        let container = Container {
            id: format!("run{}", self.runs).as_str().into(),
            name: name.into(),
            cgroup: Some(format!("{}/run{}", sandbox.cgroup, self.runs).as_str().into()),
            figures: declared
                .map(|spec| Requests { cpu: spec.cpu, memory: spec.memory.clone() })
                .unwrap_or_default(),
            settings,
        };
        (sandbox, container)
    }

    fn apply(&mut self, updates: Vec<Update>) {
        self.cgroups.extend(self.engine.take_goals().unwrap_or_default());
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
