//! Under any policy, a pod passes exactly if the node's own allocator admits it, however late the reports are.

use berth_managers::{
    Allocator, CpuOption, CpuPolicy, Ledger, MemoryKind, MemoryPolicy, PodDevices, Policy, Report,
    ReportedPod, Reservation, Role, Scope, Standing, TopologyPolicy,
};
use berth_scheduler::{Outcome, Scoring};
use berth_topology::{Machine, NodeId, Shape};
use fastrand::Rng;

use crate::world::{World, container, pod};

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
