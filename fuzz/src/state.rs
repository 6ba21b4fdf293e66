//! The state inside the checkpoint. The input is its JSON.

use std::time::Instant;

use berth_engine::{Engine, SaveError, Saved, Storage};
use berth_managers::{Allocator, Policy};
use berth_topology::{CpuSet, Machine, Shape};

/// An engine starts on whatever decodes, with no CPU held by two pods, and saves the same state again.
pub(crate) fn check(input: &[u8]) -> bool {
    let Ok(saved) = Saved::decode(input) else { return false };
    let read = format!("{saved:?}");
    let mut engine = Engine::new(allocator(), saved, Memory::default(), Instant::now());

    let mut held = CpuSet::new();
    for (uid, allocation) in engine.ledger().iter() {
        assert!(!held.intersects(&allocation.cpus()), "{uid:?} holds another pod's CPUs");
        held |= &allocation.cpus();
    }
    assert_eq!(&held, engine.ledger().exclusive_cpus());
    let violations = engine.audit();
    assert!(
        held.is_subset(engine.allocator().machine().cpus()) || !violations.is_empty(),
        "the audit passed {held}"
    );

    // Forces a save that changes nothing: no throttled cgroup has a name as long as the whole state.
    engine.end_throttle(&read.as_str().into());
    let again = Saved::decode(&engine.storage().0).expect("the engine's own state");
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

#[derive(Default)]
struct Memory(Vec<u8>);

impl Storage for Memory {
    fn save(&mut self, state: Vec<u8>) -> Result<(), SaveError> {
        self.0 = state;
        Ok(())
    }
}
