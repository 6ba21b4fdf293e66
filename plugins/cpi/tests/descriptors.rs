//! Counts the process's descriptors, so it must be the only test in its binary.
#![cfg(test)]

#[path = "collector/node.rs"]
mod node;

use std::fs;

use berth_cpi::Target;
use nix::errno::Errno;

use crate::node::Node;

const BUDGET: usize = 64;

fn open_descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn ten_thousand_containers_come_and_go_without_leaking_a_descriptor() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut node = Node::new(4, BUDGET);
    node.kernel.borrow_mut().opens_files = true;
    let baseline = open_descriptors();

    let mut running: Vec<Target> = Vec::new();
    for batch in 0..2000 {
        running.extend((0..5).map(|number| node.create(&format!("c{batch}-{number}"))));
        node.set_targets(&running);
        {
            let mut kernel = node.kernel.borrow_mut();
            // Only CPUs 0 to 3 exist, so most batches meet no fault.
            kernel.refusals = [(random.u16(..20), Errno::EMFILE)].into();
            kernel.readings = [(random.u16(..20), Err(Errno::EIO))].into();
        }
        node.run(random.u64(1..8));

        // Cgroups vanish before the sampler hears that their containers have ended.
        random.shuffle(&mut running);
        running.drain(running.len().min(6)..).for_each(|target| node.remove(target.id.as_str()));
        node.run(random.u64(..4));
        assert_eq!(open_descriptors() - baseline, node.kernel.borrow().descriptors);
    }
    node.set_targets(&[]);

    assert_eq!(open_descriptors(), baseline);
    assert_eq!(node.kernel.borrow().most_descriptors, BUDGET);
    assert_eq!(node.values("berth_container_"), []);
    for reason in ["open_failed", "read_failed", "cgroup_gone"] {
        assert!(node.dropped(reason) > 100.0, "{reason} happened only {} times", node.dropped(reason));
    }
}
