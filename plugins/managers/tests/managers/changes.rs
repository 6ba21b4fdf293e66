//! The machine or the settings change under running pods.

use berth_managers::{
    Allocation, Allocator, CgroupSettings, ContainerSpec, CpuOption, CpuPolicy, MemoryKind, MemoryPolicy,
    Policy, PolicyError, Request, Reservation, TopologyPolicy,
};
use berth_topology::{CpuSet, Machine, NodeId, Parts};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::node::{GIB, Node, app, cpu_policy, irregular};
use crate::promises::{machine, pod, policy};
use crate::resize::check_resize;

fn single_threads(cpus: &str) -> Machine {
    irregular(&[(0, cpus, 8)])
}

fn strict(reserved: &str) -> Policy {
    cpu_policy(reserved, &[CpuOption::StrictReservation], TopologyPolicy::None)
}

#[test]
fn absent_reserved_cpus_are_dropped_but_one_stays_reserved() {
    let adapt = |reserved| {
        let (allocator, notes) = Allocator::adapted(single_threads("0 1 2"), &strict(reserved)).unwrap();
        format!("{}: {}", allocator.reserved_cpus(), notes.join("; "))
    };
    assert_eq!(
        ["1", "2-3", "4", "0-3"].map(adapt),
        [
            "1: ",
            "2: reservedSystemCPUs names CPUs 3, which are not online, so only CPUs 2 are reserved",
            "0: reservedSystemCPUs names CPUs 4, which are not online, so one other CPU is reserved",
            "0-2: reservedSystemCPUs names CPUs 3, which are not online, so only CPUs 0-2 are reserved; every online \
             CPU is reserved, so strict-cpu-reservation is off",
        ]
    );
}

#[test]
fn reservations_are_cut_to_what_the_machine_has() {
    let (memory, pages) = (MemoryKind::Ordinary, MemoryKind::Hugepages(GIB));
    let policy = |count, reserved: &[(u16, MemoryKind, u64)]| Policy {
        cpu: CpuPolicy::Static { reserved: Reservation::Count(count), options: [].into() },
        memory: MemoryPolicy::Static {
            reserved: reserved.iter().map(|&(node, kind, gib)| ((NodeId(node), kind), gib * GIB)).collect(),
        },
        ..Policy::default()
    };
    let asked = policy(4, &[(0, memory, 9), (0, pages, 1), (1, memory, 1)]);
    let (allocator, notes) = Allocator::adapted(single_threads("0 1"), &asked).unwrap();
    assert_eq!(allocator.policy(), &policy(2, &[(0, memory, 8), (0, pages, 0)]));
    assert_eq!(notes.len(), 4);
}

#[test]
fn settings_that_are_wrong_on_any_machine_are_still_refused() {
    let error = |policy| Allocator::adapted(single_threads("0 1"), &policy).unwrap_err();
    assert_eq!(error(strict("")), PolicyError::NothingReserved);
    assert_eq!(
        error(cpu_policy("9", &[CpuOption::AlignBySocket], TopologyPolicy::SingleNode)),
        PolicyError::SocketsUnderSingleNode
    );
}

#[test]
fn a_shared_pool_with_nothing_left_falls_back_on_the_reserved_cpus() {
    let mut node = Node::new(single_threads("0 1 2 3"), &strict("0"));
    assert_eq!(node.cpus(2), "1-2");
    let mut pool = |online, reserved| {
        node.change(single_threads(online), &strict(reserved));
        node.allocator.shared_pool(&node.ledger).to_string()
    };
    assert_eq!([pool("0 1 2", "0"), pool("0 1 2 3", "0,3"), pool("1 2", "2")], ["0", "0,3", "2"]);
}

