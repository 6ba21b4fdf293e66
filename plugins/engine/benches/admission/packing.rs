//! How many pods each placement admits aligned, on the same seeded traces.

use std::collections::BTreeMap;
use std::iter;

use berth_managers::{
    Allocation, Allocator, ContainerSpec, CpuPolicy, Device, DeviceLot, Devices, Ledger, MemoryKind,
    MemoryPolicy, MilliCpu, Misalignment, Placement, PodClasses, PodDevices, PodSpec, Policy, Reservation,
    Role, TopologyPolicy, as_listed,
};
use berth_topology::{Machine, NodeSet};
use fastrand::Rng;

use crate::{GIB, Result, machine, placing, pod};

const SEEDS: u64 = 20;
const PODS: usize = 1000;
const GPU: &str = "example.com/gpu";
const GPUS_PER_NODE: usize = 2;
const LARGE: u64 = 16;

/// The share of the CPUs, in percent, that pods would hold if all were admitted.
const LOAD: usize = 80;

/// Each pod fits one NUMA node of an idle machine.
struct Arrival {
    pod: PodSpec,
    /// The number of the arrival before which it ends.
    end: usize,
}

struct Running<'a> {
    arrival: &'a Arrival,
    gpus: Vec<Device>,
}

#[derive(Default)]
struct Count {
    all: usize,
    aligned: usize,
}

pub(crate) fn run() -> Result<()> {
    println!(
        "| NUMA nodes | Topology policy | GPUs | All pods | Of {LARGE} CPUs or more | With GPUs |\n|--:|---|--:|--:|--:|--:|"
    );
    for machine in [machine(2, 1, 4, 4)?, machine(2, 2, 2, 8)?] {
        for topology in [TopologyPolicy::BestEffort, TopologyPolicy::SingleNode] {
            let cpu = CpuPolicy::Static { reserved: Reservation::Count(2), options: [].into() };
            let memory = MemoryPolicy::Static { reserved: BTreeMap::new() };
            let allocator =
                Allocator::new(machine.clone(), &Policy { cpu, memory, topology, ..Policy::default() })?;
            for has_gpus in [false, true] {
                let [kubelet, best] =
                    Placement::ALL.map(|it| replay(&placing(allocator.clone(), it), has_gpus));
                let cell = |(kubelet, best): (&Count, &Count)| match kubelet.all {
                    0 => String::new(),
                    all => format!("{} / {} of {all}", kubelet.aligned, best.aligned),
                };
                let (nodes, cells) =
                    (machine.nodes().len(), kubelet.iter().zip(&best).map(cell).collect::<Vec<_>>());
                println!(
                    "| {nodes} | `{topology}` | {} | {} |",
                    if has_gpus { nodes * GPUS_PER_NODE } else { 0 },
                    cells.join(" | ")
                );
            }
        }
    }
    Ok(())
}

/// The counts of all pods, of large ones, and of those that ask for GPUs.
fn replay(allocator: &Allocator, has_gpus: bool) -> [Count; 3] {
    let (machine, mut counts) = (allocator.machine(), <[Count; 3]>::default());
    let gpus = if has_gpus { gpus(machine) } else { Vec::new() };
    for seed in 0..SEEDS {
        let (trace, mut ledger, mut running) =
            (trace(machine, has_gpus, seed), Ledger::default(), Vec::<Running>::new());
        for (now, arrival) in trace.iter().enumerate() {
            running
                .extract_if(.., |it| it.arrival.end <= now)
                .for_each(|it| drop(ledger.remove(&it.arrival.pod.uid)));
            let admitted = admit(allocator, &ledger, &arrival.pod, &gpus, &running);
            let is_aligned =
                admitted.as_ref().is_some_and(|(allocation, held)| is_aligned(machine, allocation, held));
            let asks_for_gpus = arrival.pod.containers.iter().any(|container| !container.devices.is_empty());
            let is_large = arrival.pod.containers.iter().any(|container| container.cpu.0 >= LARGE * 1000);
            for (count, _) in
                counts.iter_mut().zip([true, is_large, asks_for_gpus]).filter(|(_, applies)| *applies)
            {
                (count.all, count.aligned) = (count.all + 1, count.aligned + usize::from(is_aligned));
            }
            if let Some((allocation, held)) = admitted {
                ledger.insert(arrival.pod.uid.clone(), allocation);
                running.push(Running {
                    arrival,
                    gpus: held.into_values().flat_map(Devices::into_values).flatten().collect(),
                });
            }
        }
    }
    counts
}

