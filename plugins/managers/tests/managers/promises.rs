//! Random machines, settings and pods: whatever is admitted keeps the promises, and what fits is admitted.

use berth_managers::{
    Allocation, Allocator, ContainerSpec, CpuOption, CpuPolicy, MemoryKind, MemoryPolicy, MilliCpu, Policy,
    Reservation, Role, Scope, TopologyPolicy,
};
use berth_topology::{Cache, Core, CpuId, CpuSet, Machine, NodeId, NodeSet, NumaNode, Parts, Socket};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::node::{GIB, Node};

const PAGES: MemoryKind = MemoryKind::Hugepages(GIB);

/// Up to 12 nodes with sparse ids, some without CPUs or memory or of a GPU, and cores of up to 8 threads with gaps.
pub(crate) fn machine() -> impl Strategy<Value = Machine> {
    let threads =
        prop_oneof![Just(vec![1u16]), Just(vec![2]), Just(vec![8]), Just(vec![1, 2]), Just(vec![3, 4])];
    let node =
        (prop_oneof![1 => Just(0), 6 => 2..7usize], prop_oneof![1 => Just(0), 6 => 8..24u64], 0..4u64, 0..10);
    (threads, vec(node, 1..13), 1..4usize, 1..4usize).prop_filter_map(
        "no CPUs",
        |(threads, nodes, per_socket, per_cache)| {
            let (mut parts, mut next) = (Parts::default(), 0);
            for (id, (cores, gib, pages, luck)) in (0..).step_by(9).zip(nodes) {
                let mut core = |&size| {
                    next += size + 1;
                    (next - size..next).map(CpuId).collect()
                };
                let cores: Vec<CpuSet> = threads.iter().cycle().take(cores).map(&mut core).collect();
                let cpus: CpuSet = cores.iter().collect();
                match parts.sockets.last_mut() {
                    Some(socket) if parts.nodes.len() % per_socket > 0 => socket.cpus |= &cpus,
                    _ => parts
                        .sockets
                        .extend((!cpus.is_empty()).then(|| Socket { id: id.into(), cpus: cpus.clone() })),
                }
                for cores in cores.chunks(per_cache) {
                    parts.caches.push(Cache {
                        id: parts.caches.len().try_into().unwrap(),
                        cpus: cores.iter().collect(),
                    });
                }
                parts.cores.extend(cores.into_iter().map(|cpus| Core { cpus, kind: 0 }));
                let (hugepages, gpu_memory) = ([(GIB, pages.min(gib))].into(), cpus.is_empty() && luck < 5);
                parts.nodes.push(NumaNode { id: NodeId(id), cpus, memory: gib * GIB, hugepages, gpu_memory });
            }
            Machine::new(parts).ok()
        },
    )
}

pub(crate) fn policy() -> impl Strategy<Value = Policy> {
    let options = btree_set(select(&CpuOption::ALL[..]), 0..3);
    (1..4usize, options, select(&TopologyPolicy::ALL[..]), any::<[bool; 3]>()).prop_map(
        |(reserved, options, topology, [memory, pod, prefer_closest])| Policy {
            cpu: CpuPolicy::Static { reserved: Reservation::Count(reserved), options },
            memory: if memory { MemoryPolicy::Static { reserved: [].into() } } else { MemoryPolicy::None },
            topology,
            scope: if pod { Scope::Pod } else { Scope::Container },
            prefer_closest,
        },
    )
}

pub(crate) fn pod() -> impl Strategy<Value = Vec<ContainerSpec>> {
    let milli = prop_oneof![1 => Just(500), 6 => (1..5u64).prop_map(|cpus| cpus * 1000), 2 => (1..4u64).prop_map(|cpus| cpus * 8000)];
    let role = select(&[Role::Init, Role::Sidecar, Role::App][..]);
    let container =
        (role, milli, prop_oneof![5 => 1..4u64, 1 => 4..30u64], prop_oneof![4 => Just(0), 1 => 1..4u64]);
    prop_oneof![vec(container.clone(), 1), vec(container, 2..5)].prop_map(|mut containers| {
        containers[0].0 = Role::App;
        containers.sort_by_key(|container| container.0 == Role::App);
        let spec = |(index, (role, milli, gib, pages)): (usize, (Role, u64, u64, u64))| ContainerSpec {
            name: index.to_string().as_str().into(),
            role,
            cpu: MilliCpu(milli),
            devices: [].into(),
            memory: [(MemoryKind::Ordinary, gib * GIB), (PAGES, pages * GIB)]
                .into_iter()
                .filter(|&(_, bytes)| bytes > 0)
                .collect(),
        };
        containers.into_iter().enumerate().map(spec).collect()
    })
}

