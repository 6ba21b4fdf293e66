//! Measures admission, and prints the first three tables of `docs/performance.md`.

#[path = "../../tests/common/mod.rs"]
mod common;
mod decision;
mod durable;
mod host;
mod packing;

use std::collections::BTreeMap;
use std::error::Error;
use std::time::{Duration, Instant};

use berth_managers::{Allocator, Classes, ContainerSpec, MemoryKind, Placement, PodName, PodSpec, Qos};
use berth_topology::{InvalidMachine, Machine, Shape};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const SMALL_PAGES: MemoryKind = MemoryKind::Hugepages(2 * MIB);
const LARGE_PAGES: MemoryKind = MemoryKind::Hugepages(GIB);

fn main() -> Result<()> {
    decision::run()?;
    println!();
    packing::run()?;
    println!();
    durable::run()
}

/// Each node has 32 GiB, of which 2 GiB are in pages of 2 MiB and 4 GiB in pages of 1 GiB.
fn machine(
    sockets: u16,
    nodes_per_socket: u16,
    caches_per_node: u16,
    cores_per_cache: u16,
) -> std::result::Result<Machine, InvalidMachine> {
    let node_hugepages = BTreeMap::from([(2 * MIB, 1024), (GIB, 4)]);
    Machine::uniform(Shape {
        sockets,
        nodes_per_socket,
        caches_per_node,
        cores_per_cache,
        threads_per_core: 2,
        node_memory: 32 * GIB,
        node_hugepages,
    })
}

fn placing(allocator: Allocator, placement: Placement) -> Allocator {
    let mut classes = Classes::default();
    classes.default.placement = Some(placement).filter(|&placement| placement != Placement::Kubelet);
    allocator.with_classes(classes)
}

fn pod(number: usize, containers: Vec<ContainerSpec>) -> PodSpec {
    PodSpec {
        uid: format!("{number:08x}-5c1e-4d0b-9a57-3f6d2b8c7e41").as_str().into(),
        name: PodName { namespace: "default".into(), name: format!("worker-7d9f8c6b5-{number:05}") },
        qos: Qos::Guaranteed,
        containers,
        pod_level_resources: false,
        node_critical: false,
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    let outcome = std::hint::black_box(work());
    (outcome, start.elapsed())
}

fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort_unstable();
    times[(times.len() - 1) * percent / 100]
}
