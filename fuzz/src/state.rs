//! The state inside the checkpoint. The input is its JSON.

use std::time::Instant;

use berth_engine::{Controller, Nesting, Saved};
use berth_managers::{Allocator, Policy};
use berth_topology::{CpuSet, Machine, Shape};

/// A controller starts on whatever decodes, with no CPU held by two pods, and the state is stored again as it was.
pub(crate) fn check(input: &[u8]) -> bool {
    let (Ok(saved), Ok(copy)) = (Saved::decode(input), Saved::decode(input)) else { return false };
    let read = format!("{saved:?}");
    let controller = Controller::new(allocator(), Nesting::Intersect, saved, Instant::now());
    let node = controller.view();

    let mut held = CpuSet::new();
    for (uid, allocation) in node.ledger().iter() {
        assert!(!held.intersects(&allocation.cpus()), "{uid:?} holds another pod's CPUs");
        held |= &allocation.cpus();
    }
    assert_eq!(&held, node.ledger().exclusive_cpus());
    let is_reported = !node.audit().is_empty();
    assert!(held.is_subset(node.allocator().machine().cpus()) || is_reported, "the audit passed {held}");

    let again = Saved::decode(&copy.encode()).expect("berth's own state");
    assert_eq!(format!("{again:?}"), read);
    true
}

fn allocator() -> Allocator {
    let shape = Shape {
        sockets: 2,
        nodes_per_socket: 1,
        caches_per_node: 1,
        cores_per_cache: 4,
        threads_per_core: 2,
        node_memory: 8 << 30,
        node_hugepages: [(2 << 20, 512)].into(),
    };
    Allocator::new(Machine::uniform(shape).expect("a machine"), &Policy::default()).expect("an allocator")
}
