//! A simulated node: berth's controller, pod watch and publisher, around a kubelet that starts whatever is bound to it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use berth_cluster::{Access, follow_pods};
use berth_engine::{
    Applied, CgroupChanges, Container, Controller, Event, Host, Job, KubeletPolicies, Nesting, Output,
    Quotas, Sandbox, Saved, Source,
};
use berth_managers::{
    Allocator, Bandwidth, CgroupPath, CpuOption, CpuPolicy, FreeHugepages, Manifest, MemoryPolicy, Occupancy,
    PodEvent, PodUid, Policy, Report, Requests, Reservation, TopologyPolicy,
};
use berth_topology::{Cache, Core, CpuId, CpuSet, Machine, NodeId, NumaNode, Parts, Socket};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout_at;

use self::common::{Inbox, poll};

#[path = "../../../plugins/engine/tests/common/mod.rs"]
mod common;

/// What the scheduler counts: all but the reserved core.
pub(super) const ALLOCATABLE_CPUS: u32 = 126;

const RETRY: Duration = Duration::from_secs(2);

/// How the nodes behave.
#[derive(Clone, Copy, Default)]
pub(super) struct Habits {
    /// They publish no report.
    pub(super) are_quiet: bool,
    pub(super) export_topology: bool,
    pub(super) report_delay: Duration,
    /// A pod's first container comes at a random time up to this long after its binding.
    pub(super) longest_pull: Duration,
}

/// What has happened to pods on all nodes, by name.
#[derive(Clone, Default)]
pub(super) struct Journal(Arc<Mutex<Entries>>);

#[derive(Default)]
pub(super) struct Entries {
    pub(super) started: BTreeSet<String>,
    /// With the first refusal.
    pub(super) refused: BTreeMap<String, String>,
    /// How many pods were placed before one that was bound to their node earlier.
    pub(super) overtakers: usize,
}

impl Journal {
    pub(super) fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Two sockets of two NUMA nodes, each with 128 GiB and two L3 caches of eight cores, whose threads are numbered in pairs.
pub(super) fn allocator() -> Result<Allocator> {
    let split = |count: u16| {
        (0..count).map(move |id| {
            (id, (id * (128 / count)..(id + 1) * (128 / count)).map(CpuId).collect::<CpuSet>())
        })
    };
    let node = |(id, cpus)| NumaNode {
        id: NodeId(id),
        cpus,
        memory: 128 << 30,
        hugepages: [].into(),
        gpu_memory: false,
    };
    let machine = Machine::new(Parts {
        sockets: split(2).map(|(id, cpus)| Socket { id: id.into(), cpus }).collect(),
        nodes: split(4).map(node).collect(),
        caches: split(8).map(|(id, cpus)| Cache { id: id.into(), cpus }).collect(),
        cores: split(64).map(|(_, cpus)| Core { cpus, kind: 0 }).collect(),
        distances: [].into(),
    })?;
    let policy = Policy {
        cpu: CpuPolicy::Static {
            reserved: Reservation::List("0-1".parse()?),
            options: [CpuOption::FullCores].into(),
        },
        memory: MemoryPolicy::Static { reserved: [].into() },
        topology: TopologyPolicy::SingleNode,
        ..Policy::default()
    };
    Ok(Allocator::new(machine, &policy)?)
}

/// Runs until it is dropped.
pub(super) async fn run(
    name: String,
    access: Access,
    habits: Habits,
    seed: u64,
    journal: Journal,
) -> Result<()> {
    let ((events, mut pods), (reports, latest)) = (mpsc::channel(64), watch::channel(None));
    let mut node = Node::new(habits, seed, journal)?;
    let work = async {
        loop {
            let wake_at = node.run_pending(&reports)?;
            if let Ok(event) = timeout_at(wake_at.into(), pods.recv()).await {
                node.on_pods(event.context("the pod watch has ended")?);
            }
        }
    };
    tokio::select! {
        outcome = work => outcome,
        () = follow_pods(name.clone(), access.clone(), events) => Ok(()),
        () = berth_scheduler::publish(name, access, latest, habits.export_topology) => Ok(()),
    }
}

struct Node {
    controller: Controller,
    host: Model,
    habits: Habits,
    random: fastrand::Rng,
    journal: Journal,
    /// In the order of their bindings, each with when the kubelet tries it next.
    unstarted: Vec<(Instant, Sandbox)>,
    delayed: VecDeque<(Instant, Arc<Report>)>,
}

/// Every job ends at once.
#[derive(Default)]
struct Model {
    inbox: Inbox,
    running: BTreeMap<PodUid, Sandbox>,
}

impl Node {
    fn new(habits: Habits, seed: u64, journal: Journal) -> Result<Self> {
        let (mut host, now) = (Model::default(), Instant::now());
        let mut controller = Controller::new(allocator()?, Nesting::Intersect, Saved::default(), now);
        controller.set_reporting(!habits.are_quiet);
        controller.handle(
            Event::KubeletPolicies { answer: Some(KubeletPolicies::None), is_at_work: true },
            &mut host,
        );
        poll(controller.synchronize(Vec::new(), now + RETRY, &mut host)).context("the controller hangs")?;
        let (random, unstarted, delayed) = (fastrand::Rng::with_seed(seed), Vec::new(), VecDeque::new());
        Ok(Self { controller, host, habits, random, journal, unstarted, delayed })
    }