/// With the GPUs that berth would advise the kubelet to give.
fn admit(
    allocator: &Allocator,
    ledger: &Ledger,
    pod: &PodSpec,
    gpus: &[Device],
    running: &[Running<'_>],
) -> Option<(Allocation, PodDevices)> {
    let holder = |gpu| running.iter().find(|it| it.gpus.contains(gpu)).map(|it| it.arrival.pod.uid.clone());
    let lots: Vec<_> =
        gpus.iter().map(|gpu| DeviceLot::new(GPU.into(), gpu.nodes.clone(), holder(gpu), 1)).collect();
    let free: Vec<Device> = gpus.iter().filter(|gpu| holder(gpu).is_none()).cloned().collect();
    let asked: usize = pod.containers.iter().flat_map(|container| container.devices.values()).sum();
    (asked <= free.len()).then_some(())?;
    let allocators = allocator.for_pod(PodClasses::NONE).among(&lots);
    let held = allocators.choose_devices(ledger, pod, &PodDevices::new(), &[(GPU.into(), free)].into());
    Some((allocators.admit(ledger, pod, &as_listed(pod, &held)).ok()?, held))
}

/// Whether its CPUs, memory and GPUs are on one NUMA node.
fn is_aligned(machine: &Machine, allocation: &Allocation, held: &PodDevices) -> bool {
    allocation.nodes(machine).len() == 1
        && allocation.grants.iter().all(|grant| {
            held.get(&grant.container).is_none_or(|gpus| Misalignment::find(machine, grant, gpus).is_empty())
        })
}

fn gpus(machine: &Machine) -> Vec<Device> {
    let nodes =
        machine.nodes().iter().flat_map(|node| iter::repeat_n(NodeSet::from_iter([node.id]), GPUS_PER_NODE));
    nodes.enumerate().map(|(id, nodes)| Device { id: id.to_string().as_str().into(), nodes }).collect()
}

/// Pods of 2 to 24 CPUs, most of them small. One in four asks for GPUs if there are any, with 4 to 8 CPUs for each.
fn trace(machine: &Machine, has_gpus: bool, seed: u64) -> Vec<Arrival> {
    const SIZES: [u64; 10] = [2, 2, 2, 4, 4, 4, 8, 8, 16, 24];
    let mut rng = Rng::with_seed(seed);
    let mean_life = machine.cpus().len() * LOAD * SIZES.len()
        / 100
        / usize::try_from(SIZES.iter().sum::<u64>()).unwrap_or(1);
    let arrival = |number| {
        let gpus = if has_gpus && rng.u8(..4) == 0 { 1 + u8::from(rng.u8(..4) == 0) } else { 0 };
        let cpus =
            if gpus > 0 { u64::from(gpus) * 2 * rng.u64(2..=4) } else { SIZES[rng.usize(..SIZES.len())] };
        let container = ContainerSpec {
            name: "app".into(),
            role: Role::App,
            cpu: MilliCpu(cpus * 1000),
            memory: [(MemoryKind::Ordinary, cpus * GIB / 2)].into(),
            devices: (gpus > 0).then(|| (GPU.into(), gpus.into())).into_iter().collect(),
        };
        Arrival { pod: pod(number, vec![container]), end: number + rng.usize(1..=2 * mean_life) }
    };
    (0..PODS).map(arrival).collect()
}