pub(crate) fn has(policy: &Policy, option: CpuOption) -> bool {
    matches!(&policy.cpu, CpuPolicy::Static { options, .. } if options.contains(&option))
}

/// Whether some one node has room for the container, worked out from the ledger alone.
fn fits_one_node(node: &Node, container: &ContainerSpec) -> bool {
    let (allocator, ledger) = (&node.allocator, &node.ledger);
    let free = &(allocator.machine().cpus() - allocator.reserved_cpus()) - ledger.exclusive_cpus();
    let cpus = container.cpu.whole().map_or(0, usize::from);
    let grouped: NodeSet = ledger
        .iter()
        .flat_map(|(_, pod)| &pod.grants)
        .map(|grant| &grant.mems)
        .filter(|mems| mems.len() > 1)
        .collect();
    let has_memory = |id| {
        let has = |(kind, bytes): (&MemoryKind, &u64)| {
            allocator.allocatable(id).any(|(of, all)| of == *kind && all - ledger.charged(id, of) >= *bytes)
        };
        allocator.memory_nodes().is_empty() || (!grouped.contains(id) && container.memory.iter().all(has))
    };
    free.len() > cpus
        && allocator
            .machine()
            .nodes()
            .iter()
            .any(|node| node.cpus.overlap(&free) >= cpus && has_memory(node.id))
}

fn check_amounts(node: &Node, containers: &[ContainerSpec], pod: &Allocation) {
    for container in containers.iter().filter(|container| node.allocator.pins(container)) {
        let grant = pod.grant(&container.name).unwrap();
        assert_eq!(grant.cpus.len(), container.cpu.whole().map_or(0, usize::from));
        assert_eq!(grant.mems.is_empty(), node.allocator.memory_nodes().is_empty());
        for (&kind, &bytes) in container.memory.iter().filter(|_| !grant.mems.is_empty()) {
            // What an init container is not charged for, the containers after it are.
            let later = pod
                .grants
                .iter()
                .skip_while(|other| *other != grant)
                .filter(|other| other.mems == grant.mems);
            assert!(later.map(|later| later.bytes(kind)).sum::<u64>() >= bytes);
            assert!(container.role == Role::Init || grant.bytes(kind) == bytes);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 600, ..ProptestConfig::default() })]

    #[test]
    fn admissions_and_releases_keep_the_promises(
        machine in machine(),
        policy in policy(),
        steps in vec((pod(), proptest::option::weighted(0.3, any::<Index>())), 1..24),
    ) {
        prop_assume!(Allocator::new(machine.clone(), &policy).is_ok());
        let mut node = Node::new(machine.clone(), &policy);
        let aligns = policy.topology != TopologyPolicy::None;
        for (step, (containers, release)) in steps.iter().enumerate() {
            let must_fit = matches!(&containers[..], [only] if fits_one_node(&node, only)) && !has(&policy, CpuOption::FullCores);
            match node.admit(containers) {
                Err(refusal) => prop_assert!(!must_fit, "{}", refusal),
                Ok(pod) => {
                    check_amounts(&node, containers, &pod);
                    for grant in &pod.grants {
                        let nodes = &machine.nodes_of(&grant.cpus) | &grant.mems;
                        if aligns && must_fit && !has(&policy, CpuOption::AlignBySocket) {
                            prop_assert_eq!(nodes.len(), 1);
                        }
                        if policy.topology == TopologyPolicy::SingleNode {
                            prop_assert!(machine.nodes_of(&grant.cpus).len() <= 1 && grant.mems.len() <= 1);
                        }
                    }
                }
            }
            let pool = node.allocator.shared_pool(&node.ledger);
            prop_assert!(!pool.is_empty() && !pool.intersects(node.ledger.exclusive_cpus()));
            if let Some(release) = release {
                node.ledger.remove(&release.index(step + 1).to_string().as_str().into());
                node.check();
            }
        }
    }
}
