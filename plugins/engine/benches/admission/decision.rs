//! The decision alone, under every combination of settings, on machines that random pods and reservations have
//! fragmented.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_managers::{
    Allocator, ContainerSpec, CpuOption, CpuPolicy, Ledger, MemoryKind, MemoryPolicy, MilliCpu, Placement,
    PodDevices, Policy, Reservation, Role, Scope, TopologyPolicy,
};
use berth_topology::Machine;
use fastrand::Rng;

use crate::{GIB, LARGE_PAGES, MIB, Result, SMALL_PAGES, machine, percentile, placing, pod, timed};

const PODS_PER_RUN: usize = 100;

#[derive(Default)]
struct Times {
    first: Vec<Duration>,
    /// The best of three tries of the same decision, so that the scheduler's noise is not taken for berth's.
    worst: Duration,
    admitted: usize,
}

pub(crate) fn run() -> Result<()> {
    println!(
        "| Placement | NUMA nodes | CPUs | Decisions | Admitted | Median | 99th percentile | Worst |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    );
    let machines = [
        machine(2, 1, 1, 8)?,
        machine(2, 2, 2, 4)?,
        machine(2, 4, 2, 8)?,
        machine(4, 4, 1, 8)?,
        machine(16, 4, 1, 8)?,
    ];
    for (placement, machine) in
        Placement::ALL.into_iter().flat_map(|it| machines.iter().map(move |machine| (it, machine)))
    {
        let (mut rng, mut times) = (Rng::with_seed(1), Times::default());
        for policy in policies() {
            for is_uneven in [false, true] {
                // Forbidden combinations of options are left out.
                if let Ok(allocator) =
                    Allocator::new(machine.clone(), &reserving(&policy, machine, is_uneven, &mut rng))
                {
                    churn(&placing(allocator, placement), &mut rng, &mut times);
                }
            }
        }
        let (nodes, cpus, count) = (machine.nodes().len(), machine.cpus().len(), times.first.len());
        let [median, high] = [50, 99].map(|percent| percentile(&mut times.first, percent));
        let admitted = times.admitted * 100 / count;
        println!(
            "| `{}` | {nodes} | {cpus} | {count} | {admitted}% | {median:.1?} | {high:.1?} | {:.1?} |",
            placement.name(),
            times.worst
        );
    }
    Ok(())
}

fn policies() -> Vec<Policy> {
    let mut policies = Vec::new();
    for mask in 0..1 << CpuOption::ALL.len() {
        let is_on = |&(bit, _): &(usize, CpuOption)| mask >> bit & 1 == 1;
        let options: BTreeSet<CpuOption> =
            CpuOption::ALL.into_iter().enumerate().filter(is_on).map(|(_, option)| option).collect();
        for topology in TopologyPolicy::ALL {
            for (scope, prefer_closest) in
                [Scope::Container, Scope::Pod].into_iter().flat_map(|scope| [(scope, false), (scope, true)])
            {
                let cpu = CpuPolicy::Static { reserved: Reservation::Count(2), options: options.clone() };
                let memory = MemoryPolicy::Static { reserved: BTreeMap::new() };
                policies.push(Policy { cpu, memory, topology, scope, prefer_closest });
            }
        }
    }
    policies
}

/// With `is_uneven`, takes a random share of every resource from every node. No two nodes are then alike and none
/// is in a memory group, which is the hardest case for the search.
fn reserving(policy: &Policy, machine: &Machine, is_uneven: bool, rng: &mut Rng) -> Policy {
    let mut policy = policy.clone();
    if let (CpuPolicy::Static { reserved: cpus, .. }, MemoryPolicy::Static { reserved: memory }, true) =
        (&mut policy.cpu, &mut policy.memory, is_uneven)
    {
        *cpus =
            Reservation::List(machine.cpus().iter().filter(|cpu| cpu.0 == 0 || rng.u8(..8) == 0).collect());
        for node in machine.nodes() {
            for (kind, gib) in [(MemoryKind::Ordinary, 20), (SMALL_PAGES, 1), (LARGE_PAGES, 3)] {
                memory.insert((node.id, kind), rng.u64(..=gib) * GIB);
            }
        }
    }
    policy
}

fn churn(allocator: &Allocator, rng: &mut Rng, times: &mut Times) {
    let (mut ledger, mut live) = (Ledger::default(), Vec::new());
    for number in 0..PODS_PER_RUN {
        let roles: &[Role] = match rng.u8(..10) {
            0 => &[Role::Init, Role::Sidecar, Role::App],
            1 => &[Role::App, Role::App],
            _ => &[Role::App],
        };
        let containers =
            roles.iter().enumerate().map(|(index, &role)| container(allocator.machine(), index, role, rng));
        let pod = pod(number, containers.collect());
        let decide = || allocator.admit(&ledger, &pod, &PodDevices::new());
        let (outcome, first) = timed(decide);
        times.first.push(first);
        if first > times.worst {
            let again = || timed(decide).1;
            times.worst = times.worst.max(first.min(again()).min(again()));
        }
        let is_admitted = outcome.is_ok();
        if let Ok(allocation) = outcome {
            ledger.insert(pod.uid.clone(), allocation);
            live.push(pod.uid);
            times.admitted += 1;
        }
        if !live.is_empty() && (!is_admitted || rng.u8(..4) == 0) {
            ledger.remove(&live.swap_remove(rng.usize(..live.len())));
        }
    }
}

/// Mostly part of a node, and one in five up to half of the machine. Sizes are in sixteenths of a node.
fn container(machine: &Machine, index: usize, role: Role, rng: &mut Rng) -> ContainerSpec {
    let nodes = machine.nodes().len() as u64;
    let size = if rng.u8(..5) == 0 { rng.u64(8..=8 * nodes) } else { rng.u64(1..=6) };
    let cores = (machine.cores().len() as u64 / nodes * size / 16).max(1);
    let mut memory = BTreeMap::from([(MemoryKind::Ordinary, size * GIB), (SMALL_PAGES, size * 64 * MIB)]);
    if rng.bool() {
        memory.insert(LARGE_PAGES, size.div_ceil(6) * GIB);
    }
    let cpus = 2 * cores - u64::from(rng.u8(..8) == 0);
    ContainerSpec {
        name: format!("c{index}").as_str().into(),
        role,
        cpu: MilliCpu(cpus * 1000),
        memory,
        devices: BTreeMap::new(),
    }
}