    fn on_pods(&mut self, event: PodEvent) {
        match &event {
            PodEvent::Listed(pods) => pods.iter().for_each(|pod| self.admit(pod)),
            PodEvent::Changed(pod) => self.admit(pod),
            PodEvent::Deleted(uid) => {
                self.unstarted.retain(|(_, sandbox)| sandbox.uid != *uid);
                if let Some(sandbox) = self.host.running.remove(uid) {
                    self.host.inbox.push(Event::Removed(container(&sandbox).id));
                    self.host.inbox.push(Event::SandboxStopped(sandbox));
                }
            }
            _ => {}
        }
        self.host.inbox.push(Event::Pods(event));
    }

    fn admit(&mut self, Manifest { spec, .. }: &Manifest) {
        let is_known = self.host.running.contains_key(&spec.uid)
            || self.unstarted.iter().any(|(_, it)| it.uid == spec.uid);
        let Some(main) = spec.containers.first().filter(|_| !is_known) else { return };
        let sandbox = Sandbox {
            id: spec.uid.as_str().into(),
            uid: spec.uid.clone(),
            name: spec.name.clone(),
            qos: spec.qos,
            is_static: false,
            cgroup: format!("/pods/{}", spec.uid).as_str().into(),
            tiers: ["/pods/burstable".into(), "/pods/besteffort".into()],
            totals: Requests { cpu: main.cpu, memory: main.memory.clone() },
        };
        self.unstarted.push((Instant::now() + self.habits.longest_pull.mul_f64(self.random.f64()), sandbox));
    }

    /// Returns when more will be due.
    fn run_pending(&mut self, reports: &watch::Sender<Option<Arc<Report>>>) -> Result<Instant> {
        let wake_at = loop {
            let (wake_at, now) = (self.controller.run_pending(&mut self.host), Instant::now());
            if let Some(event) = self.host.inbox.pop() {
                self.controller.handle(event, &mut self.host);
            } else if let Some(position) = self.unstarted.iter().position(|&(due, _)| due <= now) {
                self.start(position)?;
            } else {
                break wake_at;
            }
        };
        let now = Instant::now();
        for output in self.controller.take_outputs() {
            if let Output::Report(report) = output {
                self.delayed.push_back((now + self.habits.report_delay, report));
            }
        }
        while let Some((_, report)) = self.delayed.pop_front_if(|(due, _)| *due <= now) {
            reports.send_replace(Some(report));
        }
        let timers =
            self.unstarted.iter().map(|&(due, _)| due).chain(self.delayed.front().map(|&(due, _)| due));
        Ok(timers.fold(wake_at, Instant::min))
    }

    fn start(&mut self, position: usize) -> Result<()> {
        let ((_, sandbox), deadline) = (self.unstarted.remove(position), Instant::now() + RETRY);
        let (mut container, name) = (container(&sandbox), sandbox.name.name.clone());
        match poll(self.controller.create_container(&sandbox, container.clone(), deadline, &mut self.host))
            .context("the controller hangs")?
        {
            Ok(created) => {
                container.settings.overlay(&created.settings);
                self.host.running.insert(sandbox.uid.clone(), sandbox.clone());
                poll(self.controller.start_container(&sandbox, container.clone(), deadline, &mut self.host));
                self.host.inbox.push(Event::Started(Box::new((sandbox, container))));
                let mut entries = self.journal.entries();
                entries.overtakers += usize::from(position > 0);
                entries.started.insert(name);
            }
            Err(denied) => {
                self.journal.entries().refused.entry(name).or_insert_with(|| denied.to_string());
                self.unstarted.insert(position, (deadline, sandbox));
            }
        }
        Ok(())
    }
}

/// Every pod has this one.
fn container(sandbox: &Sandbox) -> Container {
    let (id, figures) = (sandbox.uid.as_str().into(), sandbox.totals.clone());
    Container { id, name: "main".into(), cgroup: None, figures, settings: Default::default() }
}

impl Quotas for Model {
    fn bandwidth(&self, _: &CgroupPath) -> Result<Option<Bandwidth>, String> {
        Ok(None)
    }

    fn set_bandwidth(&mut self, _: &CgroupPath, _: Bandwidth) -> Result<(), String> {
        Err("nothing is throttled here".into())
    }
}

impl Host for Model {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn occupancy(&self, cgroup: &CgroupPath) -> Option<Occupancy> {
        let is_running = self.running.values().any(|sandbox| sandbox.cgroup == *cgroup);
        Some(if is_running { Occupancy::Populated } else { Occupancy::Gone })
    }

    fn free_hugepages(&self) -> FreeHugepages {
        FreeHugepages::new()
    }

    fn is_reconfiguring(&mut self) -> bool {
        false
    }

    fn apply(&mut self, _: CgroupChanges) {}

    fn start(&mut self, job: Job) {
        match job {
            Job::Save(_) => self.inbox.push(Event::Saved(Ok(()))),
            Job::Settle(_) | Job::SettleForGood(_) => self.inbox.push(Event::Applied(Applied::Yes)),
            _ => {}
        }
    }

    async fn wait(&mut self, source: Source, _: Instant) -> Option<Event> {
        self.inbox.pop_from(source)
    }
}
