//! What a kubelet is handed, and which pods stand in the way.

#![cfg(test)]

use berth_managers::{
    Allocation, Allocator, ContainerSpec, CpuOption, CpuPolicy, Entry, Ledger, MemoryKind, MemoryPolicy,
    MilliCpu, Obstacle, PodDevices, PodName, PodSpec, Policy, Qos, Readmission, Reservation, Resident, Role,
    Scope, TopologyPolicy,
};
use berth_topology::{CpuSet, Machine, Shape};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::Role::{App, Init, Sidecar};
use self::TopologyPolicy::{BestEffort, Restricted, SingleNode};

/// A role, whole CPUs and GiB. Containers are named by their position.
type Container = (Role, u64, u64);

/// Two NUMA nodes of 8 CPUs and 32 GiB. The first has the reserved core, 0 and 8.
struct Node {
    policy: Policy,
    pods: Vec<Resident>,
}

impl Node {
    fn new(topology: TopologyPolicy, scope: Scope, options: &[CpuOption]) -> Self {
        let cpu =
            CpuPolicy::Static { reserved: Reservation::Count(2), options: options.iter().copied().collect() };
        let memory = MemoryPolicy::Static { reserved: [].into() };
        Self { policy: Policy { cpu, memory, topology, scope, prefer_closest: false }, pods: Vec::new() }
    }

    fn allocator(&self) -> Allocator {
        let shape = Shape { sockets: 2, cores_per_cache: 4, threads_per_core: 2, ..Shape::default() };
        Allocator::new(Machine::uniform(shape).unwrap(), &self.policy).unwrap()
    }

    fn wait(&mut self, containers: &[Container]) {
        let name = self.pods.len().to_string();
        let container = |(index, &(role, cpus, gib)): (usize, &Container)| ContainerSpec {
            name: index.to_string().as_str().into(),
            role,
            cpu: MilliCpu((cpus * 1000).max(500)),
            memory: [(MemoryKind::Ordinary, gib << 30)].into(),
            devices: [].into(),
        };
        let spec = PodSpec {
            uid: name.as_str().into(),
            name: PodName { namespace: "default".into(), name },
            qos: Qos::Guaranteed,
            containers: containers.iter().enumerate().map(container).collect(),
            pod_level_resources: false,
            node_critical: false,
        };
        self.pods.push(Resident { spec, allocation: Allocation::default(), is_running: false });
    }

    /// Starts a pod, if it fits, and lets its init containers finish.
    fn try_run(&mut self, containers: &[Container]) -> bool {
        let mut ledger = Ledger::default();
        for pod in &self.pods {
            ledger.insert(pod.spec.uid.clone(), pod.allocation.clone());
        }
        self.wait(containers);
        let spec = self.pods.pop().unwrap().spec;
        let Ok(mut allocation) = self.allocator().admit(&ledger, &spec, &PodDevices::new()) else {
            return false;
        };
        allocation.grants.retain(|grant| grant.role != Init);
        self.pods.push(Resident { spec, allocation, is_running: true });
        true
    }

    fn run(mut self, pods: &[&[Container]]) -> Self {
        assert!(pods.iter().all(|containers| self.try_run(containers)));
        self
    }

    fn plan(&self) -> Readmission {
        Readmission::plan(&self.allocator(), &self.pods)
    }

    fn obstacles(&self) -> Vec<Obstacle> {
        self.plan().refused.into_iter().map(|(_, obstacle)| obstacle).collect()
    }

    fn entry(&self, pod: &str, container: &str) -> Entry {
        self.plan().entries[&pod.into()][&container.into()].clone()
    }

    fn cpus(&self, pod: &str, container: &str) -> CpuSet {
        self.entry(pod, container).cpus.unwrap()
    }
}

