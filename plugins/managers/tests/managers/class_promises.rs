//! Random classes on random machines: the promises hold, and `best-fit` admits whatever `kubelet` does.

use berth_managers::{
    Allocation, Allocator, Class, ClassOffer, Classes, ContainerSpec, CpuOption, Device, DeviceLot, Ledger,
    Placement, PodDevices, PodMetadata, Policy, Role, Scope, TopologyPolicy,
};
use berth_topology::{CoreType, CpuSet, Machine, MemoryType, NodeSet};
use proptest::collection::{btree_map, vec};
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::node::{self, Node};
use crate::promises::{has, machine, pod, policy};

const CLASSES: usize = 3;

#[derive(Clone, Debug)]
struct Step {
    containers: Vec<ContainerSpec>,
    /// Of the pod, and then of each container.
    classes: Vec<Option<usize>>,
    /// The nodes of the last container's devices.
    devices: Vec<Index>,
    release: Option<Index>,
}

fn class() -> impl Strategy<Value = Class> {
    let options = btree_map(select(&CpuOption::ALL[..4]), any::<bool>(), 0..2);
    let policies = (
        weighted(0.5, select(&TopologyPolicy::ALL[..])),
        weighted(0.5, select(&[Scope::Container, Scope::Pod][..])),
    );
    let kinds = (weighted(0.1, select(&CoreType::ALL[..])), weighted(0.2, select(&MemoryType::ALL[..])));
    let switches = vec(proptest::bool::weighted(0.15), 4);
    (options, policies, kinds, weighted(0.5, select(&Placement::ALL[..])), switches, any::<bool>()).prop_map(
        |(options, policies, kinds, placement, switches, is_optional)| {
            let mut class = Class::default();
            (class.cpu_options, class.placement, class.is_memory_type_optional) =
                (options, placement, is_optional);
            ((class.topology, class.scope), (class.core_type, class.memory_type)) = (policies, kinds);
            (class.pins_cpus, class.pins_memory) =
                (switches[0].then_some(false), switches[1].then_some(false));
            (class.idles_siblings, class.is_isolated) = (switches[2], switches[3]);
            class
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let classes = (weighted(0.7, 0..CLASSES), vec(weighted(0.2, 0..CLASSES), 4));
    let devices = prop_oneof![2 => Just(Vec::new()), 1 => vec(any::<Index>(), 1..4)];
    (pod(), classes, devices, weighted(0.3, any::<Index>())).prop_map(
        |(containers, (pod, own), devices, release)| Step {
            containers,
            classes: [vec![pod], own].concat(),
            devices,
            release,
        },
    )
}

/// Every third core is isolated.
fn node(
    machine: &Machine,
    policy: &Policy,
    classes: &[Class],
    placement: Option<Placement>,
    keeps: bool,
) -> Option<Node> {
    let isolated: CpuSet = machine.cores().iter().skip(1).step_by(3).map(|core| &core.cpus).collect();
    let machine = machine.clone().with_isolated_cpus(&isolated);
    let mut all = Classes::default();
    (all.default.placement, all.keeps_isolated_cpus) = (placement, keeps);
    for (number, mut class) in classes.iter().cloned().enumerate() {
        (class.name, class.placement) = (number.to_string(), placement.or(class.placement));
        all.offers.push(ClassOffer::new(class, vec!["*".into()], None));
    }
    Allocator::new(machine.clone(), policy).ok()?.with_classes(all.clone()).check_classes().ok()?;
    let mut node = Node::with_classes(machine, policy, all);
    let nodes = node.allocator.machine().nodes().iter().filter(|node| !node.cpus.is_empty());
    node.lots =
        nodes.map(|node| DeviceLot::new("gpu".into(), [node.id].into_iter().collect(), None, 2)).collect();
    Some(node)
}

impl Step {
    fn metadata(&self) -> PodMetadata {
        let mut metadata = PodMetadata::default();
        metadata.class = self.classes[0].map(|class| class.to_string());
        let own = self.containers.iter().zip(&self.classes[1..]);
        metadata
            .container_classes
            .extend(own.filter_map(|(it, class)| Some((it.name.clone(), (*class)?.to_string()))));
        metadata
    }

    fn devices(&self, node: &Node) -> PodDevices {
        let device = |at: &Index| Device { id: "".into(), nodes: at.get(&node.lots).nodes.clone() };
        let held = [("gpu".into(), self.devices.iter().map(device).collect())];
        [(self.containers.last().unwrap().name.clone(), held.into())]
            .into_iter()
            .filter(|_| !self.devices.is_empty())
            .collect()
    }

    fn admit(&self, node: &mut Node) -> Option<Allocation> {
        node.admit_as(&self.metadata(), &self.containers, &self.devices(node)).ok()
    }

    fn release(&self, node: &mut Node, so_far: usize) {
        self.release
            .map(|release| node.ledger.remove(&release.index(so_far + 1).to_string().as_str().into()));
    }
}

/// Each container has what its class demands, worked out from the class and the machine alone.
fn check_classes(node: &Node, step: &Step, pod: &Allocation) {
    let (machine, classes) =
        (node.allocator.machine(), node.allocator.classes().choose("", &step.metadata()).unwrap());
    for container in &step.containers {
        let own = node.allocator.under(classes.of(&container.name));
        let (class, policy) = (own.class(), own.policy());
        let (cpus, mems) =
            pod.grant(&container.name).map(|it| (it.cpus.clone(), it.mems.clone())).unwrap_or_default();
        let count = container.cpu.whole().filter(|_| class.pins_cpus != Some(false)).map_or(0, usize::from);
        assert_eq!(cpus.len(), count);
        assert_eq!(
            mems.is_empty(),
            class.pins_memory == Some(false) || node.allocator.memory_nodes().is_empty()
        );
        if class.is_isolated {
            assert!(cpus.is_subset(machine.isolated_cpus()));
        } else {
            assert!(!cpus.intersects(node.allocator.kept_cpus()));
        }
        let demanded = class.memory_type.filter(|_| !class.is_memory_type_optional);
        assert!(demanded.is_none_or(|wanted| mems.is_subset(&machine.nodes_of_type(wanted))));
        assert!(
            policy.topology != TopologyPolicy::SingleNode
                || (machine.nodes_of(&cpus).len() <= 1 && mems.len() <= 1)
        );
    }
}

/// For a pod of one container without devices, under `best-fit`.
fn check_unsplit(node: &Node, before: &Ledger, pod: &Allocation) {
    let [grant] = &pod.grants[..] else { return };
    let (machine, policy) = (node.allocator.machine(), node.allocator.policy());
    let free = node.allocator.free_cpus(before);
    let fits = |cpus: &CpuSet| cpus.overlap(&free) >= grant.cpus.len();
    // Whole cores of unequal sizes may not add up, and memory may draw the container to another node.
    if has(policy, CpuOption::FullCores) || !grant.mems.is_empty() || grant.cpus.is_empty() {
        return;
    }
    assert!(machine.nodes_of(&grant.cpus).len() == 1 || !machine.nodes().iter().any(|node| fits(&node.cpus)));
    let caches = || machine.caches().iter().map(|cache| &cache.cpus);
    let may_span = has(policy, CpuOption::DistributeAcrossCores) || !caches().any(fits);
    assert!(may_span || caches().any(|cache| grant.cpus.is_subset(cache)), "{grant}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..ProptestConfig::default() })]

    #[test]
    fn random_classes_keep_the_promises(
        machine in machine(),
        policy in policy(),
        classes in vec(class(), CLASSES),
        keeps in any::<bool>(),
        steps in vec(step(), 1..20),
    ) {
        let node = node(&machine, &policy, &classes, None, keeps);
        prop_assume!(node.is_some());
        let mut node = node.unwrap();
        for (number, step) in steps.iter().enumerate() {
            step.admit(&mut node).inspect(|pod| check_classes(&node, step, pod));
            let pool = node.allocator.shared_pool(&node.ledger);
            prop_assert!(!pool.is_empty() && !pool.intersects(&(node.ledger.exclusive_cpus() | node.allocator.kept_cpus())));
            step.release(&mut node, number);
        }
    }

    #[test]
    fn on_the_same_free_resources_best_fit_admits_every_pod_that_kubelet_does(
        machine in machine(),
        policy in policy(),
        classes in vec(class(), CLASSES),
        steps in vec((step(), any::<bool>()), 1..20),
    ) {
        let nodes = Placement::ALL.map(|placement| node(&machine, &policy, &classes, Some(placement), false));
        prop_assume!(nodes.iter().all(Option::is_some));
        let [mut kubelet, mut best] = nodes.map(Option::unwrap);
        for (number, (step, follows_kubelet)) in steps.iter().enumerate() {
            let (theirs, ours) = (step.admit(&mut kubelet), step.admit(&mut best));
            prop_assert!(theirs.is_none() || ours.is_some());
            ours.inspect(|pod| check_classes(&best, step, pod));
            let (leader, follower) = if *follows_kubelet { (&mut kubelet, &mut best) } else { (&mut best, &mut kubelet) };
            step.release(leader, number);
            (follower.ledger, follower.classes) = (leader.ledger.clone(), leader.classes.clone());
        }
    }

    #[test]
    fn best_fit_splits_nothing_that_fits_and_keeps_restricteds_promise(
        machine in machine(),
        policy in policy(),
        steps in vec((pod(), weighted(0.3, any::<Index>())), 1..20),
    ) {
        prop_assume!(Allocator::new(machine.clone(), &policy).is_ok());
        let mut node = Node::best_fit(machine.clone(), &policy);
        for (number, (containers, release)) in steps.iter().enumerate() {
            let (only, before) = ([ContainerSpec { role: Role::App, ..containers[0].clone() }], node.ledger.clone());
            let idle = node.allocator.admit(&Ledger::default(), &node::pod("idle", &only), &PodDevices::new());
            if let Ok(pod) = node.admit(&only) {
                check_unsplit(&node, &before, &pod);
                let widths = |pod: &Allocation| {
                    let mems: NodeSet = pod.grants.iter().map(|grant| &grant.mems).collect();
                    [machine.nodes_of(&pod.cpus()).len(), mems.len()]
                };
                let is_by_nodes = !has(&policy, CpuOption::AlignBySocket) && !has(&policy, CpuOption::FullCores);
                if let (Ok(idle), TopologyPolicy::Restricted, true) = (idle, policy.topology, is_by_nodes) {
                    prop_assert!(widths(&pod).iter().zip(widths(&idle)).all(|(now, idle)| *now <= idle), "{:?}", pod);
                }
            }
            release.map(|release| node.ledger.remove(&release.index(number + 1).to_string().as_str().into()));
        }
    }
}