#[test]
fn a_container_with_an_offline_cpu_is_adopted_and_named_by_the_audit() {
    let mut node = Node::new(single_threads("0 1 3"), &Policy::default());
    let adopt = |cpus: &str| {
        let settings = CgroupSettings { cpus: cpus.parse().ok(), ..CgroupSettings::default() };
        node.allocator.adopt(&node.ledger, &app(2, 1), &settings)
    };
    assert_eq!(adopt("4-5"), None);
    let grants = vec![adopt("1-2").unwrap()];
    node.ledger.insert("pod".into(), Allocation { grants });
    assert_eq!(node.violations()[0].pod(), Some(&"pod".into()));
}

/// `machine` with some CPUs offline. By its fate a node vanishes, loses half its memory or its hugepages, or stays.
fn shrunk(machine: &Machine, is_offline: &[bool], fates: &[u8]) -> Option<Machine> {
    let cpus = machine.cpus().iter().zip(is_offline.iter().cycle());
    let mut lost: CpuSet = cpus.filter_map(|(cpu, is_offline)| is_offline.then_some(cpu)).collect();
    let mut parts = Parts::default();
    for (mut node, fate) in machine.nodes().iter().cloned().zip(fates) {
        match fate {
            0 => {
                lost |= &node.cpus;
                continue;
            }
            1 => node.memory /= 2,
            2 => node.hugepages.clear(),
            _ => {}
        }
        node.cpus -= &lost;
        parts.nodes.push(node);
    }
    let remains = |cpus: &mut CpuSet| {
        *cpus -= &lost;
        !cpus.is_empty()
    };
    (parts.sockets, parts.caches, parts.cores) =
        (machine.sockets().into(), machine.caches().into(), machine.cores().into());
    parts.sockets.retain_mut(|socket| remains(&mut socket.cpus));
    parts.caches.retain_mut(|cache| remains(&mut cache.cpus));
    parts.cores.retain_mut(|core| remains(&mut core.cpus));
    Machine::new(parts).ok()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..ProptestConfig::default() })]

    #[test]
    fn nothing_granted_on_a_shrunken_machine_breaks_a_further_promise(
        machine in machine(),
        (mut policy, keeps_reserved) in (policy(), any::<bool>()),
        (is_offline, fates) in (vec(proptest::bool::weighted(0.25), 1..20), vec(0..5u8, 12)),
        (old, new) in (vec(pod(), 1..10), vec((pod(), 0..8u64, 1..8u64), 1..10)),
    ) {
        let smaller = shrunk(&machine, &is_offline, &fates);
        prop_assume!(smaller.is_some() && Allocator::new(machine.clone(), &policy).is_ok());
        let mut node = Node::new(machine, &policy);
        old.iter().for_each(|pod| drop(node.admit(pod)));
        if let (CpuPolicy::Static { reserved, .. }, true) = (&mut policy.cpu, keeps_reserved) {
            *reserved = Reservation::List(node.allocator.reserved_cpus().clone());
        }
        let notes = node.change(smaller.unwrap(), &policy);
        prop_assert_eq!(notes.is_empty(), *node.allocator.policy() == policy);

        for (number, (containers, (newcomer, cpus, gib))) in old.iter().zip(&new).enumerate() {
            let uid = number.to_string().as_str().into();
            let (allocator, mut kept) = (&node.allocator, node.ledger.get(&uid).cloned().unwrap_or_default());
            let loan = allocator.lend(&node.ledger, &kept, &kept.cpus(), &containers[0]);
            prop_assert!(loan.is_none_or(|loan| allocator.may_keep(&loan)));

            // The pod's last container is placed again, perhaps on what its init containers hold.
            let last = containers.last().unwrap();
            kept.grants.retain(|grant| grant.container != last.name);
            if let Ok(pod) = allocator.extend(&node.ledger, &Request { kept, ..Request::new(&uid, containers) }) {
                prop_assert!(pod.grant(&last.name).is_none_or(|grant| allocator.may_keep(grant)));
            }

            check_resize(&mut node, number, &ContainerSpec { name: last.name.clone(), ..app(*cpus, *gib) });
            node.admit(newcomer).ok();
            let pool = node.allocator.shared_pool(&node.ledger);
            prop_assert!(!pool.is_empty() && pool.is_subset(node.allocator.machine().cpus()));
        }
    }
}