#[test]
fn a_full_node_goes_back_if_no_init_container_was_larger_than_its_app() {
    for topology in TopologyPolicy::ALL {
        for scope in [Scope::Container, Scope::Pod] {
            let node = Node::new(topology, scope, &[]).run(&[
                &[(Init, 6, 32), (App, 6, 32)],
                &[(Init, 2, 1), (Sidecar, 2, 1), (Init, 4, 8), (App, 6, 16)],
            ]);
            assert_eq!(node.obstacles(), [], "{topology} {scope:?}");
            assert_eq!(node.plan().pool.to_string(), "0,8");
        }
    }
}

#[test]
fn a_finished_init_container_is_charged_no_memory_on_its_pods_nodes() {
    let node = Node::new(Restricted, Scope::Container, &[]).run(&[&[(Init, 0, 60), (App, 0, 40)]]);
    let Entry { cpus, mems, bytes } = node.entry("0", "0");
    assert_eq!((cpus, mems.to_string(), bytes), (None, "0-1".into(), [(MemoryKind::Ordinary, 0)].into()));
}

#[test]
fn a_larger_init_container_takes_only_the_difference_from_the_pool() {
    let node = Node::new(SingleNode, Scope::Container, &[]).run(&[&[(Init, 4, 1), (App, 2, 1)]]);
    assert!(node.cpus("0", "1").is_subset(&node.cpus("0", "0")));
    assert_eq!((node.cpus("0", "0").len(), node.plan().pool.len()), (4, 12));
}

#[test]
fn a_larger_init_container_with_no_room_fails_only_under_a_strict_policy() {
    let mut node = Node::new(SingleNode, Scope::Container, &[]).run(&[
        &[(Init, 4, 1), (App, 2, 1)],
        &[(App, 4, 1)],
        &[(App, 6, 1)],
    ]);
    assert_eq!(node.obstacles(), [Obstacle::InitHasNoRoom("0".into(), 4)]);
    node.policy.topology = BestEffort;
    node = node.run(&[&[(App, 2, 1)]]);
    assert_eq!((node.obstacles(), node.cpus("0", "0")), (vec![], node.cpus("0", "1")));
}

#[test]
fn an_init_container_goes_to_another_node_only_in_container_scope() {
    let pods: [&[Container]; 2] = [&[(Init, 4, 1), (App, 2, 1)], &[(App, 4, 1)]];
    let node = Node::new(SingleNode, Scope::Container, &[]).run(&pods);
    assert_eq!((node.obstacles(), node.cpus("0", "0").to_string()), (vec![], "4-5,12-13".into()));
    let node = Node::new(SingleNode, Scope::Pod, &[]).run(&pods);
    assert_eq!(node.obstacles(), [Obstacle::InitHasNoRoom("0".into(), 4)]);
}

#[test]
fn a_smaller_init_container_follows_a_larger_one_to_another_node() {
    let node = Node::new(SingleNode, Scope::Container, &[])
        .run(&[&[(Init, 2, 1), (Init, 4, 1), (App, 1, 1)], &[(App, 4, 1)]]);
    assert!(node.cpus("0", "0").is_subset(&node.cpus("0", "1")));
    assert_eq!((node.obstacles(), node.plan().pool.len()), (vec![], 7));
}

#[test]
fn full_pcpus_only_wants_free_cpus_that_a_waiting_pod_may_take_first() {
    let mut node = Node::new(BestEffort, Scope::Container, &[CpuOption::FullCores]).run(&[&[(App, 6, 1)]]);
    assert_eq!(node.obstacles(), []);
    node.wait(&[(App, 4, 1)]);
    assert_eq!(node.obstacles(), [Obstacle::TooFewCores { container: "0".into(), asked: 6, free: 4 }]);
}

