//! Whatever a refusal advises gets the pod admitted: at once, or if waiting will not help then on an idle machine.

use berth_managers::{
    Allocator, Classes, ContainerSpec, CpuOption, CpuPolicy, Device, Ledger, MemoryKind, MilliCpu, Placement,
    PodDevices, Policy, Scope, TopologyPolicy,
};
use berth_topology::Machine;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::node::{self, Node};
use crate::promises::{machine, pod, policy};

/// All that a user can change.
#[derive(Clone)]
struct Attempt {
    policy: Policy,
    classes: Classes,
    containers: Vec<ContainerSpec>,
    devices: PodDevices,
}

impl Attempt {
    fn is_admitted(&self, machine: &Machine, ledger: &Ledger) -> bool {
        let allocator =
            Allocator::new(machine.clone(), &self.policy).unwrap().with_classes(self.classes.clone());
        allocator.admit(ledger, &node::pod("new", &self.containers), &self.devices).is_ok()
    }

    /// The ways in which a reader could follow the advice for the container of this name, or for the pod.
    fn following(&self, advice: &str, name: Option<&str>, machine: &Machine) -> Vec<Self> {
        let with = |change: &dyn Fn(&mut Self)| {
            let mut changed = self.clone();
            change(&mut changed);
            changed
        };
        let asking = |milli| {
            with(&|it| {
                let meant =
                    it.containers.iter_mut().filter(|it| name.is_none_or(|name| it.name.as_str() == name));
                meant.for_each(|container| container.cpu = MilliCpu(milli));
            })
        };
        let least = |cpus: u64| {
            with(&|it| {
                for container in &mut it.containers {
                    container.cpu = container.cpu.min(MilliCpu(cpus * 1000));
                    for (kind, bytes) in &mut container.memory {
                        *bytes = if let MemoryKind::Hugepages(page) = kind { *page } else { 16 << 20 };
                    }
                }
            })
        };
        let number = advice.split(' ').find_map(|word| word.parse::<u64>().ok());
        match (advice, number) {
            (_, Some(cpus)) => vec![asking(cpus * 1000)],
            ("ask for less", _) => (1..=8).map(least).collect(),
            ("ask for a fraction of a CPU, which runs shared", _) => vec![asking(500)],
            ("set the policy to best-effort", _) => {
                vec![with(&|it| it.policy.topology = TopologyPolicy::BestEffort)]
            }
            ("set the policy to none", _) => vec![with(&|it| it.policy.topology = TopologyPolicy::None)],
            ("set topologyManagerScope to pod", _) => vec![with(&|it| it.policy.scope = Scope::Pod)],
            ("set placement to best-fit", _) => {
                vec![with(&|it| it.classes.default.placement = Some(Placement::BestFit))]
            }
            ("turn full-pcpus-only off", _) => vec![with(&|it| {
                if let CpuPolicy::Static { options, .. } = &mut it.policy.cpu {
                    options.remove(&CpuOption::FullCores);
                }
            })],
            ("replace it with a pod whose devices are all on one NUMA node", _) => {
                let on = |id| {
                    with(&|it| {
                        let all = it.devices.values_mut().flat_map(|held| held.values_mut().flatten());
                        all.for_each(|device| device.nodes = [id].into_iter().collect());
                    })
                };
                machine.nodes().iter().map(|node| on(node.id)).collect()
            }
            _ => panic!("unknown advice: {advice}"),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, ..ProptestConfig::default() })]

    #[test]
    fn each_remedy_gets_the_pod_admitted(
        machine in machine(),
        policy in policy(),
        fits_best in any::<bool>(),
        pods in vec((pod(), vec(any::<Index>(), 0..3)), 1..12),
    ) {
        prop_assume!(Allocator::new(machine.clone(), &policy).is_ok());
        let mut classes = Classes::default();
        classes.default.placement = fits_best.then_some(Placement::BestFit);
        let mut node = Node::with_classes(machine.clone(), &policy, classes.clone());
        for (containers, places) in pods {
            let device = |place: &Index| Device { id: "d".into(), nodes: [place.get(machine.nodes()).id].into_iter().collect() };
            let held = [("gpu".into(), places.iter().map(device).collect())];
            let holder = containers.last().filter(|_| !places.is_empty());
            let devices: PodDevices = holder.map(|last| (last.name.clone(), held.into())).into_iter().collect();
            let Err(refusal) = node.admit_with(&containers, &devices) else { continue };

            let attempt = Attempt { policy: policy.clone(), classes: classes.clone(), containers, devices };
            let name = refusal.message.strip_prefix("container ").and_then(|rest| rest.split(' ').next());
            let advice = refusal.message.split(". ").find(|sentence| sentence.starts_with("Wait")).unwrap();
            let may_wait = advice.starts_with("Wait until");
            prop_assert!(!may_wait || attempt.is_admitted(&machine, &Ledger::default()), "{refusal}");
            if advice.contains("set some up") {
                continue;
            }
            for remedy in advice.replace("; ", ", or ").split(", or ").skip(1) {
                let works = |changed: &Attempt| {
                    changed.is_admitted(&machine, &node.ledger) || (!may_wait && changed.is_admitted(&machine, &Ledger::default()))
                };
                prop_assert!(attempt.following(remedy, name, &machine).iter().any(works), "{remedy}: {refusal}");
            }
        }
    }
}
