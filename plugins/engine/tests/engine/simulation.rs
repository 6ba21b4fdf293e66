//! Seeded runs of a node on which everything goes wrong in turn, with the promises checked after each step.

use std::collections::{BTreeMap, VecDeque};

use berth_managers::{MemoryPolicy, PodSpec, Policy, Role, Scope, TopologyPolicy};
use berth_topology::CpuSet;
use fastrand::Rng;

use crate::node::{Node, burstable, machine, pod, sandbox};

/// The variable `SEEDS` sets another number.
const SEEDS: u64 = 150;
const STEPS: usize = 300;

#[test]
fn the_promises_hold_through_crashes_late_events_and_a_full_disk() {
    let seeds = std::env::var("SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    let placed: usize = (0..seeds).map(|seed| World::new(seed).run()).sum();
    assert!(placed > 1000, "only {placed} containers were pinned, which proves little");
}

struct World {
    seed: u64,
    rng: Rng,
    node: Node,
    is_up: bool,
    pods: Vec<Life>,
    /// What the watch has yet to deliver: a pod, and whether it was deleted. `None` is the first list.
    lagging: VecDeque<Option<(PodSpec, bool)>>,
    /// Where each run of a container was first seen pinned.
    pinned: BTreeMap<String, String>,
    /// What has happened, for the message of a failure.
    story: String,
}

/// A pod as the kubelet works through it.
struct Life {
    spec: PodSpec,
    next: usize,
    running: Vec<usize>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let policy = Policy {
            memory: if rng.bool() {
                MemoryPolicy::Static { reserved: [].into() }
            } else {
                MemoryPolicy::None
            },
            topology: rng.choice(TopologyPolicy::ALL).unwrap(),
            scope: if rng.bool() { Scope::Pod } else { Scope::Container },
            ..Policy::default()
        };
        let node = Node::with(machine(2, 2), policy);
        Self {
            seed,
            rng,
            node,
            is_up: true,
            pods: Vec::new(),
            lagging: VecDeque::new(),
            pinned: BTreeMap::new(),
            story: String::new(),
        }
    }

    /// Returns how many containers were pinned.
    fn run(mut self) -> usize {
        for step in 0..STEPS {
            let pod = (!self.pods.is_empty()).then(|| self.rng.usize(..self.pods.len()));
            match (self.rng.u8(..100), pod) {
                (..12, _) if self.pods.len() < 6 => self.schedule(step),
                (..52, Some(pod)) => self.advance(pod),
                (..58, Some(pod)) => self.crash_container(pod),
                (..61, Some(pod)) => self.replace_sandbox(pod),
                (..67, Some(pod)) => self.delete(pod),
                (..70, _) => self.is_up = false,
                (..72, _) => self.node.disk.full.set(self.rng.bool()),
                (..82, _) if !self.is_up => self.restart(),
                (..94, _) => self.deliver(),
                _ if self.is_up => self.node.wait(self.rng.u64(..20)),
                _ => {}
            }
            if self.is_up {
                self.node.reply();
                self.check(step);
            }
        }
        self.wind_down();
        self.pinned.len()
    }

    fn schedule(&mut self, step: usize) {
        let name = format!("{}{step}", if self.rng.u8(..6) == 0 { "static" } else { "pod" });
        let mut containers = Vec::new();
        for (name, chance) in [("side1", 1), ("init1", 2), ("init2", 1), ("side2", 1), ("a", 6), ("b", 2)] {
            if self.rng.u8(..6) < chance {
                containers.push((name, self.rng.choice([500, 1000, 1000, 2000, 3000]).unwrap()));
            }
        }
        let spec = if self.rng.u8(..5) == 0 { burstable(&name) } else { pod(&name, &containers) };
        self.tell_watch(&spec, false);
        self.pods.push(Life { spec, next: 0, running: Vec::new() });
    }

    /// Starts a container that has crashed, or else ends the running init container and starts the next one.
    fn advance(&mut self, pod: usize) {
        let Life { spec, next, running } = &self.pods[pod];
        let is_init = |index: &usize| spec.containers[*index].role == Role::Init;
        let crashed = (0..*next).find(|index| !is_init(index) && !running.contains(index));
        let Some(index) = crashed.or(Some(*next).filter(|&next| next < spec.containers.len())) else {
            return;
        };
        if let Some(init) = running.iter().copied().find(is_init).filter(|_| crashed.is_none()) {
            self.stop(pod, init);
        }
        let life = &mut self.pods[pod];
        let name = life.spec.containers[index].name.as_str();
        self.story += &format!("start {}/{name}, seen: {}\n", life.spec.uid, self.is_up);
        if !self.is_up {
            self.node.start_unseen(&life.spec, name, None);
        } else {
            self.node.sweep();
            if self.node.start(&life.spec, name).is_err() {
                return;
            }
        }
        life.running.push(index);
        life.next = life.next.max(index + 1);
    }

    fn crash_container(&mut self, pod: usize) {
        let Some(&index) = self.rng.choice(&self.pods[pod].running) else { return };
        self.stop(pod, index);
        let life = &mut self.pods[pod];
        if life.spec.containers[index].role == Role::Init {
            life.next = index;
        }
    }

    fn replace_sandbox(&mut self, pod: usize) {
        self.pods[pod].running.clone().into_iter().for_each(|index| self.stop(pod, index));
        self.pods[pod].next = 0;
        // A restarted containerd sends no pod events.
        if self.is_up && self.rng.bool() {
            self.node.engine.sandbox_stopped(&sandbox(&self.pods[pod].spec));
        }
    }

    fn delete(&mut self, pod: usize) {
        self.replace_sandbox(pod);
        let Life { spec, .. } = self.pods.swap_remove(pod);
        self.node.vanish(&spec);
        self.tell_watch(&spec, true);
    }

    fn stop(&mut self, pod: usize, index: usize) {
        let life = &mut self.pods[pod];
        life.running.retain(|&running| running != index);
        let name = life.spec.containers[index].name.as_str();
        self.story += &format!("stop {}/{name}\n", life.spec.uid);
        if self.is_up { self.node.stop(&life.spec, name) } else { self.node.stop_unseen(&life.spec, name) }
    }

    fn restart(&mut self) {
        if self.rng.u8(..5) == 0 {
            self.node.disk.state.take();
        }
        self.story += &format!("restart, with state: {}\n", self.node.disk.state.borrow().is_some());
        self.node.restart(None);
        (self.is_up, self.lagging) = (true, [None].into());
    }

    fn tell_watch(&mut self, pod: &PodSpec, is_deleted: bool) {
        if !sandbox(pod).is_static {
            self.lagging.push_back(Some((pod.clone(), is_deleted)));
        }
    }

    fn deliver(&mut self) {
        match self.lagging.pop_front().filter(|_| self.is_up) {
            None => return,
            Some(Some((pod, false))) => self.node.engine.pod_changed(pod, false),
            Some(Some((pod, true))) => self.node.engine.pod_deleted(&pod.uid),
            Some(None) => {
                self.lagging.clear();
                self.node.engine.pod_list_asked();
                let watched = self.pods.iter().filter(|life| !sandbox(&life.spec).is_static);
                self.node.engine.pods_listed(watched.map(|life| (life.spec.clone(), false)));
            }
        }
        self.node.sweep();
    }

    fn check(&mut self, step: usize) {
        self.story += &self.node.notices();
        let at = format_args!("{}seed {}, step {step}", self.story, self.seed);
        assert_eq!(self.node.engine.audit(), [], "{at}");
        let running = self.pods.iter().flat_map(|life| {
            life.running.iter().map(|&index| (&life.spec, &life.spec.containers[index].name))
        });
        let places: Vec<_> =
            running.map(|(pod, name)| (pod, name, self.node.cpus(pod, name.as_str()))).collect();
        for (pod, name, cpus) in &places {
            let run = self.node.container(pod, name.as_str()).id.to_string();
            assert!(
                self.pinned.get(&run).is_none_or(|first| first == cpus),
                "{at}: {}/{name} has moved",
                pod.uid
            );
            let grant = self.node.engine.ledger().get(&pod.uid).and_then(|pod| pod.grant(name));
            let Some(own) = grant.map(|grant| &grant.cpus).filter(|own| !own.is_empty()) else { continue };
            assert_eq!(*cpus, own.to_string(), "{at}: {}/{name} is not on its CPUs", pod.uid);
            assert_eq!(self.node.unlimited(pod, name.as_str()), (true, true), "{at}");
            let on_them = places.iter().filter(|(.., cpus)| cpus.parse::<CpuSet>().unwrap().intersects(own));
            assert_eq!(on_them.count(), 1, "{at}: {}/{name} has company", pod.uid);
            self.pinned.insert(run, cpus.clone());
        }
    }

    fn wind_down(&mut self) {
        self.node.disk.full.set(false);
        if !self.is_up {
            self.restart();
        }
        while !self.pods.is_empty() {
            self.delete(0);
        }
        while !self.lagging.is_empty() {
            self.deliver();
        }
        self.node.wait(5);
        assert_eq!(self.node.engine.ledger().iter().count(), 0, "seed {}: something has leaked", self.seed);
    }
}
