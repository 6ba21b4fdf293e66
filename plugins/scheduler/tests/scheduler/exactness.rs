//! Under any policy, a pod passes exactly if the node's own allocator admits it, however late the reports are.

use std::collections::VecDeque;

use berth_cluster::Update;
use berth_managers::{
    Allocator, CpuOption, CpuPolicy, Ledger, MemoryKind, MemoryPolicy, PodClasses, PodDevices, Policy,
    Prediction, Report, ReportedPod, Reservation, Role, Scope, Standing, TopologyPolicy,
};
use berth_scheduler::{Outcome, Scoring};
use berth_topology::{Machine, NodeId, Shape};
use fastrand::Rng;

use crate::world::{World, container, machine, on, pod, report};

fn policy(random: &mut Rng) -> Policy {
    let options = CpuOption::ALL.into_iter().filter(|_| random.u8(..4) == 0).collect();
    let reserved = if random.bool() {
        Reservation::Count(random.usize(1..4))
    } else {
        Reservation::List("1,9".parse().unwrap())
    };
    let memory = MemoryPolicy::Static { reserved: [((NodeId(1), MemoryKind::Ordinary), 1 << 30)].into() };
    Policy {
        cpu: if random.u8(..8) == 0 { CpuPolicy::None } else { CpuPolicy::Static { reserved, options } },
        memory: if random.bool() { memory } else { MemoryPolicy::None },
        topology: random.choice(TopologyPolicy::ALL).unwrap(),
        scope: if random.bool() { Scope::Pod } else { Scope::Container },
        prefer_closest: random.bool(),
    }
}

#[test]
fn verdicts_are_the_nodes_own() {
    let (node_memory, node_hugepages) = (10 << 30, [(1 << 30, 2)].into());
    let shape = Shape {
        sockets: 2,
        nodes_per_socket: 2,
        caches_per_node: 2,
        cores_per_cache: 2,
        threads_per_core: 2,
        node_memory,
        node_hugepages,
    };
    let (machine, mut verdicts) = (Machine::uniform(shape).unwrap(), [0, 0]);
    for seed in 0..400 {
        let mut random = Rng::with_seed(seed);
        let mut report = Report::new(machine.clone(), policy(&mut random));
        let Ok(allocator) = Allocator::new(machine.clone(), &report.policy) else { continue };
        let (mut world, mut ledger) = (World::new(Scoring::Pack), Ledger::default());
        for number in 0..10 {
            if number == 0 || random.u8(..4) == 0 {
                world.publish("a", &report);
            }
            let mut pod = pod(&number.to_string(), 0);
            let roles = [Role::Init, Role::Sidecar, Role::App]
                .into_iter()
                .filter(|&role| role == Role::App || random.u8(..3) == 0);
            let spec = &mut pod.manifest.spec;
            spec.containers = roles
                .collect::<Vec<_>>()
                .into_iter()
                .map(|role| {
                    let mut container =
                        container(&format!("{role:?}"), [1, 2, 2, 4, 4, 6, 10][random.usize(..7)]);
                    (container.role, container.memory) =
                        (role, [(MemoryKind::Ordinary, [1, 1, 3, 9][random.usize(..4)] << 30)].into());
                    container
                        .memory
                        .extend((random.u8(..4) == 0).then_some((MemoryKind::Hugepages(1 << 30), 1 << 30)));
                    container
                })
                .collect();
            let (uid, own) = (spec.uid.clone(), allocator.admit(&ledger, spec, &PodDevices::new()));
            assert_eq!(world.passes(&pod, "a"), own.is_ok(), "seed {seed}, pod {number}: {own:?}");
            verdicts[usize::from(own.is_ok())] += 1;
            if let Ok(allocation) = own {
                world.bind(&pod, "a", Some(Outcome::Bound));
                assert_eq!(
                    world.cluster.node("a", world.now).room.unwrap().ledger().get(&uid),
                    Some(&allocation),
                    "seed {seed}"
                );
                ledger.insert(uid.clone(), allocation.clone());
                report.pods.push(ReportedPod::new(uid, Standing::Bound, allocation));
            }
        }
    }
    assert!(verdicts.iter().all(|&count| count > 500), "{verdicts:?}");
}

#[test]
fn a_bound_pod_gets_its_predicted_place_while_others_come_and_go() {
    let (idle, mut bindings) = (report(&[]), 0);
    let allocator = Allocator::new(machine(), &idle.policy).unwrap();
    for seed in 0..200 {
        let (mut random, mut world) = (Rng::with_seed(seed), World::running(&[]));
        let (mut live, mut ledger) = (Vec::new(), Ledger::default());
        let (mut reports, mut watch) = (VecDeque::new(), VecDeque::new());
        for step in 0..80 {
            let mut new = pod(&step.to_string(), random.u64(1..=8));
            match random.u8(..10) {
                0..3 if world.passes(&new, "a") => {
                    let prediction = Prediction::parse(&world.bind(&new, "a", Some(Outcome::Bound)));
                    let (classes, spec) = (PodClasses::default(), &new.manifest.spec);
                    let own = allocator.for_pod(&classes).following(&prediction);
                    let own = own.admit(&ledger, spec, &PodDevices::new());
                    let nodes = own.as_ref().map(|own| own.nodes(allocator.machine()));
                    assert_eq!(nodes, Ok(prediction.nodes(None)), "seed {seed}, step {step}");
                    ledger.insert(spec.uid.clone(), own.unwrap());
                    new.manifest.prediction = prediction;
                    watch.push_back(Update::Put(on("a", &new)));
                    live.push(new);
                    bindings += 1;
                }
                3..5 if !live.is_empty() => {
                    let mut ended = on("a", &live.swap_remove(random.usize(..live.len())));
                    ended.manifest.finished = random.bool();
                    ledger.remove(&ended.manifest.spec.uid);
                    watch.push_back(Update::Deleted(ended));
                }
                draw => {
                    if draw % 2 == 0 {
                        reports.pop_front().inspect(|report| world.publish("a", report));
                    } else {
                        let late = watch.drain(..random.usize(..=watch.len()));
                        late.for_each(|update| world.cluster.on_pod(update, world.now));
                    }
                    continue;
                }
            }
            let mut report = idle.clone();
            report.pods = ledger
                .iter()
                .map(|(uid, own)| ReportedPod::new(uid.clone(), Standing::Bound, own.clone()))
                .collect();
            reports.push_back(report);
        }
    }
    assert!(bindings > 1000, "{bindings}");
}