#[test]
fn settings_that_changed_under_a_running_pod_are_obstacles() {
    let obstacles = |containers: &[Container], change: fn(&mut Policy)| {
        let mut node = Node::new(TopologyPolicy::None, Scope::Container, &[]).run(&[containers]);
        change(&mut node.policy);
        node.obstacles()
    };
    fn cpu(reserved: usize, options: &[CpuOption]) -> CpuPolicy {
        CpuPolicy::Static {
            reserved: Reservation::Count(reserved),
            options: options.iter().copied().collect(),
        }
    }
    assert_eq!(
        obstacles(&[(App, 10, 1)], |policy| policy.topology = SingleNode),
        [Obstacle::Misaligned(SingleNode)]
    );
    assert_eq!(
        obstacles(&[(App, 2, 1)], |policy| policy.cpu = cpu(3, &[])),
        [Obstacle::CpusUnavailable("0".into(), "1".parse().unwrap())]
    );
    assert_eq!(
        obstacles(&[(App, 14, 1)], |policy| policy.cpu = cpu(2, &[CpuOption::StrictReservation])),
        [Obstacle::NoSharedPool]
    );
    assert_eq!(
        obstacles(&[(App, 3, 1)], |policy| policy.cpu = cpu(2, &[CpuOption::FullCores])),
        [Obstacle::PartOfCore { container: "0".into(), asked: 3, threads: 2 }]
    );
}

#[test]
fn overlapping_memory_groups_are_an_obstacle_to_both_pods() {
    let mut node = Node::new(BestEffort, Scope::Container, &[]).run(&[&[(App, 0, 1)], &[(App, 0, 1)]]);
    node.pods[1].allocation.grants[0].mems = "0-1".parse().unwrap();
    assert!(matches!(node.obstacles()[..], [Obstacle::GroupsOverlap(..), Obstacle::GroupsOverlap(..)]));
}

#[test]
fn running_unpinned_is_an_obstacle_for_cpus_and_for_memory_that_has_no_room() {
    let mut node = Node::new(BestEffort, Scope::Container, &[]);
    for container in [(App, 2, 1), (App, 0, 40), (App, 0, 40)] {
        node.wait(&[container]);
    }
    node.pods.iter_mut().for_each(|pod| pod.is_running = true);
    assert_eq!(node.obstacles(), [Obstacle::Unpinned("0".into()), Obstacle::Unbound("0".into())]);
    assert_eq!(node.entry("1", "0").mems.to_string(), "0-1");
}

#[test]
fn a_pod_that_has_not_started_is_only_doubtful() {
    let mut node = Node::new(SingleNode, Scope::Container, &[]).run(&[&[(App, 8, 1)]]);
    node.wait(&[(App, 8, 1)]);
    let plan = node.plan();
    assert!(plan.refused.is_empty() && matches!(plan.doubtful[..], [(_, Obstacle::NoRoom(_))]));
    assert_eq!(plan.entries.len(), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn nothing_moves_and_pods_and_pool_divide_the_machine(
        topology in prop::sample::select(&TopologyPolicy::ALL[..]),
        scope in prop::sample::select(&[Scope::Container, Scope::Pod][..]),
        pods in prop::collection::vec(prop::collection::vec((any::<bool>(), 0..5u64, 1..20u64), 1..4), 1..10),
    ) {
        let mut node = Node::new(topology, scope, &[]);
        for pod in pods {
            let role = |is_init| if is_init { Init } else { Sidecar };
            let mut containers: Vec<_> = pod.iter().map(|&(is_init, cpus, gib)| (role(is_init), cpus, gib)).collect();
            containers.last_mut().unwrap().0 = App;
            node.try_run(&containers);
        }
        let plan = node.plan();
        prop_assert!(matches!(topology, Restricted | SingleNode) || plan.refused.is_empty());
        let mut covered = plan.pool.clone();
        for pod in &node.pods {
            let entries = &plan.entries[&pod.spec.uid];
            for grant in &pod.allocation.grants {
                let Entry { cpus, mems, .. } = entries[&grant.container].clone();
                prop_assert_eq!((&cpus.unwrap_or_default(), &mems), (&grant.cpus, &grant.mems));
            }
            let cpus: CpuSet = entries.values().filter_map(|entry| entry.cpus.as_ref()).collect();
            prop_assert!(!cpus.intersects(&covered));
            covered |= &cpus;
        }
        prop_assert_eq!(covered.to_string(), "0-15");
    }
}
